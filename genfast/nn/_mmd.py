"""The maximum mean discrepancy as a loss."""

import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.pickling import VersionedPickle
from genfast._utils.tensors import Device

from ._features import FourierFeatures, adopted, reset_if_blank


class MMDLoss(VersionedPickle, torch.nn.Module):
    """The squared maximum mean discrepancy under the kernel of `features`, in linear time.

    Maps two samples, each of shape (..., in_features), to one number. Minimising it over a learned
    scale would only shrink the scale.

    Args:
        features: the FourierFeatures to use. They are copied if `device` or `dtype` is not theirs.
        unbiased: leave out each row's product with itself. The result can then be negative.

    Examples:
        >>> x = torch.randn(1000, 2)
        >>> MMDLoss(FourierFeatures(2, 256), unbiased=False)(x, x)
        tensor(0.)
    """

    def __init__(
        self,
        features: FourierFeatures,
        *,
        unbiased: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.features, self.unbiased = adopted(features, device, dtype, on_sphere=True), unbiased

    def reset_parameters(self) -> None:
        """Reset `features` if they are uninitialised. The loss has no parameters of its own."""
        reset_if_blank(self.features)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mmd_loss(x, y, *self.features._projection(), unbiased=self.unbiased)

    def extra_repr(self) -> str:
        return f"unbiased={self.unbiased}"
