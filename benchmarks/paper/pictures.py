"""The experiments that are judged by eye: the data beside the defaults and the paper's model."""

from pathlib import Path
from typing import Any

import numpy as np

from genfast.cli import formats

from .fits import timed_fit
from .judge import Images
from .output import report, sheets

_SHOWN, _SIDE = 64, 32


def _compare(folder: Path, name: str, images: Images, **paper: Any) -> None:
    samples = {"data": images[np.random.default_rng(0).permutation(len(images))[:_SHOWN]]}
    lines = []
    for title, settings in {"defaults": {}, "the paper's model": paper}.items():
        model, seconds = timed_fit(images, **settings)
        samples[title] = model.sample(_SHOWN, seed=0)
        lines.append({"model": title, "seconds": f"{seconds:.0f}"})
    report(folder, name, lines, sheets(samples))


def frey(folder: Path, faces: Path) -> None:
    """Frey's faces, from an array of images."""
    _compare(folder, "frey", formats.read(faces)[0], preset="frey")


def cifar(folder: Path, images: Path, conv_steps: int = 2000) -> None:
    """CIFAR-10, from a folder of images. --conv-steps is for the paper's slow generator."""
    pixels, _ = formats.read(images, side=_SIDE)
    _compare(folder, "cifar", pixels, preset="conv", generator_steps=conv_steps)


def celeba(folder: Path, images: Path, conv_steps: int = 2000) -> None:
    """CelebA, from a folder of images, each cropped to its middle and resized to 32 × 32."""
    pixels, _ = formats.read(images, side=_SIDE)
    _compare(folder, "celeba", pixels, preset="conv", generator_steps=conv_steps)
