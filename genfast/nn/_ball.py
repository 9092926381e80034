"""The enclosing ball."""

from typing import Any

import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.checks import require_share
from genfast._utils.data_parallel import require_averaging
from genfast._utils.precision import HALVES, PreciseModule
from genfast._utils.sharding import like_forward
from genfast._utils.tensors import Device, require_storage

from ._ball_solver import best_radius_sq
from ._features import FourierFeatures, adopted, reset_if_blank

_LOSS_WHEN_WRAPPED = (
    "call `loss` within the wrapped model's `forward`, or for a ball that is wrapped by itself, "
    "write it as ball.nu * ball.radius_sq + wrapped(x).relu().mean()"
)


class EnclosingBall(PreciseModule):
    """A ball around the data in the space of `features`, which it never materialises.

    Calling it maps (..., in_features) to distance² - R², of shape (...,): positive is outside.
    Minimise `loss` to learn it. Learning the scale freely lets that loss fall to zero by shrinking
    the scale, so give `features` a fixed scale or learn_scale="shape".

    Args:
        features: the FourierFeatures to use. They are copied if `device` or `dtype` is not theirs.
        nu: the share of the data to leave outside; λ in the GEN paper.

    Examples:
        >>> x = torch.randn(1000, 2)
        >>> ball = EnclosingBall(FourierFeatures(2, 256), nu=0.1)
        >>> ball.fit_center(x)
        >>> ball.fit_radius(x)
        >>> int((ball(x) > 0).sum())
        100
    """

    # Rows' distances differ by less than a half type can tell.
    _precise = "center", "radius_sq"

    def __init__(
        self,
        features: FourierFeatures,
        *,
        nu: float = 0.1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_share("nu", nu)
        self.features, self.nu = adopted(features, device, dtype, on_sphere=True), nu
        like = self.features._like()
        zeros = self._adopt_type(like.device, like.dtype).new_zeros
        self.center = torch.nn.Parameter(zeros(features.out_features))
        self.radius_sq = torch.nn.Parameter(zeros(()))
        self._label_tensors()

    def _when_wrapped(self, wrapper: Any) -> None:
        for parameter in self.center, self.radius_sq:
            if parameter.requires_grad:
                require_averaging(wrapper, parameter, _LOSS_WHEN_WRAPPED)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Shrink the ball to the origin. `features` are reset only if they are uninitialised."""
        reset_if_blank(self.features)
        self.center.zero_()
        self.radius_sq.zero_()

    def forward(self, x: Tensor) -> Tensor:
        excess = self._distance_sq(x) - self._radius_sq()
        return excess.to(torch.promote_types(x.dtype, self._half)) if self._half else excess

    @like_forward
    def loss(self, x: Tensor) -> Tensor:
        """nu · R² + mean(relu(distance² - R²)): one number, for x of shape (..., in_features)."""
        radius_sq = self._radius_sq()
        hinge = F.ball_hinge_loss(x, *self.features._projection(), self.center, radius_sq)
        # Over an empty batch, vmap cannot add tensors that have no dimensions.
        loss = (self.nu * radius_sq[None] + hinge[None]).squeeze(0)
        return loss.to(hinge.dtype) if self._half else loss

    @torch.no_grad()
    def fit_center(self, x: Tensor) -> None:
        """Move the centre to the mean of x's features: a good start for minimising `loss`."""
        _require_rows(x)
        self.center.copy_(F.mean_embedding(self._widened(x), *self.features._projection()))

    @torch.no_grad()
    def fit_radius(self, x: Tensor) -> None:
        """Set R² to its best value for the current centre, leaving the share `nu` of x outside."""
        _require_rows(x)
        self.radius_sq.copy_(best_radius_sq(self._distance_sq(x).flatten(), self.nu))

    def _distance_sq(self, x: Tensor) -> Tensor:
        return F.ball_distance_sq(self._widened(x), *self.features._projection(), self.center)

    def _widened(self, x: Tensor) -> Tensor:
        """An operation rounds its result to the type of x."""
        if not (self._half and isinstance(x, Tensor) and x.dtype in HALVES):
            return x
        require_storage("x", x)
        return x.float()

    def _radius_sq(self) -> Tensor:
        require_storage("radius_sq", radius_sq := self.radius_sq)
        # Balls that earlier releases pickled in half precision have features of that type too.
        if radius_sq.dtype in HALVES and self.features._like().dtype not in HALVES:
            self._refuse_rounding()
        return radius_sq.reshape(()) if radius_sq.ndim else radius_sq

    def extra_repr(self) -> str:
        return f"nu={self.nu}"


def _require_rows(x: Tensor) -> None:
    if isinstance(x, Tensor) and x.numel() == 0:
        raise ValueError("x has no rows")
