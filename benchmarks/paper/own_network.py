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
from genfast.io import arrays
from genfast.io.atomic import replacing

from .judge import COUNT, Images, Judge, as_floats
from .output import Point, against_cost, report, sheets
from .rivals import as_bytes, gan_of

NOISE_DIM, _SHORT = 32, 2000


def convolutional(side: int) -> nn.Sequential:
    quarter = side // 4
    return nn.Sequential(
        *(nn.Linear(NOISE_DIM, 256), nn.BatchNorm1d(256), nn.ReLU()),
        *(nn.Linear(256, 32 * quarter**2), nn.Unflatten(1, (32, quarter, quarter))),
        *(nn.BatchNorm2d(32), nn.ReLU(), nn.ConvTranspose2d(32, 16, 4, 2, 1)),
        *(nn.BatchNorm2d(16), nn.ReLU(), nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Sigmoid()),
    )


def perceptron(side: int) -> nn.Sequential:
    hidden = nn.Linear(NOISE_DIM, 256), nn.ReLU(), nn.Linear(256, 512), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(512, side**2), nn.Sigmoid())


class Case(NamedTuple):
    settings: dict[str, Any]
    curve: str = ""  # on the chart
    network: Callable[[int], nn.Sequential] = convolutional
    backend: str = "cpu"
    as_long_as: str = ""  # the case whose time a GAN gets
    gan: tuple[float, int] = 8e-3, 8  # its learning rate, and its critic's width


def _short(curve: str, count: int, backend: str = "cpu", **settings: Any) -> Case:
    counts = {"trained_frequencies": 0, "num_frequencies": count}
    counts = {"trained_frequencies": count} if "trained" in curve else counts
    return Case({"generator_steps": _SHORT, **counts, **settings}, curve, backend=backend)


# Plain PyTorch has no fast Hadamard transform, which the ball would need.
_NO_BALL: dict[str, Any] = {"hinge_weight": 0, "sampling": "independent", "num_frequencies": 512}
CASES = {
    **{f"defaults, seed {seed}": Case({"seed": seed}) for seed in range(3)},
    "GAN, long": Case({}, as_long_as="defaults, seed 0"),
    "GAN, long, wider critic": Case({}, as_long_as="defaults, seed 0", gan=(4e-3, 16)),
    "fixed frequencies": Case({"trained_frequencies": 0}),
    **{f"trained, D = {2**k:,}": _short("trained", 2**k) for k in (5, 9, 11)},
    **{f"fixed, D = {2**k:,}": _short("fixed", 2**k) for k in (10, 15, 20)},
    "no hinge, D = 512": _short("trained, no hinge", 512, **_NO_BALL),
    "plain PyTorch, D = 512": _short("trained, no hinge, in PyTorch", 512, "reference", **_NO_BALL),
    "GAN, short": Case({"trained_frequencies": 512}, "GAN", as_long_as="trained, D = 512"),
    "perceptron, D = 512": Case({"generator_steps": _SHORT}, network=perceptron),
}
_SHOWN = "defaults, seed 0", "fixed frequencies"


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


def _fit(folder: Path, training: Path, name: str) -> None:
    case, images = CASES[name], arrays.read(training, "x")
    settings: dict[str, Any] = {"seed": 0} | case.settings
    started = time.perf_counter()
    with seeded_weights(settings["seed"]), genfast.backend(case.backend):
        network = case.network(images.shape[1])
        if case.as_long_as:
            with np.load(_file(folder, case.as_long_as)) as rival:
                allowed = float(rival["seconds"])
            sampler = gan_of(network, NOISE_DIM, as_floats(images), allowed, *case.gan)
            seconds, samples = time.perf_counter() - started, as_bytes(sampler, COUNT)
        else:
            model = genfast.GEN(generator=network, noise_dim=NOISE_DIM, **settings).fit(images)
            seconds, samples = time.perf_counter() - started, model.sample(COUNT, seed=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with replacing(_file(folder, name)) as file:
        np.savez(file, samples=samples, seconds=seconds, peak=peak, threads=torch.get_num_threads())


def networks(folder: Path, training: Path, test: Path) -> None:
    """Scores and charts the samples that fit-networks left in FOLDER."""
    images, lines = arrays.read(training, "x"), []
    judge = Judge(images, arrays.read(training, "y"), arrays.read(test, "x"))
    curves: dict[str, list[Point]] = {}
    shown: dict[str, Images] = {}
    for name, case in CASES.items():
        if not (file := _file(folder, name)).exists():
            continue
        with np.load(file) as saved:
            samples, costs = saved["samples"], (float(saved["seconds"]), float(saved["peak"]))
            cells = {"threads": str(saved["threads"]), "seconds": f"{costs[0]:.0f}"}
        scores = judge.scores(samples, images)
        lines.append({"fit": name, **cells, "MiB": f"{costs[1]:.0f}", **scores})
        if case.curve:
            count = case.settings["trained_frequencies"] or case.settings["num_frequencies"]
            curves.setdefault(case.curve, []).append(Point(count, judge.frechet(samples), *costs))
        shown |= {f"{name}, {costs[0]:.0f} s": samples} if name in _SHOWN else {}
    if not lines:
        raise FileNotFoundError(f"{folder} has no samples; run fit-networks first")
    report(folder, "networks", lines, against_cost(curves))
    if shown:
        sheets(shown).savefig(folder / "network-samples.png")
