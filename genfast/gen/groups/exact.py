"""The grouped summary of data that need not be kept private."""

from collections.abc import Iterator

import torch
from torch import Tensor

from genfast.data import Rows

from .clusters import descriptors, most_clusters, spectral_clusters
from .embeddings import feature_sums, typical_distance
from .layout import Layout

_ROWS_PROBED, _ROWS_CLUSTERED, _LEAST_ROWS_IN_A_CLUSTER = 4096, 16_000, 100


@torch.no_grad()
def exact_summary(layout: Layout, rows: Rows, labels: Tensor | None) -> dict[str, Tensor]:
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0), device="cpu")

    def blocks(places: Tensor | None = None) -> Iterator[Tensor]:
        for part in layout.blocks(len(rows if places is None else places)):
            yield layout.to_unit(rows[part if places is None else places[part]]).float()

    probed = order[:_ROWS_PROBED]
    as_one = ((x, x.new_zeros(len(x), dtype=torch.int64)) for x in blocks(probed))
    sums = feature_sums(layout.probes(), as_one, 1)
    distances = [typical_distance(each / len(probed)) for each in sums]

    count = most_clusters(len(rows), _LEAST_ROWS_IN_A_CLUSTER, layout.settings.noise_dim)
    if labels is None and count > 1:
        sample = torch.cat([descriptors(x, layout.image) for x in blocks(order[:_ROWS_CLUSTERED])])
        labels = spectral_clusters(sample, (descriptors(x, layout.image) for x in blocks()), count)
    groups = (torch.zeros_like(order) if labels is None else labels).to(rows.device)

    sizes = groups.cpu().bincount()
    embeddings = layout.embeddings(distances, layout.slices(len(sizes)))
    grouped = zip(blocks(), (groups[part] for part in layout.blocks(len(rows))), strict=True)
    return layout.packed(distances, feature_sums(embeddings, grouped, len(sizes)), sizes)
