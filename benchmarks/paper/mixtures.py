"""GEN and the paper's GAN on the 1-D and 2-D mixtures, and GEN on the S-shape."""

import copy
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from benchmarks.quality import synthetic
from benchmarks.quality.synthetic import Points
from genfast._utils.tensors import seeded_weights
from genfast.cli import plots
from genfast.gen.networks import draw_noise

from . import rivals
from .fits import Snapshots, timed_fit
from .output import Lines, report

_ROWS, _STEPS, _EVERY, _PAIRED = 10_000, 4000, 200, 1000
_GEN: dict[str, dict[str, Any]] = {"GEN, defaults": {}, "GEN, the paper's net": {"preset": "1d"}}
_GAN = "the paper's GAN"
_COLOURS = dict(zip([*_GEN, _GAN], ["tab:orange", "tab:red", "tab:green"], strict=True))


@dataclass
class _Run:
    noise: Points
    samples: dict[int, Points]  # by step

    @property
    def last(self) -> Points:
        return self.samples[max(self.samples)]


def _run(model: str, data: Points, seed: int, steps: int) -> _Run:
    dims, every = data.shape[1], min(_EVERY, steps)
    if model == _GAN:
        with seeded_weights(seed):
            trained = enumerate(rivals.papers_gan(torch.tensor(data).float(), steps), 1)
            generators = {step: copy.deepcopy(net) for step, net in trained if step % every == 0}
            noise = torch.empty(_ROWS, dims).uniform_(-1, 1)
    else:
        settings = _GEN[model] | ({"noise_dim": dims} if _GEN[model] else {})
        fit, _ = timed_fit(
            data, watched := Snapshots(every), seed=seed, generator_steps=steps, **settings
        )
        generators = watched.generators
        noise = draw_noise(fit._require_fitted().settings, _ROWS, torch.Generator().manual_seed(0))
    with torch.no_grad():
        return _Run(noise.numpy(), {step: net(noise).numpy() for step, net in generators.items()})


def symmetric_kl(data: Points, samples: Points) -> float:
    """Between histograms on [-1.5, 1.5], of 60 or 30 × 30 bins, with 1e-5 added to each share."""
    edges = [np.linspace(-1.5, 1.5, 60 // data.shape[1] + 1)] * data.shape[1]
    shares = [
        np.histogramdd(rows.clip(-1.5, 1.5), edges)[0].ravel() / len(rows) + 1e-5
        for rows in (data, samples)
    ]
    true, seen = (share / share.sum() for share in shares)
    return float((seen - true) @ np.log(seen / true))


def wasserstein(data: Points, samples: Points) -> float:
    """In 2-D, by the best pairing of a thousand of each."""
    if data.shape[1] == 1:
        return wasserstein_distance(data[:, 0], samples[:, 0])
    costs = cdist(data[:_PAIRED], samples[:_PAIRED])
    return float(costs[linear_sum_assignment(costs)].mean())


_ABLATIONS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no hinge": {"hinge_weight": 0},
    "hinge at weight 1": {"hinge_weight": 1},
    "hinge alone": {"hinge_weight": 1e9},
    "Σ fixed": {"learn_scale": False},
    "Σ free": {"learn_scale": True},
    "D = 256": {"num_frequencies": 256},
    "D = 2,048": {"num_frequencies": 2048},
    "D = 65,536": {"num_frequencies": 65536},
    "generator untrained": {"generator_steps": 0},
}
_MEASURES = {"symmetric KL": symmetric_kl, "Wasserstein": wasserstein}


def mixtures(folder: Path, seeds: int = 3, steps: int = _STEPS) -> None:
    """The 1-D and 2-D mixtures, against the paper's GAN."""
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    lines: Lines = []
    makers = synthetic.mixture_1d, synthetic.mixture_2d
    for make, panels in zip(makers, figure.subplots(2, 4), strict=True):
        fresh = make(_ROWS, 1000)
        name = f"{fresh.shape[1]}-D mixture"
        runs = {m: [_run(m, make(_ROWS, s), s, steps) for s in range(seeds)] for m in _COLOURS}
        ends = {"more real rows": [make(_ROWS, seed) for seed in range(seeds)]}
        ends |= {model: [run.last for run in its_runs] for model, its_runs in runs.items()}
        for model, samples in ends.items():
            found = {
                key: [measure(fresh, s) for s in samples] for key, measure in _MEASURES.items()
            }
            lines.append(
                {"data": name, "model": model, **{k: _spread(v) for k, v in found.items()}}
            )
        _draw(panels, name, fresh, {model: its_runs[0] for model, its_runs in runs.items()})
    report(folder, "mixtures", lines, figure)


def _spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def _draw(panels: Any, name: str, data: Points, runs: dict[str, _Run]) -> None:
    rows, *curves, mapping = panels
    for label, points in {"data": data, **{model: run.last for model, run in runs.items()}}.items():
        style = {"color": _COLOURS.get(label, "0.6"), "label": label}
        if data.shape[1] == 1:
            kind = "stepfilled" if label == "data" else "step"
            rows.hist(
                points[:, 0], np.linspace(-1.5, 1.5, 61), density=True, histtype=kind, **style
            )
        else:
            rows.scatter(*points[:1500].T, s=4, linewidths=0, **style)
    rows.set_title(name)
    for axes, (title, measure) in zip(curves, _MEASURES.items(), strict=True):
        for model, run in runs.items():
            values = [measure(data, samples) for samples in run.samples.values()]
            axes.semilogy(list(run.samples), values, color=_COLOURS[model], label=model)
        axes.set(title=title, xlabel="generator step")
    if data.shape[1] == 1:
        curves[0].legend()
        for model, run in list(runs.items())[1:]:
            mapping.scatter(run.noise[:, 0], run.last[:, 0], s=2, color=_COLOURS[model])
        mapping.set(title="From noise to data", xlabel="noise", ylabel="sample")
    else:
        run = list(runs.values())[1]
        mapping.scatter(*run.noise.T, c=np.arctan2(*run.last.T[::-1]), s=4, cmap="twilight")
        mapping.set_title("Noise, by its sample's angle")


def ablation_2d(folder: Path) -> None:
    """One change at a time to the defaults on the 2-D mixture, where no clusters give a start."""
    data, fresh, lines = synthetic.mixture_2d(_ROWS, 0), synthetic.mixture_2d(_ROWS, 1000), []
    for name, settings in _ABLATIONS.items():
        samples = timed_fit(data, **settings)[0].sample(_ROWS, seed=0)
        found = {key: f"{measure(fresh, samples):.3f}" for key, measure in _MEASURES.items()}
        lines.append({"model": name, **found})
    report(folder, "ablation-2d", lines)


def s_shape(folder: Path, steps: int = _STEPS) -> None:
    """The S-shape, with the ball's contour."""
    data = synthetic.s_shape(_ROWS, 0)
    model, _ = timed_fit(data, generator_steps=steps)
    figures = synthetic.judge_s_shape(data, model.sample(_ROWS, seed=0))
    lines = [{"measure": figure.name, "share": f"{figure.value:.3f}"} for figure in figures]
    report(folder, "s-shape", lines, plots.samples_beside_data(model, data))
