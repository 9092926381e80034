"""How well SVDD and other detectors rank anomalies, and how often SVDD raises false alarms.

    python -m benchmarks.quality.outliers TABLE.npz ...

Each file has rows in `x`, and in `y` a 1 for each anomaly. The rows are shuffled. Detectors fit the
first half, with or without its anomalies, and score the second half.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from benchmarks.harness.tables import markdown, verdict
from genfast.io import arrays
from genfast.sklearn import SVDD

Array = NDArray[Any]
_SEEDS, _RATE = 3, 0.05


def _halves(path: Path, is_clean: bool) -> tuple[Array, Array, Array]:
    """The training rows, the new rows, and which of those are anomalies."""
    x, y = arrays.read(path, "x").astype(np.float64), arrays.read(path, "y").ravel() == 1
    first, second = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 2])
    return x[first[~(y[first] & is_clean)]], x[second], y[second]


def areas(path: Path, is_clean: bool) -> dict[str, float]:
    """Under the ROC curve. For a random detector, the mean over some seeds."""
    raw, raw_new, truth = _halves(path, is_clean)
    rows, new = map(StandardScaler().fit(raw).transform, (raw, raw_new))

    def area(make: Callable[[int], Any], pair: Any = (rows, new), seeds: int = _SEEDS) -> float:
        scores = (make(seed).fit(pair[0]).score_samples(pair[1]) for seed in range(seeds))
        return float(np.mean([roc_auc_score(truth, -each) for each in scores]))

    def ball(seed: int) -> SVDD:
        return SVDD(nu=0.1, gamma="adaptive", random_state=seed)

    gamma = ball(0).fit(rows).gamma_
    distances = NearestNeighbors(n_neighbors=5).fit(rows).kneighbors(new)[0][:, -1]
    return {
        "SVDD": area(lambda seed: SVDD(random_state=seed), (raw, raw_new)),
        'SVDD, `gamma="adaptive"`': area(ball),
        "OneClassSVM": area(lambda _: OneClassSVM(nu=0.1), seeds=1),
        "OneClassSVM, as narrow": area(lambda _: OneClassSVM(nu=0.1, gamma=gamma), seeds=1),
        "neighbours": roc_auc_score(truth, distances),
        "IsolationForest": area(lambda seed: IsolationForest(random_state=seed)),
    }


def false_alarms(path: Path) -> dict[str, float]:
    rows, new, truth = _halves(path, is_clean=True)
    models = {
        "default, 0.1": SVDD(random_state=0),
        "`false_alarm_rate=0.05`": SVDD(false_alarm_rate=_RATE, random_state=0),
        "`nu=0.05`": SVDD(nu=_RATE, random_state=0),
    }
    shares = [
        float(np.mean(model.fit(rows).predict(new[~truth]) == -1)) for model in models.values()
    ]
    error = (_RATE * (1 - _RATE) * (1 / len(rows) + 1 / np.sum(~truth))) ** 0.5
    return dict(zip(models, shares, strict=True)) | {"standard error at 0.05": error}


def _report(title: str, found: dict[str, dict[str, float]]) -> dict[str, float]:
    tables = list(found.values())
    mean = {key: float(np.mean([table[key] for table in tables])) for key in tables[0]}
    lines = [
        {"table": name} | {key: f"{value:.3f}" for key, value in table.items()}
        for name, table in (found | {"mean": mean}).items()
    ]
    print(f"{title}\n\n{markdown(lines)}\n", flush=True)
    return mean


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:] or sys.exit(__doc__)]
    means = _report("Fitted to all rows", {path.stem: areas(path, False) for path in paths})
    print(verdict("≥ IsolationForest", means["SVDD"] >= means["IsolationForest"]))
    _report("Fitted to normal rows", {path.stem: areas(path, True) for path in paths})
    _report("False alarms", {path.stem: false_alarms(path) for path in paths})
