"""Raw tables with text columns and empty cells, against CatBoost with its defaults."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.harness.tables import markdown, verdict
from genfast.sklearn import FourierGPClassifier, FourierGPRegressor

_MEDIAN, _WORST = 0.98, 1.05


def _scored(model: Any, X: Any, new: Any, y: Any, truth: Any) -> tuple[float, float]:
    """The error or the log loss, and the fit's seconds."""
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    if hasattr(model, "predict_proba"):
        return log_loss(truth, model.predict_proba(new), labels=model.classes_), seconds
    return root_mean_squared_error(truth, model.predict(new)), seconds


def _compared(X: pd.DataFrame, y: pd.Series, seed: int) -> list[float]:
    import catboost

    is_regression, text = y.dtype.kind in "iuf", [*X.select_dtypes(exclude=["number", "bool"])]
    parts = train_test_split(X, y, test_size=0.25, random_state=seed)
    ours = (FourierGPRegressor if is_regression else FourierGPClassifier)(random_state=0)
    trees = (catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier)(
        cat_features=text, verbose=False, allow_writing_files=False
    )
    filled = [part.fillna(dict.fromkeys(text, "")) for part in parts[:2]]
    (error, seconds), theirs = _scored(ours, *parts), _scored(trees, *filled, *parts[2:])
    coverage = np.nan
    if isinstance(ours, FourierGPRegressor):
        mean, std = ours.predict(parts[1], return_std=True)
        coverage = np.mean(abs(mean - parts[3]) <= 1.96 * std)
    return [error / theirs[0], seconds, theirs[1], coverage]


def mixed(tables: list[str], splits: int = 3, first_seed: int = 0) -> None:
    """Each table is FILE.csv:TARGET. A target of text is classified. It needs `catboost`."""
    lines, ratios = [], []
    FourierGPRegressor().fit(np.eye(30), np.arange(30) % 3)  # The first fit imports modules.
    for file, _, target in (each.rpartition(":") for each in tables):
        frame = pd.read_csv(file).dropna(subset=target)
        X, seeds = frame.drop(columns=target), range(first_seed, first_seed + splits)
        runs = np.array([_compared(X, frame[target], seed) for seed in seeds])
        ratio, seconds, theirs, coverage = runs.mean(0)
        ratios.append(ratio)
        line = {"table": Path(file).name.split(".")[0], "size": f"{len(X):,} × {X.shape[1]}"}
        line |= {
            "ratio": f"{ratio:.3f}",
            "range": f"{runs[:, 0].min():.2f} to {runs[:, 0].max():.2f}",
        }
        line |= {"seconds": f"{seconds:.1f}", "CatBoost's": f"{theirs:.1f}"}
        lines.append(line | {"coverage": "" if np.isnan(coverage) else f"{coverage:.3f}"})
    for name, found, most in ("median", np.median(ratios), _MEDIAN), ("worst", max(ratios), _WORST):
        met = verdict(f"≤ {most}", bool(found <= most))
        lines.append({"table": name, "ratio": f"{found:.3f}", "target": met})
    print(markdown(lines))
