"""The measures that train boosted trees: detection and utility."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.extmath import randomized_svd

from .distributions import frequency_ranks
from .row_sets import Array

_FOLDS, _COMPONENTS = 3, 48
_MOST_CATEGORIES = 255  # scikit-learn's limit
_MOST_CLASSES = 10  # each takes a tree in every round
_WIDE = 64  # beyond so many columns, the trees save time with coarser bins and by stopping early
_BELOW_ALL, _FARTHEST = -1e300, 1e9


def detection(ours: Array, held_out: Array, is_category: Array | None, seed: int) -> float | None:
    """The cross-validated ROC AUC of telling two sets of equal size apart.

    Without `is_category`, the rows have no columns to speak of, and their principal components
    stand in.
    """
    if len(ours) < _FOLDS:
        return None
    x, y = np.concatenate([ours, held_out]), np.repeat([1, 0], len(ours))
    if is_category is None:
        x = _principal_components(x, seed)
        is_category = np.zeros(x.shape[1], bool)
    x, scores = _features(x, is_category), []
    for fit, test in StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(x, y):
        trees = _fitted(HistGradientBoostingClassifier, x[fit], y[fit], is_category, seed)
        scores.append(roc_auc_score(y[test], trees.decision_function(x[test])))
    return float(np.mean(scores))


def has_classes(target: Array, is_category: bool) -> bool:
    return is_category or len(np.unique(target[~np.isnan(target)])) == 2


def utility(
    ours: Array, held_out: Array, is_category: Array, target: int, seed: int
) -> float | None:
    """The ROC AUC or R² on `held_out`, of trees that learned a column from `ours`."""
    ours, held_out = (rows[~np.isnan(rows[:, target])] for rows in (ours, held_out))
    truth, is_input = held_out[:, target], np.arange(len(is_category)) != target
    if len(ours) < 2 or len(np.unique(truth)) < 2:
        return None
    pooled = _features(np.concatenate([ours, held_out])[:, is_input], is_category[is_input])
    (x, x_test), y = np.split(pooled, [len(ours)]), ours[:, target]
    if has_classes(truth, is_category[target]):
        return _mean_auc(x, y, x_test, truth, is_category[is_input], seed)
    # The trees' gradients are float32, which is too coarse for dates and too narrow for some units.
    y, truth = ((values - truth.mean()) / np.ptp(truth) for values in (y, truth))
    y = y.clip(-_FARTHEST, _FARTHEST)
    trees = _fitted(HistGradientBoostingRegressor, x, y, is_category[is_input], seed)
    return float(r2_score(truth, trees.predict(x_test)))


def _mean_auc(
    x: Array, y: Array, x_test: Array, truth: Array, is_category: Array, seed: int
) -> float:
    """Over the commonest classes, each against the rest. One that was not learned scores 0.5."""
    values, counts = np.unique(truth, return_counts=True)
    classes = values[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]]
    labels = (y[:, None] == classes) @ np.arange(1, len(classes) + 1)
    # Early stopping sets rows of each class aside, which takes two.
    is_kept = np.bincount(labels)[labels] > 1
    if len(np.unique(labels[is_kept])) < 2:
        return 0.5
    trees = _fitted(HistGradientBoostingClassifier, x[is_kept], labels[is_kept], is_category, seed)
    chances = np.zeros((len(classes) + 1, len(truth)))
    chances[trees.classes_] = trees.predict_proba(x_test).T
    return float(np.mean([*map(roc_auc_score, truth == classes[:, None], chances[1:])]))


def _features(cells: Array, is_category: Array) -> Array:
    # Some releases of scikit-learn fail on a column that is empty throughout a fold.
    features = np.nan_to_num(cells, nan=_BELOW_ALL)
    for place in np.flatnonzero(is_category):
        features[:, place] = np.minimum(frequency_ranks(cells[:, place]), _bins(cells) - 1)
    return features


def _bins(x: Array) -> int:
    return _MOST_CATEGORIES if x.shape[1] <= _WIDE else _MOST_CATEGORIES // 8


def _fitted(kind: Any, x: Array, y: Array, is_category: Array, seed: int) -> Any:
    return kind(
        categorical_features=is_category,
        max_bins=_bins(x),
        min_samples_leaf=int(np.clip(len(x) // 10, 1, 20)),
        early_stopping=(x.shape[1] > _WIDE and len(x) > 1000) or "auto",
        random_state=seed,
    ).fit(x, y)


def _principal_components(rows: Array, seed: int) -> Array:
    """The first ones, and the size of what they leave out, which shows blur and noise."""
    centered = rows - rows.mean(0)
    centered /= np.abs(centered).max() or 1
    axes = randomized_svd(centered, min(_COMPONENTS, *rows.shape), n_iter=2, random_state=seed)[2]
    components = centered @ axes.T
    centered -= components @ axes
    return np.column_stack([components, np.linalg.norm(centered, axis=1)])
