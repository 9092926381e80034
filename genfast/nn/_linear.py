"""Features and a linear layer in one operation."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from genfast._utils.checks import require_count, require_seed
from genfast._utils.memory import require_memory
from genfast._utils.pickling import VersionedPickle
from genfast._utils.sharding import fill
from genfast._utils.tensors import Device, seeded_generator
from genfast.functional._linear import FOURIER_LINEAR

from ._features import FourierFeatures, adopted, member, reset_if_blank


class FourierLinear(VersionedPickle, torch.nn.Module):
    """`features` followed by a torch.nn.Linear, without storing the whole feature matrix.

    Maps (..., in_features) to (..., out_features). `weight` and `bias` have the shapes and the
    starting distribution of that Linear's.

    Args:
        features: the FourierFeatures to use. They are copied if `device` or `dtype` is not theirs.
        bias: whether to learn a constant for each output.
        seed: makes the weights repeatable. None draws them from torch's global generator.

    Examples:
        >>> FourierLinear(FourierFeatures(2, 100_000), 3)(torch.zeros(5, 2)).shape
        torch.Size([5, 3])
    """

    bias: Tensor | None

    def __init__(
        self,
        features: FourierFeatures,
        out_features: int,
        *,
        bias: bool = True,
        seed: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_count("out_features", out_features)
        require_seed(seed)
        self.features, self._seed = adopted(features, device, dtype, on_sphere=False), seed
        self.in_features, self.out_features = features.in_features, int(out_features)
        like = self.features._like()
        size, empty = self.out_features * features.out_features * like.itemsize, like.new_empty
        require_memory(size, "the weights", like.device)
        self.weight = Parameter(empty(out_features, features.out_features))
        self.register_parameter("bias", Parameter(empty(out_features)) if bias else None)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weights and the bias. `features` are reset only if they are uninitialised."""
        reset_if_blank(self.features)
        # A stream of its own: features with the same seed would be in step with the weights.
        seed = self._seed
        seed = None if seed is None else int(np.random.SeedSequence(seed).generate_state(1)[0])
        rng, bound = seeded_generator(seed), self.features.out_features**-0.5
        for parameter in () if self.weight.is_meta else self.parameters(recurse=False):
            drawn = torch.empty(parameter.shape, dtype=torch.float32, device="cpu")
            fill(parameter, drawn.uniform_(-bound, bound, generator=rng))

    def forward(self, x: Tensor) -> Tensor:
        features: Any = self._modules["features"]
        freq, scale = features._projection()
        offsets = member(features, "offsets") if features.cosine_only else None
        gain = 1.0 if features.normalize else math.sqrt(features.out_features / 2)
        weight, bias = member(self, "weight"), member(self, "bias")
        return FOURIER_LINEAR(x, freq, scale, offsets, weight, bias, gain)

    def extra_repr(self) -> str:
        return f"out_features={self.out_features}, bias={self.bias is not None}"
