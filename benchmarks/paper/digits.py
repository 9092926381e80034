"""The experiments on MNIST. Each takes .npz files, with images in x and labels in y."""

import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np

from genfast.io import arrays
from genfast.io.atomic import replacing

from .fits import OneAutoencoder, timed_fit
from .judge import COUNT, Images, Judge
from .output import Lines, against_frequencies, report, sheets

_ABLATIONS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "1,000 steps": {"generator_steps": 1000},
    "raw pixels": {"code_dim": 0},
    "raw pixels, no steps": {"code_dim": 0, "generator_steps": 0},
}
_IN_PIXELS: dict[str, dict[str, Any]] = {
    "default generator": {"code_dim": 0},
    "the paper's net": {"preset": "mnist"},
}
_FREQUENCIES = 5000, 2**14, 2**16, 2**18, 2**20


class _Results:
    def __init__(self, training: Path, test: Path) -> None:
        self.images = arrays.read(training, "x")
        self.judge = Judge(self.images, arrays.read(training, "y"), arrays.read(test, "x"))
        self.lines: Lines = []
        self.samples: dict[str, Images] = {}

    def add(
        self,
        name: str,
        samples: Images,
        seconds: float = 0,
        seen: Images | None = None,
        **notes: str,
    ) -> None:
        scores = self.judge.scores(samples, self.images if seen is None else seen)
        self.lines.append(
            {"model": name, "seconds": f"{seconds:.0f}" * bool(seconds), **scores, **notes}
        )
        self.samples[name] = samples
        print(self.lines[-1], file=sys.stderr, flush=True)

    def add_gen(self, name: str, seen: Images, **settings: Any) -> None:
        model, seconds = timed_fit(seen, **settings)
        self.add(name, model.sample(COUNT, seed=0), seconds, seen)

    def some(self, count: int) -> Images:
        return self.images[np.sort(np.random.default_rng(0).permutation(len(self.images))[:count])]


def mnist(folder: Path, training: Path, test: Path) -> None:
    """GEN's defaults on 1,000, 5,000 and all training images."""
    results = _Results(training, test)
    for count in 1000, 5000, len(results.images):
        results.add_gen(f"{count:,} images", results.some(count))
    report(folder, "mnist", results.lines, sheets(results.samples))


def pixels(folder: Path, training: Path, test: Path, most: int = _FREQUENCIES[-1]) -> None:
    """GEN on MNIST's pixels with up to `most` Hadamard frequencies. It keeps each fit's samples in
    FOLDER, and a second run goes on from them."""
    results, counts = _Results(training, test), [n for n in _FREQUENCIES if n <= most]
    curves: dict[str, list[float]] = {name: [] for name in _IN_PIXELS}
    folder.mkdir(parents=True, exist_ok=True)
    for count, (place, name) in itertools.product(counts, enumerate(_IN_PIXELS)):
        kept = folder / f"pixels-{place}-{count}.npy"
        if not kept.exists():
            settings: dict[str, Any] = _IN_PIXELS[name] | {
                "num_frequencies": count,
                "step_frequencies": count,
                "sampling": "hadamard",
            }
            samples = timed_fit(results.images, **settings)[0].sample(COUNT, seed=0)
            with replacing(kept) as file:
                np.save(file, samples)
        samples = np.load(kept)
        results.add(f"{name}, D = {count:,}", samples)
        curves[name].append(results.judge.frechet(samples))
    report(folder, "pixels", results.lines, against_frequencies(counts, curves))
    ends = {
        n: s
        for n, s in results.samples.items()
        if n.endswith((f"{counts[0]:,}", f"{counts[-1]:,}"))
    }
    sheets(ends).savefig(folder / "pixel-samples.png")


def ablation(folder: Path, training: Path, test: Path) -> None:
    """The default model with and without the generator's steps, and with labels."""
    results, shared = _Results(training, test), OneAutoencoder()
    for name, settings in _ABLATIONS.items():
        model, _ = timed_fit(results.images, shared, **settings)
        results.add(name, model.sample(COUNT, seed=0))
        if not settings:
            results.add("only samples inside the ball", model.sample(COUNT, seed=0, inside=True))
    model, _ = timed_fit(results.images, shared, labels := arrays.read(training, "y"))
    asked = np.resize(np.unique(labels), COUNT)
    agreement = results.judge.agreement(model.sample(COUNT, given=asked, seed=0), asked)
    results.add("with labels", model.sample(COUNT, seed=0), agreement=f"{agreement:.3f}")
    by_label = model.sample(64, given=np.resize(np.unique(labels), 8).repeat(8), seed=0)
    shown = {"defaults": results.samples["defaults"], "a label for each line": by_label}
    report(folder, "ablation", results.lines, sheets(shown))
