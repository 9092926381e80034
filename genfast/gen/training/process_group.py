"""The processes that share a fit, over torch.distributed's default group."""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """By default, one process on its own, which exchanges nothing."""

    rank: int = 0
    size: int = 1
    device: torch.device | None = None  # of the tensors that the group exchanges

    @classmethod
    def default(cls, device: torch.device) -> Self:
        if not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError("split needs torch.distributed.init_process_group() to come first")
        # A group that was given no back end has only NCCL, if the machine has a GPU.
        backends = dict(pair.split(":") for pair in dist.get_backend_config().split(","))
        if "nccl" in backends.values() and device.type not in backends:
            raise ValueError(
                f"NCCL needs a GPU, but the fit's device is {device}; set `device`, or call "
                'init_process_group("gloo")'
            )
        return cls(dist.get_rank(), dist.get_world_size(), device)

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def part_of(self, count: int) -> slice:
        """This rank's, which may be none."""
        return slice(*(count * (self.rank + k) // self.size for k in (0, 1)))

    def summed(self, part: Tensor) -> Tensor:
        """The total of the ranks' parts. Each part gets the total's gradient."""
        return _total(part) + (part - part.detach()) if self.size > 1 else part

    def shared(self, whole: Tensor) -> Tensor:
        """A tensor that all ranks have, for each to use in its part. Their gradients add up."""
        (view := whole.view_as(whole)).register_hook(_total)
        return view

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        """A rank's rows may reach only some of the parameters. Those that none reach keep None."""
        if self.size == 1 or not (tensors := list(parameters)):
            return
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in tensors]
        uses = [p.new_full((1,), p.grad is not None) for p in tensors]
        flat = self.summed(torch.cat([part.flatten() for part in (*parts, *uses)]))
        *totals, users = flat.split([*(part.numel() for part in parts), len(uses)])
        for p, part, total, count in zip(tensors, parts, totals, users, strict=True):
            if p.grad is not None or count:
                p.grad = part.copy_(total.view(part.shape))

    def from_leader(self, value: Tensor) -> Tensor:
        if self.size == 1:
            return value
        sent = value.to(self.device, memory_format=torch.contiguous_format, copy=True)
        dist.broadcast(sent, 0)
        return sent.to(value.device)

    def computed_by_leader(self, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """The tensors arrive on the CPU."""
        from safetensors.torch import load, save

        with self.failing_together():
            found = compute() if self.is_leader else {}
            found = {key: tensor.cpu().contiguous() for key, tensor in found.items()}
        if self.size == 1:
            return found
        sent = torch.frombuffer(bytearray(save(found)), dtype=torch.uint8)
        length = int(self.from_leader(torch.tensor(len(sent), device="cpu")))
        sent = sent if self.is_leader else sent.new_empty(length)
        return load(self.from_leader(sent).numpy().tobytes())

    def draw_seed(self) -> int:
        return int(self.from_leader(torch.randint(2**31, (), device="cpu")))

    @torch.no_grad()
    def follow_leader(self, network: torch.nn.Module) -> None:
        """Ranks that repeat the same work may still round it differently."""
        tensors = [*network.parameters(), *network.buffers()] if self.size > 1 else []
        self.require_same("network", [t.shape for t in tensors])
        for tensor in tensors:
            tensor.copy_(self.from_leader(tensor))

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """If the block fails on one rank, the others fail too, and do not wait for it in vain."""
        try:
            yield
        except Exception:
            self._count(True)
            raise
        if self._count(False):
            raise RuntimeError("another rank cannot start the fit; see its error")

    def _count(self, is_so: bool) -> int:
        return int(_total(torch.tensor([int(is_so)], device=self.device)) if self.size > 1 else 0)

    def require_same(self, name: str, value: object) -> None:
        if self.size > 1:
            mine = zlib.crc32(repr(value).encode())
            ends = torch.tensor([mine, -mine], device=self.device)
            dist.all_reduce(ends, dist.ReduceOp.MAX)
            if ends.sum():
                raise ValueError(f"every rank must have the same {name}")


def _total(part: Tensor) -> Tensor:
    total = part.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total
