"""Finds the columns that are nearly a weighted sum of a few others."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .columns import Cells

_MOST_SOURCES, _ROWS_FOR_A_SOURCE = 40, 3
# Each relation takes an inversion, so a very wide table gets fewer.
_MOST_PRODUCTS = 20_000_000_000
# It keeps exact relations invertible. What is left below this share counts as explained.
_RIDGE, _EXPLAINED = 1e-13, 1e-11
# Sources may be left out as long as what is unexplained grows by less than this factor.
_SLACK = 1.05
_LEAST_ROWS, _MOST_SPARSE = 30, 20


class Relation(NamedTuple):
    target: int
    sources: list[int]
    weights: Cells

    def residuals(self, cells: Cells) -> Cells:
        """An empty source counts as 0."""
        return cells[:, self.target] - self.expected(cells)

    def expected(self, cells: Cells) -> Cells:
        return np.nan_to_num(cells[:, self.sources]) @ self.weights


def complete_parts(cells: Cells, places: list[int]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Rows and columns with no empty cell: the fullest columns, and then each other one in turn."""
    is_filled, rows, taken = ~np.isnan(cells), np.ones(len(cells), bool), list[int]()
    left = []
    for place in sorted(places, key=lambda place: -is_filled[:, place].sum()):
        if (rows & is_filled[:, place]).sum() >= max(_LEAST_ROWS, rows.sum() // 20):
            rows, taken = rows & is_filled[:, place], [*taken, place]
        else:
            left.append(place)
    yield rows, sorted(taken)
    for place in left[:_MOST_SPARSE]:
        if (rows := is_filled[:, place]).sum() >= _LEAST_ROWS:
            yield rows, [other for other in places if is_filled[rows, other].all()]


def relations(
    cells: Cells,
    places: list[int],
    most_unexplained: float,
    is_settled: Callable[[int], bool] = lambda _: False,
) -> Iterator[Relation]:
    """Among columns with no empty cell, best explained first.

    Later ones leave out each one's target, or its source that the caller has settled instead.
    """
    with np.errstate(all="ignore"):
        spread = cells[:, places].std(0) if len(cells) else np.zeros(len(places))
        is_usable = np.isfinite(spread) & (np.ptp(cells[:, places], axis=0) > 0) & (spread > 0)
    left, spread = np.array(places, int)[is_usable], spread[is_usable]
    most = min(_MOST_SOURCES, len(cells) // _ROWS_FOR_A_SOURCE)
    if len(left) < 2 or len(left) > len(cells) / 2:
        return
    products = np.corrcoef(cells[:, left].T) + _RIDGE * np.eye(len(left))
    may_be_target = np.ones(len(left), bool)
    for _ in range(min(len(left) - 1, _MOST_PRODUCTS // len(left) ** 3)):
        unexplained = np.where(may_be_target, 1 / np.abs(np.linalg.inv(products).diagonal()), 1)
        if unexplained[best := int(unexplained.argmin())] > most_unexplained:
            return
        chance = 1 + 2 * len(left) / len(cells)
        chosen = _sources(products, best, _SLACK * chance * unexplained[best] + _EXPLAINED, most)
        if not chosen:
            may_be_target[best] = False
            continue
        centred = (some := cells[:, left[[*chosen, best]]]) - some.mean(0)
        standard = centred / spread[[*chosen, best]]
        weights = np.linalg.lstsq(standard[:, :-1], standard[:, -1], rcond=None)[0]
        weights *= spread[best] / spread[chosen]
        yield Relation(int(left[best]), left[chosen].tolist(), weights)
        settled = next((at for at in chosen if is_settled(left[at])), best)
        others = np.arange(len(left)) != settled
        left, spread, may_be_target = left[others], spread[others], may_be_target[others]
        products = products[np.ix_(others, others)]


def _sources(products: Cells, target: int, goal: float, most: int) -> list[int]:
    """Stepwise regression: adds the most useful column until the goal is met, and then prunes."""
    rest, chosen = products.copy(), list[int]()
    while rest[target, target] > goal:
        gains = rest[target] ** 2 / np.maximum(rest.diagonal(), _EXPLAINED)
        gains[[target, *chosen]] = 0
        if len(chosen) == most or not gains.any():
            return []
        chosen.append(best := int(gains.argmax()))
        rest -= np.outer(rest[best], rest[best] / max(rest[best, best], _RIDGE))
    unexplained = rest[target, target]
    while len(chosen) > 1:
        inverse = np.linalg.inv(products[np.ix_(chosen, chosen)])
        losses = (inverse @ products[chosen, target]) ** 2 / np.abs(inverse.diagonal())
        if (unexplained := unexplained + losses.min()) > goal:
            break
        chosen.pop(int(losses.argmin()))
    return sorted(chosen)


def rounded(weights: Cells, digits: int) -> Cells:
    """To so many significant digits."""
    return np.array([float(f"{weight:.{digits}g}") for weight in weights])
