"""Records checkpoints of interrupted fits, and the losses of the same fits when unbroken.

With a release first on the module path, `python tests/releases/unfinished.py FORMAT` writes them
into tests/saved, beside a model of that format.
"""

import contextlib
import itertools
import json
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import genfast

SAVED = Path(__file__).parent.parent / "saved"
ROWS = np.sin(np.arange(600.0) ** 2).reshape(200, 3)
IMAGES = np.sin(np.arange(40 * 144.0) ** 2).reshape(40, 12, 12) / 2 + 0.5
STEPS = {"ball_steps": 4, "generator_steps": 4}


def _linear(inputs, outputs):
    network = torch.nn.Linear(inputs, outputs)
    with torch.no_grad():
        network.weight.copy_(torch.arange(inputs * outputs).sin().view(outputs, inputs) / 9)
        network.bias.fill_(0.5)
    return network


# The data, the settings, and the number of steps before the interruption.
FITS = {
    "ball": lambda: ([ROWS], {}, 2),
    "preset": lambda: ([ROWS[:, 0]], {"preset": "1d"}, 6),
    "labels": lambda: ([ROWS, ["a", "b"] * 100], {"generator": _linear(4, 3), "noise_dim": 2}, 6),
    "images": lambda: ([IMAGES], {"generator": _linear(2, 144), "noise_dim": 2}, 6),
}


def fitted(name, checkpoint=None):
    data, settings, _ = FITS[name]()
    trained = {"trained_frequencies": 8} if "generator" in settings else {}
    model = genfast.GEN(seed=0, num_frequencies=8, batch_size=8, **STEPS, **settings, **trained)
    return model.fit(*data, checkpoint=checkpoint)


def results(model):
    losses = {name: values.tolist() for name, values in model.history.items()}
    return losses | {"samples": model.sample(3, seed=0).ravel().tolist()}


def _interrupt(name, path):
    writes = itertools.count()

    def sync(_):
        if next(writes) == FITS[name]()[2]:
            raise TimeoutError

    every_step = mock.patch("genfast.gen.training.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
    with every_step, mock.patch("os.fsync", sync), contextlib.suppress(OSError):
        fitted(name, path)


def main(version):
    archive = zipfile.ZipFile(SAVED / f"unfinished-{version}.zip", "w", zipfile.ZIP_LZMA)
    with archive, tempfile.TemporaryDirectory() as folder:
        for name in FITS:
            archive.writestr(f"{name}.json", json.dumps(results(fitted(name))))
            _interrupt(name, Path(folder, name))
            archive.write(Path(folder, name), f"{name}.checkpoint")
        fitted("preset").save(Path(folder, "model"))
        archive.write(Path(folder, "model"), "preset.model")


if __name__ == "__main__":
    main(sys.argv[1])
