"""What each part of the method gains on arrays: the steps, the hinge and the learned scale."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks.quality import synthetic
from benchmarks.quality.synthetic import Points

from .fits import timed_fit
from .output import report

_ROWS, _NEAR = 10_000, 0.1
_STEPS: dict[str, dict[str, Any]] = {
    "no steps": {"generator_steps": 0},
    "defaults": {},
    "trained frequencies": {"trained_frequencies": 512},
}
_BALLS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no hinge": {"hinge_weight": 0},
    "hinge at weight 1": {"hinge_weight": 1},
    "scale fixed": {"learn_scale": False},
}


def detection_auc(rows: NDArray[Any], real: NDArray[Any]) -> float:
    """0.5 if boosted trees cannot tell the two apart."""
    both, is_real = np.vstack([rows, real]), np.repeat([0, 1], [len(rows), len(real)])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    trees = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(trees, both, is_real, cv=folds, scoring="roc_auc").mean()


def steps(folder: Path) -> None:
    """Detection AUC with and without the generator's steps, on arrays that scikit-learn ships."""
    sets = {"2-D mixture": synthetic.mixture_2d(4000, 0)}
    sets |= {"breast cancer": load_breast_cancer().data, "digits": load_digits().data}
    lines = []
    for name, rows in sets.items():
        training, held_out = np.array_split(np.random.default_rng(0).permutation(rows), 2)
        for title, settings in _STEPS.items():
            model, seconds = timed_fit(training, **settings)
            samples = model.sample(len(held_out), seed=0)
            # Whole numbers alone would give real rows away.
            samples = samples.round() if (rows % 1 == 0).all() else samples
            auc = detection_auc(samples, held_out)
            cells = {"seconds": f"{seconds:.0f}", "detection AUC": f"{auc:.3f}"}
            lines.append({"data": name, "fit": title, **cells})
    report(folder, "steps", lines)


def _with_outliers(clean: Points, rng: np.random.Generator) -> Points:
    """One row in fifty is anywhere in the data's box, which is the share that the ball leaves."""
    strays = rng.uniform(clean.min(0), clean.max(0), (len(clean) // 50, 2))
    return np.vstack([clean, strays])


def _with_noise_columns(clean: Points, rng: np.random.Generator) -> Points:
    return np.hstack([clean, rng.normal(size=(len(clean), 4))])


_SPOILERS: dict[str, Callable[[Points, np.random.Generator], Points]] = {
    "2% outliers": _with_outliers,
    "4 columns of noise": _with_noise_columns,
}


def ball(folder: Path) -> None:
    """The share of samples that stray from an S-shape, and of the shape that they cover."""
    clean, lines = synthetic.s_shape(_ROWS, 0), []
    for name, spoil in _SPOILERS.items():
        for title, settings in _BALLS.items():
            model, _ = timed_fit(spoil(clean, np.random.default_rng(0)), **settings)
            for inside in (False,) if settings else (False, True):
                samples = model.sample(_ROWS, seed=0, inside=inside)[:, :2]
                strays = np.mean(KDTree(clean).query(samples)[0] > _NEAR)
                covered = np.mean(KDTree(samples).query(clean)[0] <= _NEAR)
                cells = {"strays": f"{strays:.2%}", "covered": f"{covered:.2%}"}
                lines.append({"data": name, "fit": title + ", inside only" * inside, **cells})
    report(folder, "ball", lines)
