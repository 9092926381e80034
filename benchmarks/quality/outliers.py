"""ROC AUC of SVDD with its defaults, beside OneClassSVM.

    python -m benchmarks.quality.outliers TABLE.npz ...

Each file has rows in `x`, and in `y` a 1 for each anomaly. The rows are shuffled; detectors fit the
standardised normal rows of the first half, and score the second half.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from benchmarks.harness.tables import markdown
from genfast.io import arrays
from genfast.sklearn import SVDD

_SEEDS = 5


def areas(path: Path) -> list[float]:
    """OneClassSVM's, then SVDD's for each seed."""
    x, y = (arrays.read(path, key) for key in "xy")
    first, second = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 2])
    normal = x[first][y[first].ravel() == 0].astype(np.float64)
    scaler = StandardScaler().fit(normal)
    normal, held_out = scaler.transform(normal), scaler.transform(x[second].astype(np.float64))
    detectors = [OneClassSVM(nu=0.1), *(SVDD(random_state=seed) for seed in range(_SEEDS))]
    return [roc_auc_score(y[second], -d.fit(normal).decision_function(held_out)) for d in detectors]


if __name__ == "__main__":
    found = {Path(name).stem: areas(Path(name)) for name in sys.argv[1:]} or sys.exit(__doc__)
    found["mean"] = np.mean([*found.values()], axis=0)
    lines = [
        {
            "table": name,
            "OneClassSVM": f"{exact:.3f}",
            "SVDD": f"{np.mean(ours):.3f}",
            "range over seeds": f"{min(ours):.3f} to {max(ours):.3f}",
        }
        for name, (exact, *ours) in found.items()
    ]
    print(markdown(lines))
