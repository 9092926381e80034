"""`genfast train`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from typer import Option

from genfast.backends import BACKENDS, select
from genfast.frequencies import as_matrix
from genfast.gen.model import GEN
from genfast.gen.training.splits import SplitName
from genfast.io import formats

from . import devices, interrupts, options, run_folder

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
_RESUME = Option("--resume", help="Go on from the checkpoint. Give it after an interrupted run.")
_SPLIT = Option(
    help="What the processes of torchrun divide. Choose frequencies for a small batch or very many "
    "frequencies. [default: batch]"
)
_LEARNING = Option(
    help="What to learn of the kernel's scales: their ratios (shape), nothing (fixed) or all "
    "(free). Choose free only to reproduce the paper: it tends to collapse. [default: shape]"
)


@options.with_settings
def train(
    data: options.Data,
    output: Annotated[Path, _OUTPUT],
    key: options.Key = None,
    drop: options.Drop = None,
    image_size: Annotated[int | None, _IMAGE_SIZE] = None,
    labels: Annotated[bool, _LABELS] = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    resume: Annotated[bool, _RESUME] = False,
    split: Annotated[SplitName | None, _SPLIT] = None,
    learn_scale: Annotated[Literal["shape", "fixed", "free"] | None, _LEARNING] = None,
    **settings: Any,
) -> None:
    """Train a model; write it with its settings, loss curves and a picture of samples."""
    settings["learn_scale"] = _LEARN_SCALE[learn_scale]
    given = {name: value for name, value in settings.items() if value is not None}
    with (
        interrupts.handled("; the same command with --resume goes on"),
        devices.launched(device, split) as (where, group),
        run_folder.claim(output, resume, overwrite, group) as saved,
    ):
        model = GEN(**(saved or {}) | given, device=where)
        skip = run_folder.is_part_of_a_run
        rows, places = formats.read(data, key, drop or (), image_size, skip=skip)
        y = formats.read_labels(data, key, len(rows), places) if labels else None
        if saved is None:
            run_folder.require_same_run(output, given, rows, y)
            print(f"{output} is finished; there is nothing to resume.")
            return
        started, checkpoint = time.perf_counter(), output / run_folder.CHECKPOINT
        split = (split or "batch") if group.size > 1 else None
        model.fit(rows, y, progress=True, checkpoint=checkpoint, resume=resume, split=split)
        if not group.is_leader:
            return
        seconds, freq = time.perf_counter() - started, as_matrix(model.ball.features.freq)
        backend = BACKENDS[select(where, torch.float32, freq.dims, freq.kind)].describe()
        backend += f" on each of {group.size} ranks" * (group.size > 1)
        notes = {"data": data.name, "backend": backend, "seconds": seconds}
        run_folder.write(output, model, rows, notes)
        print(f"Trained on {len(rows)} rows in {seconds:.0f} s, with back end {backend}.")
        if model.labels:
            listed, encoding = ", ".join(map(repr, model.labels)), sys.stdout.encoding or "utf-8"
            print(f"  Labels: {listed.encode(encoding, 'backslashreplace').decode(encoding)}")
        _print_diagnostics(model.diagnostics)
        print(f"Wrote {output}; see {output / run_folder.SAMPLES_PICTURE}")


def _print_diagnostics(found: dict[str, float | bool]) -> None:
    error = found["theorem_1_kernel_error"]
    bound = f"the kernel's error is below {error:.2g}" if error < 2 else "no useful bound at this D"
    verdict = "met" if found["theorem_3_holds"] else "not met, as is usual"
    print(f"  Outside the ball: {found['share_outside']:.1%} of the data")
    if "novelty" in found:
        print(f"  Samples' distance to the data, over held-out rows': {found['novelty']:.2f}")
    print(f"  Theorem 1, at 95% confidence: {bound}")
    print(f"  Theorem 3's condition ({found['theorem_3_value']:.3g} < 2π, full rank): {verdict}")
