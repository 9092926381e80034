"""Accuracy and log loss of the classifier, beside a support vector machine and boosted trees."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.harness.tables import markdown
from genfast.io import arrays
from genfast.sklearn import FourierGPClassifier

from .regressors import Array

_ROWS_FOR_TUNING, _MOST_HELD_OUT = 3000, 2000


def _svc(X: Array, y: Array) -> Any:
    """Held-out rows choose C and gamma, and calibrate it. Pixels share one scale."""
    held = min(len(X) // 5, _MOST_HELD_OUT)
    X, other_X, y, other_y = train_test_split(X, y, test_size=held, stratify=y, random_state=0)
    scaler = StandardScaler(with_std=X.dtype != np.uint8).fit(X)
    usual = 1 / scaler.transform(X[:_ROWS_FOR_TUNING]).var(0).sum()
    trials = [
        make_pipeline(FrozenEstimator(scaler), SVC(C=C, gamma=usual * factor))
        for C in (1, 10)
        for factor in (0.5, 2)
    ]
    some = X[:_ROWS_FOR_TUNING], y[:_ROWS_FOR_TUNING]
    best = max(trials, key=lambda model: model.fit(*some).score(other_X, other_y))
    return CalibratedClassifierCV(FrozenEstimator(best.fit(X, y))).fit(other_X, other_y)


_FITS = {
    "genfast": FourierGPClassifier(random_state=0).fit,
    "SVC": _svc,
    "boosted trees": HistGradientBoostingClassifier(
        max_iter=1000, early_stopping=True, random_state=0
    ).fit,
}


def _read(files: list[Path]) -> list[Array]:
    """The training rows, the test rows, and the labels of each."""
    if all(file.suffix == ".npz" for file in files):
        parts, labels = ([arrays.read(file, key) for file in files] for key in "xy")
        x, y = np.concatenate(parts), np.concatenate(labels)
    else:
        table = pd.concat(parts := [pd.read_csv(file) for file in files])
        x, y = pd.get_dummies(table.iloc[:, :-1]).to_numpy(float), table.iloc[:, -1].to_numpy()
    split = {"train_size": len(parts[0]), "shuffle": False} if files[1:] else {"random_state": 0}
    return train_test_split(x.reshape(len(x), -1), y, **split)


def classification(training: Path, test: Path | None = None) -> None:
    """Takes .npz files with `x` and `y`, or CSV files whose last column is the label. Without
    --test, a quarter of the rows are held out."""
    (X, new, y, truth), lines = _read([training, test] if test else [training]), []
    for name, fit in _FITS.items():
        chances = (model := fit(X, y)).predict_proba(new)
        accuracy, loss = (
            np.mean(model.classes_[chances.argmax(1)] == truth),
            log_loss(truth, chances),
        )
        lines.append({"model": name, "accuracy": f"{accuracy:.3f}", "log loss": f"{loss:.3f}"})
    print(markdown(lines))
