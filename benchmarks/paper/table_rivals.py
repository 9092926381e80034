"""Two usual ways to make a synthetic table. Both get cells, as GEN's own columns encode them."""

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from genfast.tables.columns import Cells


def sequential_trees(
    cells: Cells, is_ordered: list[bool], count: int, rng: np.random.Generator, leaf: int
) -> Cells:
    """Each column comes from a real row in its leaf of a tree on the earlier columns, as in the R
    package synthpop. Columns with few values go first."""
    samples = np.empty((count, cells.shape[1]))
    known, drawn = np.zeros((len(cells), 1), np.float32), np.zeros((count, 1), np.float32)
    for place in np.argsort([len(np.unique(column)) for column in cells.T], kind="stable"):
        ranks = _ranks(cells[:, place])
        kind = DecisionTreeRegressor if is_ordered[place] else DecisionTreeClassifier
        target = ranks if is_ordered[place] else np.unique(ranks, return_inverse=True)[1]
        tree = kind(min_samples_leaf=leaf, random_state=0).fit(known, target)
        order = np.argsort(leaves := tree.apply(known))
        first, end = (leaves[order].searchsorted(tree.apply(drawn), s) for s in ("left", "right"))
        donors = order[rng.integers(first, end)]
        samples[:, place], features = cells[donors, place], ranks[:, None]
        if not is_ordered[place]:
            features = OneHotEncoder(sparse_output=False).fit_transform(features)
        known = np.hstack([known, features], dtype=np.float32)
        drawn = np.hstack([drawn, features[donors]], dtype=np.float32)
    return samples


def gaussian_copula(
    cells: Cells, is_ordered: list[bool], count: int, rng: np.random.Generator
) -> Cells:
    """Each column keeps its own distribution, and their normal scores keep their correlations."""
    ranks = np.column_stack([*map(_ranks, cells.T)])
    correlations = np.nan_to_num(np.corrcoef(ndtri(ranks / (len(cells) + 1)).T))
    np.fill_diagonal(correlations, 1)
    scores = rng.multivariate_normal(np.zeros(len(is_ordered)), correlations, count)
    places = (ndtr(scores) * len(cells)).astype(int).clip(max=len(cells) - 1)
    return np.take_along_axis(np.sort(cells, 0), places, 0)


def _ranks(column: Cells) -> Cells:
    return rankdata(np.nan_to_num(column, nan=np.inf))
