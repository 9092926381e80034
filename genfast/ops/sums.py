"""The operators for sums over the feature matrix: along each row, and down each column."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast.backends.blocks import contract
from genfast.backends.cpu import CpuBackend
from genfast.backends.protocol import DOTS, SUMS, Backend, Gradients, Kept, Projection, Wanted

from .features import FEATURES
from .operator import Argument, Results
from .primitive import Primitive, phase_tangents
from .shapes import Shape

PER_FEATURE = "two entries for each row of freq"
_OR_COLUMNS = "or that shape and a last dimension of k ≥ 1"
# A tangent of x turns k columns of weights into k·d. Beyond this, blocks of features are faster.
_MOST_TANGENT_COLUMNS = 128
# Groups that share x need a copy of it each, to have slopes of their own.
_MOST_SLOPES = 1 << 22
# For fewer, the further operators take longer than the second pass does.
_LEAST_ROWS_FOR_SLOPES = 256


def column_count(trailing: Shape) -> Shape:
    """(k,) for a matrix with k ≥ 1 columns. Anything else must be a vector."""
    return tuple(trailing) if len(trailing) == 1 and trailing[0] != 0 else ()


def _columns(t: Any) -> Any:
    """Kernels take a vector as a matrix of one column."""
    return t.unsqueeze(1) if t is not None and t.ndim == 1 else t


def _like(given: Tensor, columns: Tensor | None) -> Tensor | None:
    return columns if columns is None or given.ndim > 1 else columns.squeeze(1)


class _Sum(Primitive):
    """Paired with its incoming gradient, either sum is Σ row_weight ⊙ (Φ @ weight)."""

    keeps = follows_autocast = True

    def _rank(self, trailing: Shape) -> Shape:
        """Groups have no vectors, since those would pass for one matrix."""
        return column_count(trailing) or ((1,) if self.takes_groups else ())

    def holds_phases(self, p: Projection, further: Any) -> bool:
        rank, (rows, dims) = _columns(further).shape[-1], p.x.shape[-2:]
        # Each group would have 2D × k·d weights of its own, against N × 2D features.
        if p.freq.ndim == 1 or (self.takes_groups and rank * dims > rows):
            return True
        return rank > 1 and rank * dims > _MOST_TANGENT_COLUMNS

    def slope(
        self, backend: str, grad: Tensor, p: Projection, further: Any, tangents: Results
    ) -> Tensor:
        # The weights of the rows and of the features, in each term.
        order = 1 if self.rowwise else -1
        u, w = [_columns(grad), _columns(further)][::order]
        terms = [] if tangents[3] is None else [[_columns(grad), _columns(tangents[3])][::order]]
        total = p.x.new_zeros(())
        if not self.holds_phases(p, further):
            # The derivative of a·cos + b·sin by the phase is b·cos - a·sin.
            on_cos, on_sin = w.chunk(2, -2)
            for x, freq in phase_tangents(p, tangents):
                turned = torch.cat([_outer(on_sin, freq), _outer(-on_cos, freq)], -2)
                terms.append([_outer(u, x), turned])
        elif any(each is not None for each in tangents[:3]):
            features = FEATURES.grouped if self.takes_groups else FEATURES
            total = features.slope(backend, u @ w.mT, p, None, [*tangents[:3], None])
        if terms:
            u, w = (torch.cat(parts, -1) for parts in zip(*terms, strict=True))
            grad, further = [u, w][::order]
            total = total + self.paired(backend, grad, *p, further)
        return total


def _outer(a: Tensor, b: Tensor) -> Tensor:
    """Each column of a times each of b."""
    return (a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2)


class _FeatureDot(_Sum):
    rowwise, any_strides = True, "weight"
    further = (Argument("weight", f"{PER_FEATURE}, {_OR_COLUMNS}"),)

    def forward(
        self, backend: Backend, p: Projection, wanted: Wanted, weight: Tensor, kept: Kept = None
    ) -> Results:
        if kept is not None and _has_own_slopes(backend, p, weight, wanted):
            dots, kept["slopes"] = _dots_and_slopes(backend, p, _columns(weight))
            return [_like(weight, dots)]
        return [_like(weight, contract(backend, p, _columns(weight), None, DOTS, kept)[4])]

    def backward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        grad: Tensor,
        weight: Tensor,
        kept: Kept = None,
    ) -> Gradients:
        if _has_own_slopes(backend, p, weight, wanted):
            if not kept or (slopes := kept.pop("slopes", None)) is None:
                slopes = _dots_and_slopes(backend, p, _columns(weight))[1]
            return [slopes.mul_(_columns(grad)).sum_to_size(p.x.shape), None, None, None]
        columns = _columns(weight), _columns(grad.contiguous())
        grads = contract(backend, p, *columns, [*wanted, False], kept)
        return [*grads[:3], _like(weight, grads[3])]

    def further_shapes(self, rows: Shape, count: int, weight: Shape) -> Sequence[Any]:
        k = self._rank(weight[1:])
        return (2 * count, *k), k


def _has_own_slopes(backend: Backend, p: Projection, weight: Tensor, wanted: Wanted) -> bool:
    """With one output and no gradient but x's, one pass gives each result and its derivative."""
    if not wanted[0] or any(wanted[1:]) or not isinstance(backend, CpuBackend):
        return False
    rows = math.prod(p.groups) * p.x.shape[-2]
    fits = rows * p.x.shape[-1] <= max(p.x.numel(), _MOST_SLOPES)
    return fits and rows >= _LEAST_ROWS_FOR_SLOPES and _columns(weight).shape[-1] == 1


def _dots_and_slopes(backend: Backend, p: Projection, weight: Tensor) -> tuple[Any, Any]:
    x = p.x.expand(*p.groups, -1, -1).contiguous()
    ones, wanted = x.new_ones(*x.shape[:-1], 1), (True, False, False, False, True)
    slopes, *_, dots = backend.contract(p._replace(x=x), weight.contiguous(), ones, wanted)
    return dots, slopes


class _FeatureSum(_Sum):
    """Φ.T @ values."""

    further = (
        Argument(
            "values",
            f"one entry for each row of x, {_OR_COLUMNS}",
            is_per_row=True,
            schema_name="row_weight",
        ),
    )

    def forward(
        self, backend: Backend, p: Projection, wanted: Wanted, values: Tensor, kept: Kept = None
    ) -> Results:
        return [_like(values, contract(backend, p, None, _columns(values), SUMS, kept)[3])]

    def backward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        grad: Tensor,
        values: Tensor,
        kept: Kept = None,
    ) -> Gradients:
        columns = _columns(grad.contiguous()), _columns(values)
        grads = contract(backend, p, *columns, [*wanted[:3], False, wanted[3]], kept)
        return [*grads[:3], _like(values, grads[4])]

    def further_shapes(self, rows: Shape, count: int, values: Shape) -> Sequence[Any]:
        k = self._rank(values[len(rows) :])
        return (*rows, *k), (2 * count, *k)


FEATURE_DOT, FEATURE_SUM = _FeatureDot("feature_dot"), _FeatureSum("feature_sum")
