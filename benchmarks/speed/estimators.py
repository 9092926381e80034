"""The scikit-learn estimators, beside scikit-learn's own."""

import functools
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import kernel_approximation
from sklearn.linear_model import Ridge, SGDOneClassSVM
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM
from torch import Tensor

from benchmarks.harness.comparisons import Comparison, Contest, Step, Steps, agreeing
from genfast.sklearn import SVDD, RBFSampler

from .contenders import FASTEST, OURS, careful_steps
from .peers import Function

SKLEARN, EXACT, PIPELINE = "scikit-learn", "`OneClassSVM`", "`RBFSampler` + `SGDOneClassSVM`"
_SAMPLERS = {OURS: RBFSampler, SKLEARN: kernel_approximation.RBFSampler}
# With fewer rows, the share that a detector flags is too coarse to check.
_LEAST_ROWS_TO_DETECT = 2000


def _normal(rows: int, dims: int, dtype: str) -> Any:
    return np.random.default_rng(0).normal(size=(rows, dims)).astype(dtype)


def _sampler(rows: Any, width: int) -> Contest:
    def transform(sampler: Any) -> list[Tensor]:
        return [torch.from_numpy(sampler.transform(rows))]

    def step_of(function: Function) -> Step:
        theirs = fitted[SKLEARN]
        arrays = rows, theirs.random_weights_.T.copy(), theirs.random_offset_
        x, freq, offsets = map(torch.from_numpy, arrays)
        return lambda: [function(x, freq, 1.0, offsets)]

    options = {"gamma": "scale", "n_components": width, "random_state": 0}
    fitted = {name: kind(**options).fit(rows) for name, kind in _SAMPLERS.items()}
    steps: Steps = {name: functools.partial(transform, each) for name, each in fitted.items()}
    if not sparse.issparse(rows):
        steps |= careful_steps(step_of, "cosine_features", *rows.shape, width)
    return agreeing(steps, transform(fitted[SKLEARN]))


def _dense_sampler(rows: int, dims: int, width: int, dtype: str, most: int) -> Contest:
    return _sampler(_normal(min(rows, most), dims, dtype), min(width, most))


def _sparse_sampler(most: int) -> Contest:
    rows = sparse.random(
        min(4096, most), 10000, 0.002, "csr", random_state=np.random.default_rng(0)
    )
    return _sampler(rows, min(2048, most))


def _ridge(most: int) -> Contest:
    rows = _normal(min(20_000, most), 32, "float32")
    targets = np.sin(rows[:, 0]) + rows[:, 1]

    def fit_and_predict(kind: Any) -> list[Tensor]:
        sampler = kind(gamma="scale", n_components=min(1024, most), random_state=0)
        return [torch.from_numpy(make_pipeline(sampler, Ridge()).fit(rows, targets).predict(rows))]

    steps: Steps = {name: functools.partial(fit_and_predict, k) for name, k in _SAMPLERS.items()}
    return agreeing(steps, fit_and_predict(_SAMPLERS[SKLEARN]))


def _detector(count: int, dtype: str, rivals: list[str], most: int) -> Contest:
    count = min(count, max(most, _LEAST_ROWS_TO_DETECT))
    rows, ours = _normal(count, 20, dtype), SVDD(nu=0.1, random_state=0)
    gamma = SVDD(nu=0.1, gamma="adaptive").fit(rows[:5000]).gamma_
    # A quarter of our features, which is what a ball with a gamma has.
    sampler = kernel_approximation.RBFSampler(gamma=gamma, n_components=4096, random_state=0)
    models = {
        OURS: ours,
        EXACT: OneClassSVM(nu=ours.nu),
        PIPELINE: make_pipeline(sampler, SGDOneClassSVM(nu=ours.nu, random_state=0)),
    }

    def fit_and_score(model: Any) -> list[Tensor]:
        return [torch.from_numpy(model.fit(rows).decision_function(rows))]

    def is_right(name: str, found: list[Tensor]) -> bool:
        outside, lengths = found[0].numpy() < 0, np.linalg.norm(rows, axis=1)
        # Stochastic descent only comes near the share: 0.09 to 0.12, for nu = 0.1.
        tolerance = 0.05 if name == PIPELINE else 0.002
        return bool(
            abs(outside.mean() - ours.nu) < tolerance
            and lengths[outside].mean() > np.quantile(lengths, 0.8)
        )

    steps: Steps = {n: functools.partial(fit_and_score, models[n]) for n in (OURS, *rivals)}
    return Contest(steps, is_right)


def _of_detector(
    name: str, count: int, dtype: str, targets: dict[str, float], **limits: Any
) -> Comparison:
    label = f"`SVDD`, fit and score {count} × 20, {dtype}"
    prepare = functools.partial(_detector, count, dtype, list(targets))
    return Comparison(f"svdd-{name}", label, prepare, targets, takes_seconds=True, **limits)


ESTIMATORS = [
    *(
        Comparison(
            f"sampler-{name}",
            f"`RBFSampler.transform`, {rows} × {dims} to {width}, {dtype}",
            functools.partial(_dense_sampler, rows, dims, width, dtype),
            {FASTEST: 1, SKLEARN: 2},
        )
        for name, rows, dims, width, dtype in [
            ("float64", 4096, 32, 8192, "float64"),
            ("float32", 4096, 32, 8192, "float32"),
            ("odd", 4000, 30, 8001, "float32"),
        ]
    ),
    Comparison(
        "sampler-sparse",
        "`RBFSampler.transform`, sparse 4096 × 10000 (0.2%) to 2048, float64",
        _sparse_sampler,
        {SKLEARN: 1},
    ),
    Comparison(
        "sampler-ridge",
        "`RBFSampler` + `Ridge`, fit and predict 20000 × 32 to 1024, float32",
        _ridge,
        {SKLEARN: 1},
    ),
    _of_detector("float32", 50_000, "float32", {PIPELINE: 3}),
    _of_detector("million", 1_000_000, "float64", {}, most_seconds=60),
    _of_detector("float64", 50_000, "float64", {EXACT: 10, PIPELINE: 3}),
]
