"""Layers over genfast.functional."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from . import _signs
from . import functional as F
from ._checks import require_count, require_share, seeded_generator

__all__ = ["EnclosingBall", "FourierFeatures", "SignProjection"]

# With learn_scale="shape", no dimension's scale moves by more than this factor.
_SHAPE_FACTOR = 2.0


class FourierFeatures(torch.nn.Module):
    """Random Fourier features of the Gaussian kernel exp(-½ ‖scale * (x - y)‖²).

    Maps (..., in_features) to (..., 2 * num_frequencies), all cosines first.

    Args:
        scale: one positive number, or one for each input: 1/lengthscale, or √(2γ).
        scale_mixture: multiples of `scale` that the frequencies take in turn. The kernel becomes
            the average of the Gaussian kernels at those scales.
        learn_scale: False keeps the scale fixed, and True learns it freely. "shape" learns the
            ratios between inputs, each within a factor of 2, and holds their geometric mean.
        seed: for the frequencies; None draws them from torch's global generator.

    >>> FourierFeatures(3, 64, seed=0)(torch.zeros(5, 3)).shape
    torch.Size([5, 128])
    """

    freq: Tensor
    base_scale: Tensor

    def __init__(
        self,
        in_features: int,
        num_frequencies: int,
        *,
        scale: float | Sequence[float] | Tensor = 1.0,
        scale_mixture: Sequence[float] = (1.0,),
        learn_scale: bool | Literal["shape"] = False,
        seed: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_count("in_features", in_features)
        require_count("num_frequencies", num_frequencies)
        if learn_scale not in (False, True, "shape"):
            raise ValueError(f"learn_scale must be False, True or 'shape', not {learn_scale!r}")
        base_scale, mixture = _positive("scale", scale), _positive("scale_mixture", scale_mixture)
        if base_scale.shape not in ((), (1,), (in_features,)):
            raise ValueError(f"scale must be one number or {in_features}, not {base_scale.numel()}")
        if mixture.ndim != 1 or not 1 <= len(mixture) <= num_frequencies:
            raise ValueError("scale_mixture must list between 1 and num_frequencies numbers")
        self.in_features, self.num_frequencies = in_features, num_frequencies
        self.out_features = 2 * num_frequencies
        self.learn_scale = learn_scale

        freq = _standard_normal(num_frequencies, in_features, seed)
        freq *= mixture.float().repeat(math.ceil(num_frequencies / len(mixture)))[
            :num_frequencies, None
        ]
        where = _floating(device, dtype)
        self.register_buffer("freq", freq.to(where))
        self.register_buffer("base_scale", base_scale.to(where, copy=True))
        # Each way of learning has its own key, so that state cannot be loaded into the wrong one.
        if learn_scale == "shape":
            self.scale_shape = torch.nn.Parameter(where.new_zeros(in_features))
        elif learn_scale:
            self.log_gain = torch.nn.Parameter(where.new_zeros(base_scale.shape))

    @property
    def scale(self) -> Tensor:
        """The current scale: the square root of Σ's diagonal."""
        if self.learn_scale == "shape":
            shape = self.scale_shape.tanh()
            return self.base_scale * _SHAPE_FACTOR ** ((shape - shape.mean()) / 2)
        return self.base_scale * self.log_gain.exp() if self.learn_scale else self.base_scale

    def forward(self, x: Tensor) -> Tensor:
        return F.fourier_features(x, self.freq, self.scale)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.num_frequencies}, learn_scale={self.learn_scale!r}"


