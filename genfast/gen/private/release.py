"""The only code of a private fit that reads rows or labels. All that it returns has noise.

No row may cause an error or a warning, or change what another row adds to a sum. Sums are taken in
float64, and each sensitivity allows for their rounding.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from genfast.data import Labels, Rows
from genfast.data.labels import MOST_LABELS, as_label, in_order, plain_values

from ..config import seed_of
from ..groups import Embedding, Layout, descriptors, feature_sums, most_clusters, typical_distance
from .budget import Budget

MOST_ROWS = 1 << 24
_ROUNDS = [f"centers {each}" for each in range(5)]
_FIRST_SHARES = {"labels": 0.03, "distances": 0.03}
_CLUSTER_SHARES = dict.fromkeys([*_ROUNDS, "sizes"], 0.02)
# A cluster needs this many rows for each deviation of the embeddings' noise.
_ROWS_FOR_NOISE = 600
# Each takes OpenDP about ten microseconds.
_MOST_NOISY_NUMBERS = 1 << 23
_CENTER_LEVELS = 4096
# The roundings of a pixel on its way into a view, and the error of a transform for few columns.
_VIEW_ROUNDINGS, _TRANSFORM_ERROR = 64, 1e-11
_ROUNDING = 2.0**-53

Assignment = Callable[[slice, Tensor], Tensor]


def shares_for(has_labels: bool) -> dict[str, float]:
    shares = _FIRST_SHARES | ({} if has_labels else _CLUSTER_SHARES)
    return shares | {"embeddings": 1 - sum(shares.values())}


def sensitivity(error: float) -> float:
    """A row adds a vector of length 1. Rounding may move every row of both data sets by `error`."""
    return 1 + 2 * MOST_ROWS * error


def _feature_error(embedding: Embedding, blocks: int) -> float:
    """At worst, from a phase, whose inputs are at most 2, and from the additions of its cosine."""
    freq, height = embedding.freq, embedding.rows_at_once
    phase = 2 * float(freq.abs().sum(-1).max()) * (freq.shape[-1] + _VIEW_ROUNDINGS)
    additions = height + MOST_ROWS / height + blocks
    return math.sqrt(2) * ((phase + additions) * _ROUNDING + _TRANSFORM_ERROR)


def labels_in(stored: dict[str, Tensor]) -> Labels:
    """From what `Records.labels` gave. Rows without labels have the one label None."""
    return Labels(json.loads(bytes(stored["names"].tolist())), stored["counts"].tolist())


class Records:
    def __init__(self, rows: Rows, y: Any, layout: Layout, budget: Budget) -> None:
        if len(rows) > MOST_ROWS:
            raise ValueError(f"a private fit takes at most {MOST_ROWS:,} rows")
        self._rows, self._layout, self._budget = rows, layout, budget
        self._keys = None if y is None else _keys_of(y, len(rows))

    def labels(self) -> dict[str, Tensor]:
        """The labels that enough rows have, and their counts."""
        counts = Counter(filter(None, self._keys)) if self._keys else {"null": len(self._rows)}
        found = {json.loads(key): n for key, n in self._budget.counts("labels", counts).items()}
        if not 0 < len(found) <= MOST_LABELS:
            problem = "more than 1,000 labels" if found else "too few rows for this epsilon"
            problem += ", or no labels" if self._keys and not found else ""
            raise ValueError(
                f"the data has {problem}. Each label needs about "
                f"{6 * self._budget.deviations['labels']:,.0f} rows, and good samples far more"
            )
        names = in_order(found)
        text = torch.tensor([*json.dumps(names).encode()], dtype=torch.uint8, device="cpu")
        return {"names": text, "counts": torch.tensor([found[n] for n in names], device="cpu")}

    @torch.no_grad()
    def summary(self, labels: Labels) -> dict[str, Tensor]:
        layout, total = self._layout, sum(labels.counts)
        sizes, assign = torch.tensor(labels.counts, device="cpu"), self._by_label(labels)

        probes = layout.probes()
        probed = self._embedded("distances", probes, lambda *block: assign(*block).clamp(max=0), 1)
        variances = (
            (self._budget.deviations["distances"] / total / w) ** 2 for w in _weights(probes)
        )
        distances = [typical_distance(s / total, v) for s, v in zip(probed, variances, strict=True)]

        least_rows = _ROWS_FOR_NOISE * self._budget.deviations["embeddings"]
        count = most_clusters(total, least_rows, layout.settings.noise_dim)
        if self._keys is None and count > 1:
            assign, sizes = self._clusters(count, total)
        embeddings = layout.embeddings(distances, layout.slices(len(sizes), _MOST_NOISY_NUMBERS))
        sums = self._embedded("embeddings", embeddings, assign, len(sizes))
        return layout.packed(distances, sums, sizes)

    def _blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Within 0..1, whatever they held."""
        for part in self._layout.blocks(len(self._rows)):
            yield part, self._layout.to_unit(self._rows[part].double()).nan_to_num(0).clamp(0, 1)

    def _by_label(self, labels: Labels) -> Assignment:
        place_of = {json.dumps(name): place for place, name in enumerate(labels.names)}
        keys = self._keys or ["null"] * len(self._rows)
        places = torch.tensor([place_of.get(key, -1) for key in keys], device=self._rows.device)
        return lambda part, _: places[part]

    def _embedded(
        self, name: str, embeddings: list[Embedding], assign: Assignment, groups: int
    ) -> list[Tensor]:
        blocks = ((x, assign(part, x)) for part, x in self._blocks())
        sums, weights = feature_sums(embeddings, blocks, groups), _weights(embeddings)
        flat = torch.cat(
            [weight * each.flatten() for each, weight in zip(sums, weights, strict=True)]
        )
        most_blocks = math.ceil(MOST_ROWS / self._layout.blocks(1)[0].stop)
        error = max(_feature_error(each, most_blocks) for each in embeddings)
        noisy = self._budget.sums(name, flat, sensitivity(error))
        parts = zip(noisy.split([each.numel() for each in sums]), sums, weights, strict=True)
        return [part.view_as(like) / weight for part, like, weight in parts]

    def _clusters(self, count: int, total: int) -> tuple[Assignment, Tensor]:
        """k-means by cosine, around the mean. Scores are whole numbers, and so are not rounded."""
        image, release = self._layout.image, self._budget.sums
        # These sums add one row after another, and a length adds up the columns.
        longest = sensitivity((MOST_ROWS + len(self._layout.standardizer.mean)) * _ROUNDING)

        def described() -> Iterator[Tensor]:
            return (descriptors(x, image) for _, x in self._blocks())

        def directions(points: Tensor) -> Tensor:
            return (_CENTER_LEVELS * normalize(points)).round()

        # The mean of the descriptors' directions, since their lengths have no useful bound.
        summed = torch.stack([normalize(each).sum(0) for each in described()]).sum(0)
        mean = (_CENTER_LEVELS * release(_ROUNDS[0], summed, longest) / total).round()

        def centered(points: Tensor) -> Tensor:
            return _rounded_directions(points) - mean

        rng = torch.Generator().manual_seed(seed_of("encoding", self._layout.settings))
        centers = directions(torch.randn(count, len(mean), generator=rng, device="cpu").to(mean))
        for name in _ROUNDS[1:]:
            sums = torch.zeros_like(centers)
            for points in map(centered, described()):
                sums.index_add_(0, (points @ centers.T).argmax(1), normalize(points))
            centers = directions(release(name, sums, longest))

        def nearest(x: Tensor) -> Tensor:
            return (centered(descriptors(x, image)) @ centers.T).argmax(1)

        counts = sum(nearest(x).cpu().bincount(minlength=count) for _, x in self._blocks())
        sizes = release("sizes", torch.as_tensor(counts).double(), 1.0).round().long()
        # The rows of a cluster whose size is mostly noise are left out.
        is_kept = (sizes > 5 * self._budget.deviations["sizes"]) | (sizes == sizes.max())
        places = (is_kept.cumsum(0) - 1).where(is_kept, -1).to(mean.device)
        return lambda _, x: places[nearest(x)], sizes[is_kept].clamp(min=1)


def _rounded_directions(points: Tensor) -> Tensor:
    """Of whole numbers, whose squares add up exactly."""
    lengths = points.square().sum(1, keepdim=True).sqrt().clamp(min=1)
    return (_CENTER_LEVELS * points / lengths).round()


def _weights(embeddings: Sequence[Embedding]) -> list[float]:
    """With these, the features of all views, slices and positions have length 1 together."""
    return [(len(embeddings) * math.prod(each.places.shape[:2])) ** -0.5 for each in embeddings]


def _keys_of(y: Any, rows: int) -> list[str]:
    """Each row's label as JSON, or an empty text if it has none."""
    values = plain_values(y)
    # The message must not tell how many rows there are.
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError("y must hold one label for each row")
    labels = map(as_label, values.ravel().tolist())
    return ["" if label is None else json.dumps(label) for label in labels]
