"""Whether rows with extreme values lie together, as on a spike, or apart, as wrong rows do."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.special import bdtrc

from .rows import Array, TrainingRows, batches

_NEIGHBOURS = 8


def nearest(
    rows: TrainingRows, chosen: Array, points: Callable[[TrainingRows], torch.Tensor]
) -> Array:
    """For each of the chosen rows, the nearest others, in order."""
    centers, distances, places = points(rows[chosen]), [], []
    for some in batches(len(rows), rows.X.shape[1] + len(chosen)):
        block = torch.cdist(centers, points(rows[some])).numpy()
        block[chosen[:, None] == np.arange(some.start, some.stop)] = np.inf
        closest = block.argsort(1)[:, :_NEIGHBOURS]
        distances.append(np.take_along_axis(block, closest, 1))
        places.append(some.start + closest)
    order = np.hstack(distances).argsort(1)[:, :_NEIGHBOURS]
    return np.take_along_axis(np.hstack(places), order, 1)


def adjacent(rows: TrainingRows, chosen: Array) -> Iterator[Array]:
    """Likewise along each column, upwards and downwards."""
    steps = np.arange(1, _NEIGHBOURS + 1)
    for column in rows.X.T:
        order = column[rows.places].argsort(kind="stable")
        ranks = order.argsort()[chosen, None]
        yield order.take(ranks + steps, mode="wrap")
        yield order.take(ranks - steps, mode="wrap")


def chances(values: Array, least: Array, neighbours: Array) -> Array:
    """For each chosen row, how likely it is that so many close rows reach its `least` value.

    `neighbours` has shape (..., chosen rows, neighbours), and the result lacks the last axis.
    """
    others = len(values) - 1
    shares = (others - np.searchsorted(np.sort(values), least)).clip(0) / others
    counts = (values[neighbours] >= least[:, None]).cumsum(-1)
    return bdtrc(counts - 1, np.arange(1, _NEIGHBOURS + 1), shares[:, None]).min(-1)
