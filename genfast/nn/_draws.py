"""Random numbers for a layer that draws anew at each call.

With a seed, a draw depends only on the seed and on the number of earlier draws. That count stays on
the host, so that nothing waits for a device.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from genfast.ops import modes

_NO_SEED = -1
_MOST_TICKETS = 4096
_CANNOT_REPEAT = "activation checkpointing cannot repeat the draws of a layer with a seed"


class NormalDraws:
    """Standard normal matrices in float32. Without a seed they come from the global generator."""

    def __init__(self, seed: int | None, count: int = 0) -> None:
        self.seed = None if seed is None else int(seed)
        # torch.compile would make a program for each value of an int, and torch.func would refuse
        # to change a tensor.
        self._count = np.array([count], np.int64)
        # None if two calls that both await their backward pass have drawn the same ticket.
        self._tickets: dict[int, int | None] = {}
        self._awaited: set[int] = set()

    def state(self) -> tuple[int, int]:
        return _NO_SEED if self.seed is None else self.seed, int(self._count[0])

    @classmethod
    def from_state(cls, seed: int, count: int) -> Self:
        return cls(None if seed == _NO_SEED else seed, count)

    def draw(self, rows: int, columns: int, device: torch.device) -> Tensor:
        if self.seed is None or device.type == "meta":
            return torch.randn(rows, columns, dtype=torch.float32, device=device)
        if not torch.compiler.is_compiling():
            return _normal(self.seed, self._next_number(), rows, columns, device)
        if torch.compiler.is_exporting():
            raise RuntimeError("an exported program would repeat one draw; export without a seed")
        # Not in place, or a checkpoint that is compiled would draw again with the new count.
        number, self._count = self._count, self._count + 1
        return _normal_op(self.seed, torch.from_numpy(number), rows, columns, device)

    def _next_number(self) -> int:
        """Activation checkpointing repeats a call, and restores only the global generator for it.
        A ticket from that generator therefore tells which call is being repeated."""
        number = int(self._count[0])
        if modes.in_backward():
            if (ticket := _ticket()) not in self._tickets:
                raise RuntimeError(f"{_CANNOT_REPEAT} without preserve_rng_state=True")
            self._awaited.discard(ticket)
            if (repeated := self._tickets[ticket]) is None:
                raise RuntimeError(f"{_CANNOT_REPEAT} if torch is seeded anew between calls")
            return repeated
        if modes.may_be_recomputed():
            ticket = _ticket()
            self._tickets[ticket] = None if ticket in self._awaited else number
            self._awaited.add(ticket)
            if len(self._tickets) > _MOST_TICKETS:
                del self._tickets[oldest := next(iter(self._tickets))]
                self._awaited.discard(oldest)
        self._count += 1
        return number


def _ticket() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def _normal(seed: int, number: int, rows: int, columns: int, device: torch.device) -> Tensor:
    mixed = np.random.SeedSequence(seed, spawn_key=(number,)).generate_state(1, np.uint64)
    rng = torch.Generator(device).manual_seed(int(mixed[0]))
    return torch.randn(rows, columns, generator=rng, dtype=torch.float32, device=device)


@torch.library.custom_op("genfast::seeded_normal", mutates_args=(), tags=torch.Tag.cudagraph_unsafe)
def _normal_op(seed: int, number: Tensor, rows: int, columns: int, device: torch.device) -> Tensor:
    if modes.in_backward():
        raise RuntimeError(f"{_CANNOT_REPEAT} that is compiled; leave it out of the checkpoint")
    return _normal(seed, int(number), rows, columns, device)


@_normal_op.register_fake
def _(seed: int, number: Tensor, rows: int, columns: int, device: torch.device) -> Tensor:
    return torch.empty(rows, columns, dtype=torch.float32, device=device)
