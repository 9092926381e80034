"""The folder that `genfast train` writes."""

import contextlib
import json
import math
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from genfast import data as recipes
from genfast.gen.model import GEN, load
from genfast.gen.training.checkpoints import SAME_DATA
from genfast.gen.training.process_group import ProcessGroup
from genfast.io import tensors
from genfast.io.atomic import remove_partial_files, replacing, require_writable
from genfast.io.locks import claimed
from genfast.io.tensors import MODEL_FILE

from . import devices

SAMPLES_PICTURE, CHECKPOINT, REPORT = "samples.png", "checkpoint.safetensors", "report.html"
SETTINGS, _LOSSES, _LOSSES_PICTURE = "settings.json", "losses.csv", "losses.png"
_FILES = MODEL_FILE, SETTINGS, _LOSSES, _LOSSES_PICTURE, SAMPLES_PICTURE


def is_part_of_a_run(path: Path) -> bool:
    """A run may lie within the folder of images that it was trained on."""
    marks = (path.with_name(name).exists() for name in (MODEL_FILE, CHECKPOINT))
    return path.name in (*_FILES, CHECKPOINT, REPORT) and any(marks)


def require_free(path: Path, overwrite: bool, writes: bool = True) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another output, or pass --overwrite")
    if writes:
        require_writable(path)


@contextlib.contextmanager
def claim(
    folder: Path, resume: bool, overwrite: bool, group: ProcessGroup
) -> Iterator[dict[str, Any] | None]:
    """Keeps other runs out. Gives the settings to go on with, or None if the run is finished."""
    started = time.time()
    with contextlib.ExitStack() as stack:
        with group.failing_together():
            # Where nothing can be written there is nobody to keep out, and a run may be finished.
            is_read_only = folder.is_dir() and not os.access(folder, os.W_OK)
            if group.is_leader and not is_read_only:
                for name in MODEL_FILE, CHECKPOINT:
                    stack.enter_context(claimed(folder / name, folder))
        with group.failing_together():
            saved = _saved_settings(folder, resume, overwrite, group.is_leader)
        yield saved
        if group.is_leader and saved is not None:
            remove_partial_files(folder, before=started)


def _saved_settings(
    folder: Path, resume: bool, overwrite: bool, writes: bool
) -> dict[str, Any] | None:
    is_unfinished = (folder / CHECKPOINT).exists()
    if resume and (folder / MODEL_FILE).exists() and not (is_unfinished or overwrite):
        return None
    if is_unfinished and not (resume or overwrite):
        raise FileExistsError(
            f"{folder} is unfinished; go on with --resume, or start again with --overwrite"
        )
    goes_on = resume and is_unfinished
    for name in _FILES:
        require_free(folder / name, overwrite or goes_on, writes)
    saved = tensors.read(folder / CHECKPOINT, "checkpoint")[1]["settings"] if goes_on else {}
    # The fit takes the seed from the checkpoint, which does not say whether it was asked for.
    return {name: value for name, value in saved.items() if name != "seed"}


def require_same_run(folder: Path, model: GEN, settings: dict[str, Any], data: Any, y: Any) -> None:
    """Refuses a finished run that is not the one which these settings and data describe."""
    remedy = "or train anew with --overwrite"
    checksum, is_private = model._require_fitted().source_checksum, model.epsilon is not None
    if checksum is None and not is_private:
        raise ValueError(
            f"{folder} is a finished run that does not record its data; use it as it is, {remedy}"
        )
    for name, value in settings.items():
        if (used := model.settings[name]) != value:
            raise ValueError(
                f"{folder} is a finished run with {name}={used!r}, not {value!r}; give the same "
                f"settings, {remedy}"
            )
    if not is_private and checksum != recipes.checksum(data, y):
        raise ValueError(f"{folder} is a finished run on other data; {SAME_DATA}, {remedy}")


def open_model(path: Path, device: str | None) -> GEN:
    model = load(path, device=devices.usable(device))
    if (path / CHECKPOINT).exists():
        warnings.warn(
            f"{path} has an unfinished run; this is the model that it will replace", stacklevel=1
        )
    return model


def write(folder: Path, model: GEN, data: Any, notes: dict[str, Any], show_real: bool) -> None:
    replaces_model = (folder / MODEL_FILE).exists()
    # The model first: nothing that follows may cost it.
    model.save(folder / MODEL_FILE)
    if replaces_model:
        (folder / REPORT).unlink(missing_ok=True)
    summary = {"settings": model.settings, "diagnostics": model.diagnostics, **notes}
    summary |= {"rules": model.rules} if model.kinds else {}
    with replacing(folder / SETTINGS) as file:
        file.write(f"{json.dumps(summary, indent=2)}\n".encode())
    with replacing(folder / _LOSSES) as file:
        file.write(b"term,step,value\n")
        for term, values in model.history.items():
            known = ((step, value) for step, value in enumerate(values) if not math.isnan(value))
            file.writelines(f"{term},{step},{value:.7g}\n".encode() for step, value in known)

    # Importing matplotlib takes longer than the other commands do.
    from . import plots

    with replacing(folder / _LOSSES_PICTURE) as file:
        plots.losses(model.history).savefig(file, format="png")
    with replacing(folder / SAMPLES_PICTURE) as file:
        plots.samples_beside_data(model, data, show_real).savefig(file, format="png")
    (folder / CHECKPOINT).unlink(missing_ok=True)
