"""The processes that share a fit, over torch.distributed's default group.

Each has the whole data, the whole model and the same random numbers, so a checkpoint does not
depend on their number. They divide the phases: by rows of the batch, or by frequencies.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import torch
import torch.distributed as dist
from torch import Tensor

from genfast._checks import require_choice

Split = Literal["batch", "frequencies"]


@dataclass(frozen=True)
class Team:
    """By default, one process on its own, which exchanges nothing."""

    split: Split | None = None
    rank: int = 0
    size: int = 1
    device: torch.device | None = None  # of the tensors that the group exchanges

    @classmethod
    def of(cls, split: Split | None, device: torch.device) -> Self:
        require_choice("split", split, (None, *get_args(Split)))
        if split and not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError("split needs torch.distributed.init_process_group() to come first")
        if split and dist.get_backend() == "nccl" and device.type != "cuda":
            raise ValueError(f"NCCL needs a GPU, but the fit's device is {device}; set `device`")
        if split and dist.get_world_size() > 1:
            return cls(split, dist.get_rank(), dist.get_world_size(), device)
        return cls()

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def rows(self, count: int) -> slice:
        """This rank's, which may be none."""
        return self._piece(count, 1) if self.split == "batch" else slice(0, count)

    def columns(self, count: int, grain: int) -> slice:
        """This rank's frequencies, cut at multiples of `grain`."""
        if self.split != "frequencies":
            return slice(0, count)
        if count <= grain * (self.size - 1):
            raise ValueError(
                f"{self.size} ranks need num_frequencies above {grain * (self.size - 1)}, not "
                f"{count}; raise it, or split the batch"
            )
        return self._piece(count, grain)

    def _piece(self, count: int, grain: int) -> slice:
        grains = -(-count // grain)
        return slice(*(min(count, grains * (self.rank + k) // self.size * grain) for k in (0, 1)))

    def summed(self, part: Tensor) -> Tensor:
        """The total of the ranks' parts. Each part gets the total's gradient."""
        return _Summed.apply(part) if self.split else part

    def shared(self, whole: Tensor) -> Tensor:
        """A tensor that all ranks have, for each to use in its part. Their gradients add up."""
        return _Shared.apply(whole) if self.split else whole

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        """A rank's rows may reach only some of the parameters. Those that none reach keep None."""
        tensors = list(parameters) if self.split else []
        if not tensors:
            return
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in tensors]
        uses = [p.new_full((1,), p.grad is not None) for p in tensors]
        flat = self.summed(torch.cat([part.flatten() for part in (*parts, *uses)]))
        *totals, users = flat.split([*(part.numel() for part in parts), len(uses)])
        for p, part, total, count in zip(tensors, parts, totals, users, strict=True):
            if p.grad is not None or count:
                p.grad = part.copy_(total.view(part.shape))

    def from_leader(self, value: Tensor) -> Tensor:
        if not self.split:
            return value
        sent = value.to(self.device, memory_format=torch.contiguous_format, copy=True)
        dist.broadcast(sent, 0)
        return sent.to(value.device)

    @torch.no_grad()
    def follow_leader(self, network: torch.nn.Module) -> None:
        """Ranks that repeat the same work may still round it differently."""
        tensors = [*network.parameters(), *network.buffers()] if self.split else []
        self.require_same("network", [t.shape for t in tensors])
        for tensor in tensors:
            tensor.copy_(self.from_leader(tensor))

    def require_same(self, name: str, value: object) -> None:
        if self.split:
            mine = zlib.crc32(repr(value).encode())
            ends = torch.tensor([mine, -mine], device=self.device)
            dist.all_reduce(ends, dist.ReduceOp.MAX)
            if ends.sum():
                raise ValueError(f"every rank must have the same {name}")


def _total(part: Tensor) -> Tensor:
    total = part.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        return _total(part)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return grads[0]


class _Shared(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Tensor) -> Tensor:
        return whole.view_as(whole)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return _total(grads[0])
