"""Places hyperplanes so that Hamming distances between their signs find a row's neighbours."""

import itertools

import torch
from torch import Tensor
from torch.nn.functional import normalize

_TURNS, _QUERIES, _NEIGHBORS = 15, 1000, 10
# Short codes gain most from balanced bits. Long ones on unit-length rows need the true angles.
_SHARES_OF_THE_MEAN = 1.0, 0.5, 0.0


def hashing_planes(rows: Tensor, normals: Tensor, through_origin: bool) -> tuple[Tensor, Tensor]:
    """Normals and offsets, from random normals: those of a few kinds that do best on the rows."""
    mean, start = rows.mean(0), _orthogonalized(normals)
    centered = rows - mean
    centered = (centered / centered.abs().max().clamp(min=1e-300)).float()
    directions, turned = normalize(centered), start.float()
    for _ in range(_TURNS):
        pull = (directions @ turned.T).sign().T @ directions
        # The last planes decide the directions in which the rows do not vary.
        turned = _orthogonalized(pull + 1e-3 * turned)
    queries = slice(None, None, -(-len(rows) // _QUERIES))
    count = min(len(rows), _NEIGHBORS + 1)
    nearest = torch.cdist(centered[queries], centered).topk(count, largest=False).indices

    def recall(planes: tuple[Tensor, Tensor]) -> int:
        signs = torch.addmm(planes[1], rows, planes[0].T).sign().float()
        found = (signs[queries] @ signs.T).topk(count).indices
        return int((found[:, None] == nearest[:, :, None]).sum())

    # In few dimensions, planes through one point would cut only a few wedges.
    spread = rows[torch.linspace(0, len(rows) - 1, len(normals), device=rows.device).long()]
    anchors = [0 * mean] if through_origin else [*(s * mean for s in _SHARES_OF_THE_MEAN), spread]
    kinds = itertools.product(map(normalize, (turned.to(rows), start)), anchors)
    return max(((each, -(each * anchor).sum(1)) for each, anchor in kinds), key=recall)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """The nearest matrix with orthonormal rows, or columns if it has fewer of those."""
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right
