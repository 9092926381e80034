"""The recipe of *DP-MERF*, by Frederik Harder, Kamil Adamczewski and Mijung Park.

It has their features, kernel, noise inputs and schedule for 28 × 28 images, with our default
network and our accounting. Unlike a private GEN, it takes the labels and their counts to be public.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from genfast import functional as F
from genfast.data import Standardizer
from genfast.gen.networks import ConvolutionalGenerator, one_hot
from genfast.gen.private.budget import Budget

_FREQUENCIES, _SQUARED_WIDTH, _NOISE_DIM = 5000, 105, 5
_BATCH_SIZE, _EPOCHS, _LR, _DECAY = 100, 5, 0.01, 0.8


def dp_merf(
    images: Tensor, labels: Tensor, epsilon: float, delta: float
) -> Callable[[Tensor], Tensor]:
    """Takes grey images within 0..1, and labels from 0. Gives a function from labels to images."""
    classes, rows = int(labels.max()) + 1, images.flatten(1)
    freq = torch.randn(_FREQUENCIES, rows.shape[1]) / _SQUARED_WIDTH**0.5
    counts = labels.bincount()[:, None]
    means = torch.stack([F.mean_embedding(rows[labels == k], freq, 1.0) for k in range(classes)])
    noisy = Budget(epsilon, delta, {"sums": 1.0}).sums("sums", counts * means.double(), 1.0)
    target = (noisy / counts).float()

    units = Standardizer(tuple(images.shape[1:]), torch.float32)
    units.high.fill_(1)
    network = ConvolutionalGenerator(_NOISE_DIM + classes, [16, 32], units)

    def generated(wanted: Tensor) -> Tensor:
        return network(
            torch.cat([torch.randn(len(wanted), _NOISE_DIM), one_hot(wanted, classes)], 1)
        )

    optimizer = torch.optim.Adam(network.parameters(), _LR)
    balanced = torch.arange(classes).repeat_interleave(max(2, _BATCH_SIZE // classes))
    for epoch in range(_EPOCHS):
        optimizer.param_groups[0]["lr"] = _LR * _DECAY**epoch
        for _ in range(len(rows) // _BATCH_SIZE):
            optimizer.zero_grad()
            by_label = generated(balanced).view(classes, -1, rows.shape[1])
            F.matching_loss(by_label, freq, 1.0, target, unbiased=False, dim=-2).sum().backward()
            optimizer.step()
    network.eval().requires_grad_(False)
    return lambda wanted: torch.cat([generated(part) for part in wanted.split(1000)])
