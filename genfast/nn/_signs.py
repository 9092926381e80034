"""The sign projection as a layer."""

import warnings
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from genfast._utils.checks import require_count, require_seed
from genfast._utils.memory import require_memory
from genfast._utils.precision import PreciseModule, is_blank, widened
from genfast._utils.tensors import (
    Device,
    copied,
    require_storage,
    seeded_generator,
    standard_normal,
    without_autocast,
)
from genfast.frequencies.spectra import Spectrum
from genfast.functional._signs import SIGNS, STRAIGHT_THROUGH_SIGNS
from genfast.ops import modes

from ._hashing import hashing_planes

_MOST_ROWS_FITTED = 1 << 14
# With fewer rows, many signs would be constant by chance.
_LEAST_ROWS_CHECKED, _MOST_ROWS_CHECKED = 32, 256


class SignProjection(PreciseModule):
    """Appends to each point its side of each plane, so that a linear layer can draw a curve.

    Maps (..., in_features) to (..., in_features + num_planes): x, then ±1 as `F.sign_projection`
    gives. The planes are the buffers `normals` and `offsets`. They start as random planes, and no
    call moves them. `fit_planes` turns them into a hash for your data, and `from_planes` takes any
    others. The layer warns if most of its random planes miss the first batch of 32 rows or more.

    Args:
        through_origin: True gives no plane an offset, as in the paper. Such signs work at any
            scale, but cannot see a point's length. False gives each a standard normal offset,
            which suits standardised data. None puts the first in_features² / 2 planes through the
            origin, at right angles as far as possible, and gives any others offsets.
        straight_through: backpropagate as if each sign were its projection. Otherwise the signs
            have zero gradient. Either way x gets the gradient of its own copy.
        seed: makes the planes repeatable. None draws them from torch's global generator.

    Examples:
        >>> square = SignProjection.from_planes([[1, 0], [0, 1]], [-1, -1])
        >>> square(torch.tensor([2.0, 0.5]))
        tensor([ 2.0000,  0.5000,  1.0000, -1.0000])
    """

    normals: Tensor
    offsets: Tensor
    _precise = "normals", "offsets"
    # The seed and `through_origin`, unless the planes were given.
    _drawing: tuple[Any, ...]
    # The planes given to a layer on the meta device, which holds no values.
    _given: tuple[Any, ...] = ()
    _has_seen_data = False

    def __init__(
        self,
        in_features: int,
        num_planes: int,
        *,
        through_origin: bool | None = None,
        straight_through: bool = False,
        seed: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_count("in_features", in_features)
        require_count("num_planes", num_planes)
        self.in_features, self.num_planes = in_features, num_planes
        self.out_features = in_features + num_planes
        self.straight_through = straight_through
        require_seed(seed)
        self._drawing, like = (seed, through_origin), self._adopt_type(device, dtype)
        require_memory(
            int(num_planes) * int(in_features) * like.itemsize, "the planes", like.device
        )
        self.register_buffer("normals", like.new_empty(num_planes, in_features))
        self.register_buffer("offsets", like.new_empty(num_planes))
        self._initialize()

    def reset_parameters(self) -> None:
        """Draw the planes, unless they were given."""
        self._initialize()

    @torch.no_grad()
    def _initialize(self) -> None:
        """Apart from reset_parameters, which a subclass may have for parameters of its own."""
        if self.normals.is_meta:
            return
        if self._drawing:
            normals, offsets = _random_planes(self.num_planes, self.in_features, *self._drawing)
            self.normals.copy_(normals)
            self.offsets.copy_(offsets)
        elif self._given and is_blank(self.normals):
            given = SignProjection.from_planes(*self._given, dtype=self.normals.dtype)
            if not given.normals.is_meta:
                self.normals.copy_(given.normals)
                self.offsets.copy_(given.offsets)
        self._follow_first_rank(self.buffers())
        if is_blank(self.normals):
            warnings.warn("the given planes were lost on the meta device; load them", stacklevel=4)

    @classmethod
    def from_planes(
        cls,
        normals: Tensor | ArrayLike,
        offsets: Tensor | ArrayLike | None = None,
        *,
        straight_through: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """A layer with copies of these planes: `normals` (k, d), and `offsets` (k,) or None.

        For example, the `normals_` and `offsets_` of a fitted genfast.sklearn.SignProjection. By
        default the layer has the device of `normals`, and its type if that is a floating one.
        """
        given, normals = (normals, offsets), copied(normals, device, widened(dtype))
        if normals.ndim != 2 or not normals.numel():
            raise ValueError(f"normals must have shape (k, d), not {tuple(normals.shape)}")
        count, dims = normals.shape
        offsets = normals.new_zeros(count) if offsets is None else offsets
        offsets = copied(offsets, normals.device, normals.dtype)
        if offsets.shape != (count,):
            raise ValueError(f"offsets must have shape ({count},), not {tuple(offsets.shape)}")
        layer = cls(dims, count, straight_through=straight_through, device="meta")
        layer.normals, layer.offsets = normals, offsets
        layer._drawing, layer._given = (), given if normals.is_meta else ()
        return layer

    @torch.no_grad()
    def fit_planes(self, x: Tensor) -> Self:
        """Places the planes so that Hamming distances between signs rank the rows' neighbours well.

        x has shape (..., in_features), and at most 16,384 of its rows are used. The planes become
        as nearly orthogonal as their number allows. They are turned as in iterative quantisation
        (Gong and Lazebnik, 2011), and centred on the rows or spread through them, as far as each
        helps on those rows. With `through_origin` they are only turned.
        """
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a tensor, not {type(x).__name__}")
        if x.shape[-1:] != (self.in_features,) or x.numel() < 2 * self.in_features:
            wanted = f"(..., {self.in_features}) and two or more rows"
            raise ValueError(f"x must have shape {wanted}, not {tuple(x.shape)}")
        require_storage("x", x)
        rows = _spaced(x, _MOST_ROWS_FITTED).to("cpu", torch.float64)
        if not rows.isfinite().all():
            raise ValueError("x has NaN or infinite values")
        through_origin = bool(self._drawing and self._drawing[1])
        with without_autocast(rows.device):
            normals, offsets = hashing_planes(rows, self.normals.to(rows), through_origin)
        self.normals.copy_(normals)
        self.offsets.copy_(offsets)
        self._follow_first_rank(self.buffers())
        self._has_seen_data = True
        return self

    def forward(self, x: Tensor) -> Tensor:
        op = STRAIGHT_THROUGH_SIGNS if self.straight_through else SIGNS
        out = op(x, self.normals, self.offsets, "appended")
        if self._drawing and modes.is_plain_eager() and not self._has_seen_data:
            self._check_coverage(out.detach())
        return out

    def _check_coverage(self, out: Tensor) -> None:
        is_captured = out.is_cuda and torch.cuda.is_current_stream_capturing()
        has_values = type(out) is Tensor and not (out.is_meta or is_captured)
        if not has_values or out.shape[:-1].numel() < _LEAST_ROWS_CHECKED:
            return
        rows, self._has_seen_data = _spaced(out, _MOST_ROWS_CHECKED), True
        x, signs = (rows == rows[0]).all(0).split([self.in_features, self.num_planes])
        if (share := float(signs.float().mean())) > 0.5 and not x.all():
            warnings.warn(
                f"{share:.0%} of the signs are constant on this batch, because their planes miss "
                "the data. Call fit_planes(x), or standardise x.",
                stacklevel=2,
            )

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.num_planes}, straight_through={self.straight_through}"


def _random_planes(
    count: int, dims: int, seed: int | None, through_origin: bool | None
) -> tuple[Tensor, Tensor]:
    rng = seeded_generator(seed)
    drawn = standard_normal(count, dims + 1, rng)
    normals, offsets = drawn[:, 1:], drawn[:, 0]
    if through_origin:
        offsets.zero_()
    # An offset needs the data's scale, and helps only once planes are enough to draw a quadric.
    elif through_origin is None and (central := min(count, int(dims) ** 2 // 2)):
        normals[:central] = Spectrum(sampling="orthogonal").draw(central, dims, rng)
        offsets[:central] = 0
    return normals / normals.norm(dim=1, keepdim=True), offsets


def _spaced(x: Tensor, most: int) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    return rows[:: -(-len(rows) // most)]
