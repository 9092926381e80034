"""The folder that `genfast train` writes."""

import json
import math
from pathlib import Path
from typing import Any

from genfast._files import remove_partial_files, replacing

from . import storage
from .model import GEN

MODEL_FILE = storage.MODEL_FILE
SAMPLES_PICTURE, CHECKPOINT = "samples.png", "checkpoint.safetensors"
_SETTINGS, _LOSSES, _LOSSES_PICTURE = "settings.json", "losses.csv", "losses.png"
FILES = MODEL_FILE, _SETTINGS, _LOSSES, _LOSSES_PICTURE, SAMPLES_PICTURE


def is_finished(folder: Path) -> bool:
    return (folder / MODEL_FILE).exists() and not (folder / CHECKPOINT).exists()


def saved_settings(folder: Path) -> dict[str, Any]:
    return storage.read(folder / CHECKPOINT, "checkpoint")[1]["settings"]


def write(folder: Path, model: GEN, data: Any, notes: dict[str, Any]) -> None:
    # The model first: nothing that follows may cost it.
    model.save(folder / MODEL_FILE)
    summary = {"settings": model.settings, "diagnostics": model.diagnostics, **notes}
    with replacing(folder / _SETTINGS) as file:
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
        plots.samples_beside_data(model, data).savefig(file, format="png")
    (folder / CHECKPOINT).unlink(missing_ok=True)
    remove_partial_files(folder)


def describe_diagnostics(found: dict[str, float | bool]) -> list[str]:
    error = found["theorem_1_kernel_error"]
    bound = f"the kernel's error is below {error:.2g}" if error < 2 else "no useful bound at this D"
    verdict = "met" if found["theorem_3_holds"] else "not met, as is usual"
    return [
        f"  Outside the ball: {found['share_outside']:.1%} of the data",
        f"  Theorem 1, at 95% confidence: {bound}",
        f"  Theorem 3's condition ({found['theorem_3_value']:.3g} < 2π, full rank): {verdict}",
    ]
