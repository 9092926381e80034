"""The device that a user names, and what makes work on a GPU give the same bits each time."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

# cuDNN's settings belong to the process, so the last fit to end puts them back.
_lock = threading.Lock()
_fits = 0
_settings = False, False


def resolved(device: torch.device | str) -> torch.device:
    """With its index, as its tensors give it: "cuda" alone means whichever GPU is current."""
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise ValueError(f"the device {str(device)!r} cannot be used: {reason}") from None
    return probe.device


def rows_at(table: Tensor, places: Tensor) -> Tensor:
    """table[places], for a matrix, whose gradient is added up in a fixed order.

    Indexing adds atomically on a CPU, and an embedding does so on a GPU.
    """
    # TorchScript could not save a Function.
    if table.requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing():
        return _RowsAt.apply(table, places)
    return embedding(places, table)


class _RowsAt(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(table: Tensor, places: Tensor) -> Tensor:
        return embedding(places, table)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.size = len(inputs[0])
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        places, order = ctx.saved_tensors[0].flatten().sort(stable=True)
        starts = torch.searchsorted(places, torch.arange(ctx.size, device=places.device))
        return embedding_bag(order, grad.reshape(-1, grad.shape[-1]), starts, mode="sum"), None


@contextlib.contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """Keeps cuDNN from algorithms that add atomically. torch has no such choice for one call."""
    global _fits, _settings
    cudnn = torch.backends.cudnn
    with _lock:
        if not _fits:
            _settings = cudnn.deterministic, cudnn.benchmark
            cudnn.deterministic, cudnn.benchmark = True, False
        _fits += 1
    try:
        yield
    finally:
        with _lock:
            _fits -= 1
            if not _fits:
                cudnn.deterministic, cudnn.benchmark = _settings
