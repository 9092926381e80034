"""An untrained network on MNIST's pixels, trained by GEN in several ways, and as a GAN."""

import multiprocessing
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import genfast
from genfast._utils.tensors import seeded_weights
from genfast.gen.groups.clusters import descriptors, most_clusters, spectral_clusters
from genfast.io import arrays
from genfast.io.atomic import replacing
from genfast.io.image_layout import image_layout
from genfast.io.images import read as read_folder

from .judge import COUNT, Images, Judge, as_floats
from .output import report, sheets
from .rivals import as_bytes, gan_of

NOISE_DIM, _SHORT, _ROWS_CLUSTERED = 32, 2000, 16_000


def convolutional(side: int, channels: int = 1) -> nn.Sequential:
    quarter = side // 4
    return nn.Sequential(
        *(nn.Linear(NOISE_DIM, 256), nn.BatchNorm1d(256), nn.ReLU()),
        *(nn.Linear(256, 32 * quarter**2), nn.Unflatten(1, (32, quarter, quarter))),
        *(nn.BatchNorm2d(32), nn.ReLU(), nn.ConvTranspose2d(32, 16, 4, 2, 1)),
        *(nn.BatchNorm2d(16), nn.ReLU(), nn.ConvTranspose2d(16, channels, 4, 2, 1), nn.Sigmoid()),
    )


class Case(NamedTuple):
    settings: dict[str, Any]
    backend: str = "cpu"
    as_long_as: str = ""  # the case whose time a GAN gets
    has_clusters: bool = False  # whether that GAN gets our clusters


def _short(**settings: Any) -> dict[str, Any]:
    return {"generator_steps": _SHORT, **settings}


CASES = {
    **{f"defaults, seed {seed}": Case({"seed": seed}) for seed in range(3)},
    "GAN": Case({}, as_long_as="defaults, seed 0"),
    "GAN with our clusters": Case({}, as_long_as="defaults, seed 0", has_clusters=True),
    "short": Case(_short()),
    "short, with the hinge": Case(_short(hinge_weight=0.01)),
    "short, 1,024 frequencies": Case(_short(num_frequencies=1024)),
    "short, in plain PyTorch": Case(_short(), backend="reference"),
    "trained frequencies": Case({"trained_frequencies": 512, "generator_steps": 2 * _SHORT}),
}
_SHOWN = "defaults, seed 0", "GAN with our clusters", "GAN"


def _file(folder: Path, name: str) -> Path:
    return folder / f"{re.sub(r'[^a-z0-9]+', '-', name.lower().replace(',', ''))}.npz"


def fit_networks(folder: Path, training: Path, only: str = "") -> None:
    """Trains an untrained network in each way whose name matches --only, unless FOLDER has its
    samples. Each fit has a process of its own, whose peak memory is recorded."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in CASES:
        if re.search(only, name) and not _file(folder, name).exists():
            _in_new_process(_fit, folder, training, name)


def _in_new_process(function: Callable[..., None], *arguments: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def _clusters(images: Images) -> torch.Tensor:
    layout, count = image_layout(images.shape[1:]), most_clusters(len(images), 100, NOISE_DIM)
    blocks = [descriptors(part, layout) for part in as_floats(images).split(4096)]
    sample = torch.cat(blocks)[torch.randperm(len(images))[:_ROWS_CLUSTERED]]
    return spectral_clusters(sample, blocks, count)


def _fit(folder: Path, training: Path, name: str) -> None:
    case, images = CASES[name], arrays.read(training, "x")
    settings: dict[str, Any] = {"seed": 0} | case.settings
    started = time.process_time()
    with seeded_weights(settings["seed"]), genfast.backend(case.backend):
        network = convolutional(images.shape[1])
        if case.as_long_as:
            with np.load(_file(folder, case.as_long_as)) as rival:
                allowed = float(rival["seconds"])
            clusters, lr = (_clusters(images), 3e-3) if case.has_clusters else (None, 8e-3)
            sampler = gan_of(network, NOISE_DIM, as_floats(images), allowed, lr, 8, clusters)
            seconds, samples = time.process_time() - started, as_bytes(sampler, COUNT)
        else:
            model = genfast.GEN(generator=network, noise_dim=NOISE_DIM, **settings).fit(images)
            seconds, samples = time.process_time() - started, model.sample(COUNT, seed=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with replacing(_file(folder, name)) as file:
        np.savez(file, samples=samples, seconds=seconds, peak=peak)


def networks(folder: Path, training: Path, test: Path) -> None:
    """Scores and shows the samples that fit-networks left in FOLDER."""
    images, lines = arrays.read(training, "x"), []
    judge = Judge(images, arrays.read(training, "y"), arrays.read(test, "x"))
    shown: dict[str, Images] = {}
    for name in CASES:
        if not (file := _file(folder, name)).exists():
            continue
        with np.load(file) as saved:
            samples, seconds = saved["samples"], f"{saved['seconds']:.0f}"
            costs = {"CPU seconds": seconds, "MiB": f"{saved['peak']:.0f}"}
        lines.append({"fit": name, **costs, **judge.scores(samples, images)})
        shown |= {f"{name}, {seconds} s": samples} if name in _SHOWN else {}
    if not lines:
        raise FileNotFoundError(f"{folder} has no samples; run fit-networks first")
    report(folder, "networks", lines, sheets(shown) if shown else None)


def colour_network(folder: Path, photographs: Path, steps: int | None = None) -> None:
    """Trains the same network, with three channels, on a folder of square photographs."""
    images = read_folder(photographs, None, None, lambda _: False)[1]
    images, started = np.random.default_rng(0).permutation(images), time.process_time()
    with seeded_weights(0):
        network = convolutional(images.shape[1], 3)
    model = genfast.GEN(generator=network, noise_dim=NOISE_DIM, generator_steps=steps, seed=0)
    samples = model.fit(images).sample(1000, seed=0)
    lines = [{"CPU seconds": f"{time.process_time() - started:.0f}"}]
    report(folder, "colour-network", lines, sheets({"data": images, "samples": samples}))
