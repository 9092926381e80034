"""The generator for rows of plain numbers."""

import itertools

import torch
from torch import Tensor, nn

from genfast.data import Standardizer


class DefaultGenerator(nn.Module):
    """A SiLU perceptron whose last layer gives standardised rows, and its output the data's own."""

    def __init__(self, noise_dim: int, hidden: list[int], standardizer: Standardizer) -> None:
        super().__init__()
        self.hidden, self.units = hidden, standardizer
        widths = itertools.pairwise([noise_dim, *hidden, len(standardizer.mean)])
        self.layers = nn.ModuleList(nn.Linear(*pair, dtype=torch.float32) for pair in widths)

    def forward(self, noise: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            noise = nn.functional.silu(layer(noise))
        return self.units.from_standard(last(noise))
