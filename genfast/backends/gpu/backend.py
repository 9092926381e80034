"""The back-end protocol in terms of the GPU kernels. Nothing here waits for the device."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor

from genfast.backends import blocks
from genfast.backends.loss import Loss
from genfast.backends.protocol import (
    Backend,
    ConvertsHalves,
    Gradients,
    Planes,
    Projection,
    Wanted,
    rank_of,
    stacked,
)
from genfast.backends.reference import ReferenceBackend
from genfast.backends.trials import Groups

from . import contraction, enclosing
from .kernels import MOST_RANK, Kernels, Kind, has_few_rows
from .probes import warn_once
from .sweeps import SCRATCH_BYTES, Sweeper, on_device, packing_room

# A grid cannot be empty, and without rows there is nothing to fuse.
_WITHOUT_ROWS = ReferenceBackend()
# The features, or their gradient, may be a block that contract_in_blocks holds as scratch.
_FOR_A_BLOCK = SCRATCH_BYTES // 2


class Variant(NamedTuple):
    """What decides which code a family of kernels runs, besides the operands' types."""

    dims: int  # a width that runs the same code
    packs_freq: bool = False
    tf32: bool = False
    half: torch.dtype | None = None  # only if its kernels round to that
    groups: Groups = ""


class GpuBackend(ConvertsHalves, Backend):
    kernels: Kernels
    most_dims: Mapping[str, float]  # for each kind of frequencies that it has kernels for
    _hint = ""

    def __init__(self, half: torch.dtype | None = None) -> None:
        self.half = half

    @abstractmethod
    def _missing(self, device: torch.device) -> str | None:
        """What it lacks to run on this device at all, and what to do about that."""

    @abstractmethod
    def _variant(self, p: Projection, room: int | None) -> Variant:
        """A packed freq may take `room` bytes. Without it, `p` is the arguments of `signs`."""

    def variant(self, family: str, p: Projection) -> Variant:
        if family == "signs":
            return self._variant(p, None)
        variant = self._variant(p, packing_room(_FOR_A_BLOCK if family == "features" else 0))
        if not p.groups:
            return variant
        return variant._replace(groups="small" if has_few_rows(p) else "large")

    def for_trial(self, packs_freq: bool = True) -> Self:
        """A copy whose programs loop over several tiles of a small input, as of a large one."""
        backend, kernels = copy.copy(self), copy.copy(self.kernels)
        backend.kernels, kernels.most_processors, kernels.may_pack_freq = kernels, 1, packs_freq
        return backend

    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        if problem := self._missing(device):
            return problem
        if dtype == torch.float64:
            return "it has no float64 kernels"
        most = self.most_dims.get(kind)
        limit = f"takes d up to {most} with" if most else "has no kernels for"
        return None if dims <= (most or 0) else f"it {limit} {kind!r} frequencies{self._hint}"

    def warn_if_missing(
        self, name: str, device: torch.device, dtype: torch.dtype, dims: int, kind: str
    ) -> None:
        """Says once what it lacks, if that alone keeps it from running on such tensors."""
        has_kernels = dtype != torch.float64 and dims <= self.most_dims.get(kind, 0)
        if has_kernels and (problem := self._missing(device)):
            warn_once(f"genfast cannot use its {name} back end, and may be slower: {problem}")

    def features(
        self, p: Projection, offsets: Tensor | None, norm: float, dtype: torch.dtype | None = None
    ) -> Tensor:
        if _is_empty(p):
            width = p.frequencies * (2 if offsets is None else 1)
            return p.x.new_empty(*p.groups, p.x.shape[-2], width, dtype=dtype)
        with on_device(p.x.device):
            sweeper = Sweeper(self.kernels, p, offsets, reserved=_FOR_A_BLOCK)
            return contraction.features(sweeper, norm, dtype)

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        if _is_empty(p):
            return _WITHOUT_ROWS.features_backward(p, offsets, norm, grad, wanted)
        with on_device(p.x.device):
            sweeper = Sweeper(self.kernels, p, offsets, reserved=_FOR_A_BLOCK)
            return contraction.features_backward(sweeper, norm, grad, wanted)

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        if _is_empty(p):
            return _WITHOUT_ROWS.contract(p, weight, row_weight, wanted)
        rank = rank_of(weight, row_weight)
        if self.prefers_blocks(p, rank, wanted):
            return blocks.contract(self, p, weight, row_weight, wanted)
        with on_device(p.x.device):
            return contraction.contract(Sweeper(self.kernels, p), weight, row_weight, wanted, rank)

    def prefers_blocks(self, p: Projection, rank: int, wanted: Wanted) -> bool:
        return rank > MOST_RANK

    def matching_loss(
        self, p: Projection, target: Tensor, unbiased: bool, wanted: Wanted
    ) -> tuple[Tensor, Gradients]:
        if _is_empty(p):
            return _WITHOUT_ROWS.matching_loss(p, target, unbiased, wanted)
        with on_device(p.x.device):
            return contraction.matching_loss(Sweeper(self.kernels, p), target, unbiased, wanted)

    def harmonic_means(
        self, p: Projection, harmonics: int, weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        if _is_empty(p):
            return _WITHOUT_ROWS.harmonic_means(p, harmonics, weight, wanted)
        with on_device(p.x.device):
            return contraction.harmonic_means(Sweeper(self.kernels, p), harmonics, weight, wanted)

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        if not len(p.x):
            return p.x.new_empty(0)
        with on_device(p.x.device):
            s = Sweeper(self.kernels, p, center=center)
            sums, _ = s.sweep(Kind.ROWS, False, weights=center, keeps_sums=True)
            self.kernels.gather(sums, s.rows, None, 1.0)
        assert sums.first is not None
        dots = sums.first[: s.rows, 0]
        return (1 + s.operands.statistics[3].sum()).sub(dots, alpha=2 * s.norm).float()

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        if not len(p.x):
            return _WITHOUT_ROWS.enclosing_loss(p, loss, wanted)
        with on_device(p.x.device):
            return enclosing.enclosing_loss(self.kernels, p, loss, wanted)

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        with on_device(out.device):
            self.kernels.signs(*stacked(x, planes, out))


def _is_empty(p: Projection) -> bool:
    return not (p.x.numel() and p.freq.numel())