class EnclosingBall(torch.nn.Module):
    """A ball around the data in the space of `features`, which are never stored.

    Calling it maps (..., in_features) to distance² - R², of shape (...,): positive is outside.
    Minimise `loss` to learn it. Learning the scale freely lets that loss fall to zero by shrinking
    the scale, so give `features` a fixed scale or learn_scale="shape".

    Args:
        nu: the share of the data to leave outside; λ in the GEN paper.

    >>> x = torch.randn(1000, 2)
    >>> ball = EnclosingBall(FourierFeatures(2, 256), nu=0.1)
    >>> ball.fit_center(x)
    >>> ball.fit_radius(x)
    >>> int((ball(x) > 0).sum())
    100
    """

    def __init__(self, features: FourierFeatures, *, nu: float = 0.1) -> None:
        super().__init__()
        if not isinstance(features, FourierFeatures):
            raise TypeError(f"features must be FourierFeatures, not {type(features).__name__}")
        require_share("nu", nu)
        self.features, self.nu = features, nu
        self.center = torch.nn.Parameter(features.freq.new_zeros(features.out_features))
        self.radius_sq = torch.nn.Parameter(features.freq.new_zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return self._distance_sq(x) - self.radius_sq

    def loss(self, x: Tensor) -> Tensor:
        """nu · R² + mean(relu(distance² - R²))."""
        freq, scale = self.features.freq, self.features.scale
        hinge = F.ball_hinge_loss(x, freq, scale, self.center, self.radius_sq)
        return self.nu * self.radius_sq + hinge

    @torch.no_grad()
    def fit_center(self, x: Tensor) -> None:
        """Move the centre to the mean of x's features: a good start for minimising `loss`."""
        _require_rows(x)
        self.center.copy_(F.mean_embedding(x, self.features.freq, self.features.scale))

    @torch.no_grad()
    def fit_radius(self, x: Tensor) -> None:
        """Set R² to its best value for the current centre, leaving the share `nu` of x outside."""
        _require_rows(x)
        distances = self._distance_sq(x).flatten()
        outside = min(round(self.nu * len(distances)), len(distances) - 1)
        farthest = distances.topk(outside + 1).values
        # Midway between two rows, so that rounding decides the side of neither.
        self.radius_sq.copy_(farthest[-2:].mean())

    def _distance_sq(self, x: Tensor) -> Tensor:
        return F.ball_distance_sq(x, self.features.freq, self.features.scale, self.center)

    def extra_repr(self) -> str:
        return f"nu={self.nu}"


class SignProjection(torch.nn.Module):
    """Appends to each point its side of each plane, so that a linear head can draw a curve.

    Maps (..., in_features) to (..., in_features + num_planes): x, then ±1 as `F.sign_projection`
    gives. The planes are the buffers `normals` and `offsets`. They start as random planes through
    standard normal points, which suits standardised data; `from_planes` takes any others.

    Args:
        through_origin: no offsets, as in the paper. Such signs cannot see a point's length.
        straight_through: backpropagate as if each sign were its projection. Otherwise the signs
            have zero gradient. Either way x gets the gradient of its own copy.
        seed: for the planes; None draws them from torch's global generator.

    >>> square = SignProjection.from_planes([[1, 0], [0, 1]], [-1, -1])
    >>> square(torch.tensor([2.0, 0.5]))
    tensor([ 2.0000,  0.5000,  1.0000, -1.0000])
    """

    normals: Tensor
    offsets: Tensor

    def __init__(
        self,
        in_features: int,
        num_planes: int,
        *,
        through_origin: bool = False,
        straight_through: bool = False,
        seed: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_count("in_features", in_features)
        require_count("num_planes", num_planes)
        self.in_features, self.num_planes = in_features, num_planes
        self.out_features = in_features + num_planes
        self.straight_through = straight_through
        drawn = _standard_normal(num_planes, in_features + 1, seed)
        normals = drawn[:, 1:] / drawn[:, 1:].norm(dim=1, keepdim=True)
        where = _floating(device, dtype)
        self.register_buffer("normals", normals.to(where))
        self.register_buffer("offsets", (drawn[:, 0] * (not through_origin)).to(where))

    @classmethod
    def from_planes(
        cls,
        normals: Tensor | ArrayLike,
        offsets: Tensor | ArrayLike | None = None,
        *,
        straight_through: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """A layer with copies of these planes: `normals` (k, d), and `offsets` (k,) or None.

        For example, the `normals_` and `offsets_` of a fitted genfast.sklearn.SignProjection. By
        default the layer has the device of `normals`, and its type if that is a floating one.
        """
        normals = _copied(normals, dtype).to(device)
        if not normals.is_floating_point():
            normals = normals.to(torch.get_default_dtype())
        if normals.ndim != 2 or not normals.numel():
            raise ValueError(f"normals must have shape (k, d), not {tuple(normals.shape)}")
        count, dims = normals.shape
        offsets = normals.new_zeros(count) if offsets is None else offsets
        offsets = _copied(offsets, normals.dtype).to(normals.device)
        if offsets.shape != (count,):
            raise ValueError(f"offsets must have shape ({count},), not {tuple(offsets.shape)}")
        layer = cls(dims, count, straight_through=straight_through, seed=0, device="meta")
        layer.normals, layer.offsets = normals.contiguous(), offsets
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return _signs.project(x, self.normals, self.offsets, "appended", self.straight_through)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.num_planes}, straight_through={self.straight_through}"


def _standard_normal(rows: int, columns: int, seed: int | None) -> Tensor:
    """Drawn in float32 on the CPU, so that a seed gives the same layer everywhere."""
    rng = seeded_generator(seed)
    return torch.randn(rows, columns, generator=rng, dtype=torch.float32, device="cpu")


def _floating(device: torch.device | str | None, dtype: torch.dtype | None) -> Tensor:
    """An empty tensor that carries a layer's device and type."""
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating-point type, not {dtype}")
    return torch.empty(0, device=device, dtype=dtype)


def _copied(values: Tensor | ArrayLike, dtype: torch.dtype | None) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().to(dtype=dtype, copy=True)
    # torch takes no array with negative strides.
    return torch.tensor(values.copy() if isinstance(values, np.ndarray) else values, dtype=dtype)


def _positive(name: str, values: float | Sequence[float] | Tensor) -> Tensor:
    tensor = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach()
    if not (tensor.isfinite() & (tensor > 0)).all():
        raise ValueError(f"{name} must be positive and finite")
    return tensor


def _require_rows(x: Tensor) -> None:
    if x.numel() == 0:
        raise ValueError("x has no rows")
