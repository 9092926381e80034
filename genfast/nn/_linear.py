"""Features and a linear layer in one operation."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import linear

from genfast._utils.checks import require_count, require_seed
from genfast._utils.matmul import allows_bfloat16
from genfast._utils.memory import require_memory
from genfast._utils.pickling import VersionedPickle
from genfast._utils.sharding import fill
from genfast._utils.tensors import (
    Device,
    lacks_storage,
    require_storage,
    seeded_generator,
)
from genfast.backends.blocks import is_one_small_block
from genfast.functional._sums import COSINE_DOT
from genfast.ops.features import FEATURES, WAVES
from genfast.ops.modes import in_autocast, is_plain_eager
from genfast.ops.promotion import autocast_type, promoted, rounded
from genfast.ops.sums import FEATURE_DOT
from genfast.ops.validation import WORKING_TYPES

from ._features import FourierFeatures, adopted, reset_if_blank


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
        if (out := self._in_one_block(x)) is not None:
            return out
        features, bias = self.features, self.bias
        freq, scale = features._projection()
        offsets = {"offsets": features.offsets} if features.cosine_only else {}
        values, dtype = promoted(x=x, freq=freq, scale=scale, **offsets, weight=self.weight.t())
        out = (COSINE_DOT if offsets else FEATURE_DOT)(*values, promoted_from=dtype)
        if not features.normalize:
            out = out * math.sqrt(features.num_frequencies / (2 if features.cosine_only else 1))
        if bias is not None:
            require_storage("bias", bias)
            out = out + bias
        return rounded(out, autocast_type(dtype, out.device))

    def _in_one_block(self, x: Tensor) -> Tensor | None:
        """The result by torch's own linear map, for inference on a few rows on a CPU; or else None.

        It is the product that feature_dot would take, without the transposition and the separate
        sum, which would add a third to one row's time.
        """
        if not is_plain_eager() or in_autocast() or type(x) is not Tensor:
            return None
        # Module.__getattr__ would take a tenth of this call. A pruned weight is not among these.
        own, features = self._parameters, cast(FourierFeatures, self._modules["features"])
        weight, bias, dtype = own.get("weight"), own.get("bias"), x.dtype
        if weight is None or "bias" not in own or dtype not in WORKING_TYPES:
            return None
        if weight.requires_grad and torch.is_grad_enabled():
            return None
        outputs, width = weight.shape
        if not is_one_small_block(x.numel() // self.in_features, width, outputs):
            return None
        for t in (weight,) if bias is None else (weight, bias):
            if type(t) is not Parameter or t.dtype is not dtype or not t.is_cpu or lacks_storage(t):
                return None
        if allows_bfloat16(weight):
            return None
        freq, scale = features._projection()
        offsets = features.offsets if features.cosine_only else None
        block = (FEATURES if features.normalize else WAVES)(x, freq, scale, offsets)
        return linear(block, weight, bias) if block.dtype is dtype else None

    def extra_repr(self) -> str:
        return f"out_features={self.out_features}, bias={self.bias is not None}"
