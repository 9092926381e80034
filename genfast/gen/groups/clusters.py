"""The groups of rows that have no labels."""

import warnings
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from genfast.io.image_layout import ImageLayout

from .views import edges_of

_MOST_CLUSTERS = 20
_COMPONENTS, _NEIGHBORS, _VOTES = 40, 10, 5
_ROWS_COMPARED_AT_ONCE = 1024
_LEVELS = 1024


def most_clusters(rows: int, least_rows: float, noise_dim: int) -> int:
    """Each cluster takes one of the generator's noise inputs."""
    return max(1, min(_MOST_CLUSTERS, noise_dim, int(rows / least_rows)))


def descriptors(rows: Tensor, image: ImageLayout | None) -> Tensor:
    """Whole numbers to compare rows by: an image's edges, or else the columns.

    In float64 no sum here is rounded, so a row's cluster cannot depend on the rows beside it.
    """
    levels = (_LEVELS * rows).round()
    if image is None:
        return levels.flatten(1)
    grey = levels.reshape(len(rows), *image.shape).sum(1 + image.channel_axis) / (4 * _LEVELS)
    edges = edges_of(image._replace(channels=1, channel_axis=2))[0](grey)
    return (_LEVELS * edges.sqrt()).round()


def spectral_clusters(sample: Tensor, blocks: Iterable[Tensor], count: int) -> Tensor:
    """The cluster of each row in `blocks`, by the graph of nearest neighbours within `sample`.

    k-means would cut through classes, which such a graph follows. Empty clusters are dropped.
    """
    from sklearn.cluster import spectral_clustering
    from sklearn.neighbors import kneighbors_graph

    mean = sample.mean(0)
    components = torch.linalg.eigh((sample - mean).T.cov().double())[1][:, -_COMPONENTS:].to(mean)
    known = normalize((sample - mean) @ components)
    graph = kneighbors_graph(known.numpy(force=True), _NEIGHBORS)
    # A graph in several pieces, or rough eigenvectors, still give useful groups.
    with warnings.catch_warnings(action="ignore"):
        found = spectral_clustering(
            graph + graph.T,
            n_clusters=count,
            eigen_solver="lobpcg",
            eigen_tol=1e-4,
            assign_labels="cluster_qr",
            random_state=0,
        )
    of_known, votes = torch.as_tensor(found, dtype=torch.int64, device="cpu"), []
    for block in blocks:
        for part in ((block - mean) @ components).split(_ROWS_COMPARED_AT_ONCE):
            votes.append(of_known[(part @ known.T).topk(_VOTES).indices.cpu()].mode().values)
    return torch.cat(votes).unique(return_inverse=True)[1]
