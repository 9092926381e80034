"""The commands, their arguments and their messages."""

import functools
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from typer import Argument, Option

import genfast
from genfast import _doctor
from genfast._files import require_writable
from genfast._spectra import Sampling
from genfast.backends import BACKENDS, select
from genfast.gen import files, run
from genfast.gen.files import samples
from genfast.gen.settings import Noise, Preset, Settings
from genfast.gen.team import Split, Team

from . import devices

app = typer.Typer(
    help="Train Geometric Enclosing Networks on fused random-feature kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


Learning = Literal["shape", "fixed", "free"]
_LEARN_SCALE: dict[str, bool | Literal["shape"]] = {"shape": "shape", "fixed": False, "free": True}
_INTERRUPTED = 130

Data = Annotated[
    Path,
    Argument(
        help="A folder of PNG or JPEG images, a CSV or TSV table, or a .npy, .npz or IDX file."
    ),
]
Run = Annotated[Path, Argument(help="A run's folder, or a model file.")]
Key = Annotated[str | None, Option(help="Which array of a .npz file to read.")]
Drop = Annotated[list[str] | None, Option(help="A table's column to leave out; may be repeated.")]
Seed = Annotated[int | None, Option(help="Makes the result repeatable.")]
Device = Annotated[str | None, Option(help="A torch device. [default: a GPU if there is one]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]


def _setting(meaning: str, default: object = "by the data") -> Any:
    """Its value is None unless it is given, so that a resumed run can keep the one it had."""
    return Option(help=f"{meaning} [default: {default}]")


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")],
    key: Key = None,
    drop: Drop = None,
    image_size: Annotated[
        int | None,
        Option(
            min=4,
            max=512,
            help="Crop a folder's images to squares. [default: their usual shape, up to 64]",
        ),
    ] = None,
    seed: Seed = None,
    device: Device = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's checkpoint.")] = False,
    split: Annotated[Split | None, _setting("What the ranks of torchrun divide.", "batch")] = None,
    preset: Annotated[Preset | None, Option(help="One of the paper's own models.")] = None,
    code_dim: Annotated[
        int | None, _setting("The width of an autoencoder's codes; 0 for none.")
    ] = None,
    noise: Annotated[Noise | None, _setting("The noise's distribution.")] = None,
    noise_dim: Annotated[int | None, _setting("The noise's width.")] = None,
    num_frequencies: Annotated[int | None, _setting("D.")] = None,
    sampling: Annotated[Sampling | None, _setting("How the frequencies are drawn.")] = None,
    scale: Annotated[
        float | None, _setting("One 1/lengthscale, in standard units.", "a mixture")
    ] = None,
    learn_scale: Annotated[
        Learning | None, _setting("What to learn of Σ. A free one tends to collapse.", "shape")
    ] = None,
    nu: Annotated[
        float | None, _setting("λ, the share left outside the ball.", Settings.nu)
    ] = None,
    hinge_weight: Annotated[
        float | None, _setting("The hinge's weight.", Settings.hinge_weight)
    ] = None,
    coarse_to_fine: Annotated[bool | None, _setting("Match low frequencies first.")] = None,
    autoencoder_steps: Annotated[int | None, _setting("Steps for the autoencoder.")] = None,
    ball_steps: Annotated[int | None, _setting("Steps for the ball.", Settings.ball_steps)] = None,
    generator_steps: Annotated[int | None, _setting("Steps for the generator.")] = None,
    batch_size: Annotated[int | None, _setting("Rows generated in a step.")] = None,
    lr: Annotated[float | None, _setting("The generator's peak learning rate.")] = None,
) -> None:
    """Train a model; write it with its settings, loss curves and a picture of samples."""
    options: dict[str, Any] = {
        "preset": preset,
        "code_dim": code_dim,
        "noise": noise,
        "noise_dim": noise_dim,
        "num_frequencies": num_frequencies,
        "sampling": sampling,
        "scale": scale,
        "learn_scale": learn_scale and _LEARN_SCALE[learn_scale],
        "nu": nu,
        "hinge_weight": hinge_weight,
        "coarse_to_fine": coarse_to_fine,
        "autoencoder_steps": autoencoder_steps,
        "ball_steps": ball_steps,
        "generator_steps": generator_steps,
        "batch_size": batch_size,
        "lr": lr,
        "seed": seed,
    }
    given = {name: value for name, value in options.items() if value is not None}
    with devices.launched(device, split) as (where, team):
        read = functools.partial(files.read, data, key, drop or (), image_size)
        _train(read, data.name, output, given, where, team, resume, overwrite)


def _train(
    read: Callable[[], tuple[Any, Any]],
    data_name: str,
    output: Path,
    given: dict[str, Any],
    where: torch.device,
    team: Team,
    resume: bool,
    overwrite: bool,
) -> None:
    checkpoint = output / run.CHECKPOINT
    if resume and run.is_finished(output) and not overwrite:
        print(f"{output} is finished; there is nothing to resume.")
        return
    if checkpoint.exists() and not (resume or overwrite):
        raise FileExistsError(
            f"{output} is unfinished; go on with --resume, or start again with --overwrite"
        )
    goes_on = resume and checkpoint.exists()
    saved = run.saved_settings(output) if goes_on else {}
    model = genfast.GEN(**saved | given, device=where)
    for name in run.FILES:
        _require_free(output / name, overwrite or goes_on, writes=team.is_leader)
    rows, _ = read()

    started = time.perf_counter()
    try:
        model.fit(rows, progress=True, checkpoint=checkpoint, resume=resume, split=team.split)
        if not team.is_leader:
            return
        seconds = time.perf_counter() - started
        dims, is_hadamard = (
            model.ball.features.in_features,
            model.settings["sampling"] == "hadamard",
        )
        backend = BACKENDS[select(where, torch.float32, dims, is_hadamard)].describe()
        backend += f" on each of {team.size} ranks" * (team.size > 1)
        run.write(output, model, rows, {"data": data_name, "backend": backend, "seconds": seconds})
    except KeyboardInterrupt:
        if team.is_leader:
            print("genfast: interrupted; the same command with --resume goes on", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    print(f"Trained on {len(rows)} rows in {seconds:.0f} s, with back end {backend}.")
    print(*run.describe_diagnostics(model.diagnostics), sep="\n")
    print(f"Wrote {output}; see {output / run.SAMPLES_PICTURE}")


@app.command()
def sample(
    run: Run,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="A .npy, .npz, .csv or .tsv file, a .png grid, or a folder for single images.",
        ),
    ],
    count: Annotated[
        int | None,
        Option("--count", "-n", min=0, help="How many. [default: 1000, or 100 as pictures]"),
    ] = None,
    inside: Annotated[bool, Option("--inside", help="Keep only samples inside the ball.")] = False,
    seed: Seed = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw new rows from a trained model."""
    form = files.form_of_output(output)
    if form == "folder":
        _require_free(next(output.glob("sample-*.png"), output / "sample-0.png"), overwrite)
    else:
        _require_free(output, overwrite)
    model = _load(run, device)
    print(f"Wrote {samples.write(output, form, model, count, seed, inside)} rows to {output}")


@app.command()
def score(run: Run, data: Data, key: Key = None, drop: Drop = None, device: Device = None) -> None:
    """Print distance² - R² for each row as CSV. Positive is outside the ball."""
    import pandas as pd

    from genfast.gen.files import tables

    model = _load(run, device)
    fitted = model._require_fitted()
    text = fitted.table.text_columns if fitted.table else ()
    if fitted.table and data.is_dir():
        raise ValueError(f"the model was trained on a table, but {data} is a folder")
    rows, places = files.read(data, key, drop or (), shape=fitted.units.shape, text=text)
    if data.is_dir():
        low, span = map(float, fitted.units.whole_range())
        rows = rows if fitted.as_bytes else low + span * rows / 255
    scores = model.score(rows)
    columns = {"score": scores, "outside": (scores > 0).astype(int), **places}
    sys.stdout.write(tables.as_text(pd.DataFrame(columns)))


@app.command()
def doctor() -> None:
    """Show which back ends run here, and check each against float64."""
    healthy = True
    for line, passed in _doctor.examine():
        print(line, flush=True)
        healthy &= passed
    raise typer.Exit(0 if healthy else 1)


def _load(path: Path, device: str | None) -> genfast.GEN:
    model = genfast.load(path, device=devices.usable(device))
    if (path / run.CHECKPOINT).exists():
        warnings.warn(
            f"{path} has an unfinished run; this is the model that it will replace", stacklevel=1
        )
    return model


def _require_free(path: Path, overwrite: bool, writes: bool = True) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another output, or pass --overwrite")
    if writes:
        require_writable(path)
