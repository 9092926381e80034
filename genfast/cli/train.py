"""`genfast train`."""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from typer import Option
from typer.core import TyperCommand

from genfast.backends import BACKENDS, select
from genfast.data import is_table
from genfast.frequencies import as_matrix
from genfast.gen.model import GEN, load
from genfast.gen.training.splits import SplitName

from . import devices, interrupts, options, run_folder
from .model_data import Source

_LEARN_SCALE = {"shape": "shape", "fixed": False, "free": True, None: None}

_OUTPUT = Option("--output", "-o", help="The folder for the model, its settings and its pictures.")
_IMAGE_SIZE = Option(
    min=4,
    max=512,
    help="Crop a folder's images to squares of this side, not to their usual shape of at most 64 "
    "pixels a side. Lower it to train faster, or raise it for more detail.",
)
_LABELS = Option(
    "--labels",
    help="Learn each row's label: its subfolder's name, or its entry in another array of a .npz "
    "file. Give it to draw samples with --given.",
)
_KIND = Option(
    help="How to read a table's column, as COLUMN=KIND: number, count, category, date, duration, "
    "identifier or text. A format may follow, as in number:1.234,5 or date:%d/%m/%Y. Give it if "
    "you are asked to, or for a column that was misread."
)
_RULE = Option(help="A rule that samples must keep, such as 'low <= high'. Give it for each.")
_IGNORE_RULE = Option(help="A rule that was found, or all. Give it to turn off one that is chance.")
_RESUME = Option("--resume", help="Go on from the checkpoint. Give it after an interrupted run.")
_ALLOW_COPIES = Option(
    "--allow-copies",
    help="Keep a model whose samples are near copies of its examples. Give it if they are public.",
)
_SHOW_REAL = Option(
    "--show-real",
    help="Draw real images or points beside the samples in samples.png. Give it if all who will "
    "see the run's folder may see the data.",
)
_BOUNDS = Option(
    metavar="LOW HIGH",
    help="The least and the greatest value, to which a private fit clips an array. Give them, "
    "without looking at the data, unless it is bytes or a folder of images.",
)
_CHANNELS = Option(
    help="Read a private fit's images as grey (1) or colour (3). Give it if they are of both kinds."
)
_SPLIT = Option(
    help="What the processes of torchrun divide. Choose frequencies for a small batch or very many "
    "frequencies. [default: batch]"
)
_LEARNING = Option(
    help="What to learn of the kernel's scales: their ratios (shape), nothing (fixed) or all "
    "(free). Choose free only to reproduce the paper: it tends to collapse. [default: shape]"
)


# The sections of the help, and the parameters in each. docs/reference/cli.md has the same.
SECTIONS = {
    "Main options": "output seed device resume overwrite",
    "Images and arrays": "labels image_size key allow_copies show_real",
    "Differential privacy": "epsilon delta bounds channels",
    "Tables": "drop kind rule ignore_rule encoding header separator",
    "Length of training": "generator_steps autoencoder_steps likelihood_steps batch_size split",
    "Networks": "code_dim lr noise noise_dim hinge_weight coarse_to_fine preset",
    "Kernel and ball": "num_frequencies step_frequencies trained_frequencies sampling scale "
    "learn_scale nu ball_steps",
}


