"""The operator whose result is the feature matrix itself."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.precision import HALVES
from genfast._utils.tensors import without_autocast
from genfast.backends.cpu import CpuBackend
from genfast.backends.formula import FORMULA
from genfast.backends.protocol import (
    Backend,
    ConvertsHalves,
    Gradients,
    Kept,
    Projection,
    Wanted,
    empty_gradients,
)
from genfast.frequencies import from_stored

from . import modes
from .operator import Argument, Results, Settings
from .primitive import Primitive, phase_tangents
from .shapes import Shape

# Features are cast to half precision, and their gradients made contiguous, this many at a time.
_CHUNK_ELEMENTS = 1 << 22
# Up to this many features, their passes through memory cost less than the calls of Python do.
_MOST_UNFUSED = 1 << 20


def _row_chunks(p: Projection, width: int) -> Iterator[tuple[slice, Projection]]:
    height = max(1, _CHUNK_ELEMENTS // max(1, width * math.prod(p.groups)))
    for first in range(0, max(p.x.shape[-2], 1), height):
        rows = slice(first, first + height)
        yield rows, Projection(p.x[..., rows, :].contiguous(), p.freq, p.scale)


def _tangent_of_phases(p: Projection, tangents: Results) -> Tensor:
    terms = [from_stored(f, p.x.shape[-1]).project(x) for x, f in phase_tangents(p, tangents)]
    if tangents[3] is not None:
        terms.append(tangents[3].unsqueeze(-2))
    return sum(terms[1:], terms[0])


class _FeatureMatrix(Primitive):
    further = (Argument("offsets", "one entry for each row of freq", is_optional=True, dims=1),)
    options, rowwise, takes_dtype, follows_autocast = ("ScalarType dtype",), True, True, True
    keeps = True

    def __init__(self, name: str, normalize: bool, *, takes_groups: bool = False) -> None:
        self.normalize = normalize
        super().__init__(name, normalize, takes_groups=takes_groups)

    def _norm(self, p: Projection, offsets: Tensor | None) -> float:
        return ((1 if offsets is None else 2) / p.frequencies) ** 0.5 if self.normalize else 1.0

    def forward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        offsets: Tensor | None,
        dtype: torch.dtype,
        kept: Kept = None,
    ) -> Results:
        norm = self._norm(p, offsets)
        if dtype == p.x.dtype:
            if kept is not None and isinstance(backend, CpuBackend):
                return [backend.features(p, offsets, norm, kept)]
            return [backend.features(p, offsets, norm)]
        if dtype in HALVES and isinstance(backend, ConvertsHalves):
            return [backend.features(p, offsets, norm, dtype)]
        if backend is FORMULA:
            return [backend.features(p, offsets, norm).to(dtype)]
        out = None
        for rows, chunk in _row_chunks(p, 2 * p.frequencies):
            part = backend.features(chunk, offsets, norm)
            if out is None:
                out = part.new_empty(*p.groups, p.x.shape[-2], part.shape[-1], dtype=dtype)
            out[..., rows, :] = part.to(dtype)
        return [out]

    def backward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        grad: Tensor,
        offsets: Tensor | None,
        dtype: torch.dtype,
        kept: Kept = None,
    ) -> Gradients:
        norm = self._norm(p, offsets)
        if grad.is_contiguous() and (
            grad.dtype == p.x.dtype
            or (grad.dtype in HALVES and isinstance(backend, ConvertsHalves))
        ):
            if kept and isinstance(backend, CpuBackend):
                return backend.features_backward(p, offsets, norm, grad, wanted, kept)
            return backend.features_backward(p, offsets, norm, grad, wanted)
        totals = [t if t is None else t.zero_() for t in empty_gradients((*p, offsets), wanted)]
        for rows, chunk in _row_chunks(p, grad.shape[-1]):
            part = grad[..., rows, :].to(p.x.dtype).contiguous()
            found = backend.features_backward(chunk, offsets, norm, part, wanted)
            for i, (total, each) in enumerate(zip(totals, found, strict=True)):
                if total is not None and each is not None:
                    (total if i else total[..., rows, :]).add_(each)
        return totals

    def recorded_gradients(self, grad: Tensor, tensors: Any, settings: Settings) -> Gradients:
        """torch's own operators take less time than nodes of ours, if x alone needs a gradient."""
        (*_, wanted, backend), p, offsets = settings, Projection(*tensors[:3]), tensors[3]
        is_plain = torch.is_grad_enabled() and not modes.in_func_transform()
        if not is_plain or any(wanted[1:]) or p.freq.ndim == 1 or grad.numel() > _MOST_UNFUSED:
            return super().recorded_gradients(grad, tensors, settings)
        freq, shifted = p.freq * p.scale, offsets if offsets is None else offsets + math.pi / 2
        (slopes,) = self.recorded([*p, shifted], [p.x.dtype], backend)
        if offsets is None:  # The derivative of [cos | sin] is [-sin | cos].
            slopes, freq = slopes.roll(p.frequencies, -1), torch.cat([-freq, freq], -2)
        with without_autocast(p.x.device):
            return [((grad * slopes) @ freq).sum_to_size(p.x.shape), None, None, None]

    def second_gradients(
        self, inputs: Sequence[Any], settings: Settings, tangents: Results, wanted: Sequence[bool]
    ) -> Gradients:
        """A network's last pass needs only the features' own tangent, and no graph of it."""
        is_plain = not (torch.is_grad_enabled() or modes.in_func_transform())
        if not is_plain or any(wanted[1:]) or inputs[4] is not None:
            return super().second_gradients(inputs, settings, tangents, wanted)
        p, out = Projection(*inputs[1:4]), inputs[0].new_empty(inputs[0].shape)
        for rows, chunk in _row_chunks(p, 4 * out.shape[-1]):
            of_x = tangents[0] if tangents[0] is None else tangents[0][..., rows, :]
            with without_autocast(p.x.device):
                tangent = _tangent_of_phases(chunk, [of_x, *tangents[1:]])
            cos, sin = self.recorded([*chunk, None], [p.x.dtype], settings[-1])[0].chunk(2, -1)
            on_cos, on_sin = out[..., rows, :].chunk(2, -1)
            torch.mul(cos, tangent, out=on_sin)
            torch.mul(sin, tangent.neg_(), out=on_cos)
        return [out, None, None, None, None]

    def slope(
        self, backend: str, grad: Tensor, p: Projection, further: Any, tangents: Results
    ) -> Tensor:
        tangent = _tangent_of_phases(p, tangents)
        if further is not None:
            return self.paired(backend, grad * tangent, *p, further + math.pi / 2)
        on_cos, on_sin = grad.chunk(2, -1)
        return self.paired(backend, torch.cat([on_sin * tangent, on_cos * -tangent], -1), *p, None)

    def further_shapes(self, rows: Shape, count: int, offsets: Shape | None) -> Sequence[Any]:
        return (None, (2 * count,)) if offsets is None else ((count,), (count,))


FEATURES, WAVES = (
    _FeatureMatrix("features", normalize=True),
    _FeatureMatrix("waves", normalize=False),
)
