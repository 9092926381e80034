"""How well a small network that learns from labelled rows classifies the held-out ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genfast._utils.tensors import seeded_generator, seeded_weights, without_autocast
from genfast.data.arrays import evident_layout
from genfast.data.labels import as_label, one_for_each
from genfast.data.rows import Rows
from genfast.io.image_layout import ImageLayout

from .row_sets import Array

_MOST_ROWS, _LEAST_ROWS, _MOST_NUMBERS = 20_000, 1000, 1 << 26
_MOST_EPOCHS, _MOST_STEPS, _BATCH_SIZE, _HIDDEN, _LAST_SIDE = 50, 800, 128, 128, 8

Labelled = Sequence[Any]  # rows, and their labels


def most_learned(width: int) -> int:
    return max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_NUMBERS // width))


def accuracies(
    samples: Labelled, real: Labelled, train: Labelled | None, seed: int
) -> tuple[float, float]:
    """From the samples, and from as many real rows: the training rows, or else half of `real`."""
    if train is None:
        rows, labels = Rows(real[0], "cpu"), _texts(*real)
        halves = torch.randperm(
            len(rows), generator=seeded_generator(seed), device="cpu"
        ).tensor_split(2)
        train, real = (
            [rows[half[:_MOST_ROWS]], labels[half[:_MOST_ROWS].numpy()]] for half in halves
        )
    count = min(len(samples[0]), len(train[0]))
    return accuracy(samples, real, count, seed), accuracy(train, real, count, seed)


@torch.inference_mode(False)
@torch.enable_grad()
def accuracy(learned: Labelled, held_out: Labelled, count: int, seed: int) -> float:
    """After learning from at most `count` rows. No held-out row takes part in the training."""
    (x, labels), (test, truth) = _some(learned, count, seed), _some(held_out, _MOST_ROWS, seed)
    names, y = np.unique(labels, return_inverse=True)
    places = torch.tensor(y, device="cpu")
    layout = evident_layout(max(x.shape[1:], test.shape[1:], key=len))
    # Pixels share one unit.
    spread, mean = torch.std_mean(x.flatten(1), None if layout else 0, correction=0)

    def inputs(rows: Tensor) -> Tensor:
        standard = ((rows.flatten(1) - mean) / spread.where(spread > 0, 1)).float()
        return (
            standard.view(-1, *layout.shape).movedim(1 + layout.channel_axis, 1)
            if layout
            else standard
        )

    steps = min(_MOST_STEPS, _MOST_EPOCHS * math.ceil(len(x) / _BATCH_SIZE))
    with seeded_weights(seed), without_autocast(x.device):
        network = _network(layout, x[0].numel(), len(names))
        adam = torch.optim.Adam(network.parameters())
        rates = torch.optim.lr_scheduler.OneCycleLR(adam, 4e-3, total_steps=steps)
        for batch in torch.randint(len(x), (steps, _BATCH_SIZE)):
            adam.zero_grad()
            nn.functional.cross_entropy(network(inputs(x[batch])), places[batch]).backward()
            adam.step()
            rates.step()
        network.eval().requires_grad_(False)
        found = torch.cat([network(inputs(part)).argmax(1) for part in test.split(_BATCH_SIZE)])
    return float(np.mean(names[found.numpy()] == truth))


def _network(layout: ImageLayout | None, width: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    if layout:
        height, across, channels = layout[:3]
        while not layers or max(height, across) > _LAST_SIDE:
            wider = min(64, max(16, 2 * channels))
            layers += [nn.Conv2d(channels, wider, 3, 2, 1), nn.BatchNorm2d(wider), nn.ReLU()]
            height, across, channels = -(-height // 2), -(-across // 2), wider
        layers, width = [*layers, nn.Flatten(), nn.Dropout(0.3)], height * across * channels
    layers += [nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(0.3), nn.Linear(_HIDDEN, classes)]
    return nn.Sequential(*layers).float()


def _some(labelled: Labelled, count: int, seed: int) -> tuple[Tensor, Array]:
    data, labels = labelled
    rows = Rows(data, "cpu")
    order = torch.randperm(len(rows), generator=seeded_generator(seed), device="cpu")
    order = order[: min(count, most_learned(math.prod(rows.shape)))]
    return rows[order].reshape(len(order), *rows.shape or (1,)), _texts(data, labels)[order.numpy()]


def _texts(data: Any, labels: Any) -> Array:
    """A folder's labels are text, and must match an array's numbers."""
    return np.array([str(as_label(each)) for each in one_for_each(labels, len(data))])
