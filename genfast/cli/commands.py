"""The commands, their arguments and their messages."""

import enum
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import typer
from typer import Argument, Option

import genfast
from genfast import _doctor
from genfast._files import require_writable
from genfast.backends import BACKENDS, select
from genfast.gen import arrays, run
from genfast.gen.settings import Settings

app = typer.Typer(
    help="Train Geometric Enclosing Networks on fused random-feature kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Noise(enum.StrEnum):
    mixed = "mixed"
    normal = "normal"
    uniform = "uniform"


class Learning(enum.StrEnum):
    shape = "shape"
    fixed = "fixed"
    free = "free"


_LEARN_SCALE: dict[str, bool | Literal["shape"]] = {"shape": "shape", "fixed": False, "free": True}

Data = Annotated[Path, Argument(help="A .npy or .npz file with one example in each row.")]
Run = Annotated[Path, Argument(help="A run's folder, or a model file.")]
Key = Annotated[str | None, Option(help="Which array of a .npz file to read.")]
Seed = Annotated[int | None, Option(help="Makes the result repeatable.")]
Device = Annotated[str | None, Option(help="A torch device. [default: a GPU if there is one]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")],
    key: Key = None,
    seed: Seed = None,
    device: Device = None,
    overwrite: Overwrite = False,
    noise: Annotated[
        Noise | None, Option(help="The noise's distribution. [default: by the data]")
    ] = None,
    noise_dim: Annotated[int, Option(help="The noise's width.")] = Settings.noise_dim,
    num_frequencies: Annotated[int | None, Option(help="D. [default: by the data]")] = None,
    scale: Annotated[
        float | None, Option(help="One 1/lengthscale, in standard units. [default: a mixture]")
    ] = None,
    learn_scale: Annotated[
        Learning, Option(help="What to learn of Σ. A free one tends to collapse.")
    ] = Learning.shape,
    nu: Annotated[float, Option(help="λ, the share left outside the ball.")] = Settings.nu,
    hinge_weight: Annotated[float, Option(help="The hinge's weight.")] = Settings.hinge_weight,
    coarse_to_fine: Annotated[
        bool | None, Option(help="Match low frequencies first. [default: by the data]")
    ] = None,
    ball_steps: Annotated[int, Option(help="Steps for the ball.")] = Settings.ball_steps,
    generator_steps: Annotated[
        int | None, Option(help="Steps for the generator. [default: by the data]")
    ] = None,
    batch_size: Annotated[
        int | None, Option(help="Rows generated in a step. [default: by the data]")
    ] = None,
    lr: Annotated[
        float | None, Option(help="The generator's peak learning rate. [default: by the data]")
    ] = None,
) -> None:
    """Train a model; write it with its settings, loss curves and a picture of samples."""
    where = _device(device)
    model = genfast.GEN(
        noise=noise.value if noise else None,
        noise_dim=noise_dim,
        num_frequencies=num_frequencies,
        scale=scale,
        learn_scale=_LEARN_SCALE[learn_scale],
        nu=nu,
        hinge_weight=hinge_weight,
        coarse_to_fine=coarse_to_fine,
        ball_steps=ball_steps,
        generator_steps=generator_steps,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        device=where,
    )
    for name in run.FILES:
        _require_free(output / name, overwrite)
    rows = arrays.read(data, key)
    started = time.perf_counter()
    model.fit(rows, progress=True)
    seconds = time.perf_counter() - started
    backend = BACKENDS[select(where, torch.float32, model.ball.features.in_features)].describe()
    run.write(output, model, rows, {"data": data.name, "backend": backend, "seconds": seconds})
    print(f"Trained on {len(rows)} rows in {seconds:.0f} s, with back end {backend}.")
    print(*run.describe_diagnostics(model.diagnostics), sep="\n")
    print(f"Wrote {output}; see {output / run.SAMPLES_PICTURE}")


@app.command()
def sample(
    run: Run,
    output: Annotated[Path, Option("--output", "-o", help="A .npy or .npz file.")],
    count: Annotated[int, Option("--count", "-n", min=0, help="How many rows.")] = 1000,
    seed: Seed = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw new rows from a trained model."""
    arrays.require_known_suffix(output)
    _require_free(output, overwrite)
    samples = genfast.load(run, device=_device(device)).sample(count, seed=seed)
    arrays.write(output, torch.as_tensor(samples).cpu().numpy())
    print(f"Wrote {count} rows to {output}")


@app.command()
def score(run: Run, data: Data, key: Key = None, device: Device = None) -> None:
    """Print distance² - R² for each row as CSV. Positive is outside the ball."""
    scores = genfast.load(run, device=_device(device)).score(arrays.read(data, key))
    table = np.column_stack([scores, scores > 0])
    np.savetxt(sys.stdout, table, ["%.9g", "%d"], ",", header="score,outside", comments="")


@app.command()
def doctor() -> None:
    """Show which back ends run here, and check each against float64."""
    healthy = True
    for line, passed in _doctor.examine():
        print(line, flush=True)
        healthy &= passed
    raise typer.Exit(0 if healthy else 1)


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise ValueError(f"the device {name!r} cannot be used: {reason}") from None
    return device


def _require_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another output, or pass --overwrite")
    require_writable(path)