class SectionedHelp(TyperCommand):
    """Typer has sections only in its boxed help, whose columns are too narrow for these texts."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        entries = {each.name: each.get_help_record(ctx) for each in self.get_params(ctx)}
        for title, names in ({"Arguments": "data"} | SECTIONS).items():
            with formatter.section(title):
                formatter.write_dl([entries.pop(name) for name in names.split()])
        with formatter.section("Other options"):
            formatter.write_dl([*entries.values()])


class _Talkative(GEN):
    def _announce(self, text: str) -> None:
        print(text, flush=True)


@options.with_settings
def train(
    data: options.Data,
    output: Annotated[Path, _OUTPUT],
    key: options.Key = None,
    drop: options.Drop = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    separator: options.Separator = None,
    kind: Annotated[list[str] | None, _KIND] = None,
    rule: Annotated[list[str] | None, _RULE] = None,
    ignore_rule: Annotated[list[str] | None, _IGNORE_RULE] = None,
    image_size: Annotated[int | None, _IMAGE_SIZE] = None,
    labels: Annotated[bool, _LABELS] = False,
    allow_copies: Annotated[bool, _ALLOW_COPIES] = False,
    show_real: Annotated[bool, _SHOW_REAL] = False,
    bounds: Annotated[tuple[float, float] | None, _BOUNDS] = None,
    channels: Annotated[Literal[1, 3] | None, _CHANNELS] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    resume: Annotated[bool, _RESUME] = False,
    split: Annotated[SplitName | None, _SPLIT] = None,
    learn_scale: Annotated[Literal["shape", "fixed", "free"] | None, _LEARNING] = None,
    **settings: Any,
) -> None:
    """Train a model; write it with its settings, loss curves and a picture of samples.

    Only DATA and --output are needed. The model's settings are chosen from the data.
    """
    settings |= {"learn_scale": _LEARN_SCALE[learn_scale], "bounds": bounds and [*bounds]}
    given = {name: value for name, value in settings.items() if value is not None}
    with (
        interrupts.handled("; the same command with --resume goes on"),
        devices.launched(device, split) as (where, group),
        run_folder.claim(output, resume, overwrite, group) as saved,
    ):
        # A finished run that is private stays so, whichever options are repeated.
        model = load(output) if saved is None else _Talkative(**saved | given, device=where)
        csv_options = encoding, header, separator
        source = Source(
            str(data), key, drop or [], *csv_options, image_size, labels, kind or [], channels
        )
        is_private = model.epsilon is not None
        if is_private and show_real:
            raise ValueError("--show-real would put real rows in a private run's folder")
        if channels and not (is_private and data.is_dir()):
            raise ValueError("--channels is for a folder of images, with --epsilon")
        rows, y = source.read_privately() if is_private else source.read()
        if (kind or rule or ignore_rule) and not is_table(rows):
            raise ValueError("--kind, --rule and --ignore-rule are for tables")
        if saved is None:
            run_folder.require_same_run(output, model, given, rows, y)
            print(f"{output} is finished; there is nothing to resume.")
            return
        started, checkpoint = time.perf_counter(), output / run_folder.CHECKPOINT
        split = (split or "batch") if group.size > 1 else None
        model.fit(
            rows,
            y,
            progress=True,
            checkpoint=checkpoint,
            resume=resume,
            split=split,
            allow_copies=allow_copies,
            kinds=source.kinds_in(rows) if kind else None,
            rules=rule or (),
            ignore_rules=ignore_rule or (),
        )
        if not group.is_leader:
            return
        seconds, freq = time.perf_counter() - started, as_matrix(model.ball.features.freq)
        backend = BACKENDS[select(where, torch.float32, freq.dims, freq.kind)].describe()
        if group.size > 1:
            backend += f" on each of {group.size} ranks"
        notes: dict[str, Any] = {"data": data.name, "backend": backend}
        notes["source"] = source.describe(output)
        if is_private:
            # Even the time would tell the number of rows.
            run_folder.write(output, model, model.sample(1000, seed=0), notes, show_real=False)
            guarantee = f"ε = {model.epsilon:g} and δ = {model.settings['delta']:g}"
            print(f"Trained with {guarantee} for each row, with back end {backend}.")
        else:
            run_folder.write(output, model, rows, notes | {"seconds": seconds}, show_real)
            print(f"Trained on {len(rows)} rows in {seconds:.0f} s, with back end {backend}.")
            share = model.diagnostics["share_outside"]
            print(f"Outside the ball: {share:.1%} of new rows like these, as its radius was set.")
        if model.labels:
            print(f"Labels: {', '.join(map(repr, model.labels))}")
        print(f"Wrote {output}; see {output / run_folder.SAMPLES_PICTURE}")
