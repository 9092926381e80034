"""The automatic choice on a GPU: the first back end whose kernels have passed their trial.

The choice is made as a call runs, on real tensors. So tracing starts no trial, and a compiled or
exported program chooses on the device where it runs. A verdict depends on no earlier call, and
covers the gradients too, so a backward pass gets the back end of its forward pass.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ClassVar

import torch
from torch import Tensor

from genfast._utils.matmul import allows_tf32
from genfast.backends.loss import Loss
from genfast.backends.protocol import (
    Backend,
    ConvertsHalves,
    Gradients,
    Planes,
    Projection,
    Wanted,
    rank_of,
)
from genfast.backends.reference import ReferenceBackend
from genfast.backends.trials import Family, Trial, largest_error
from genfast.frequencies import kind_of

from .backend import GpuBackend
from .kernels import MOST_RANK
from .probes import warn_once
from .sweeps import on_device

# Up to this d, the CUDA kernels need fewer instructions than tiles padded to 16 coordinates do.
# Calculated; `make gpu-check` measures it.
CUDA_UP_TO_DIMS = 4


def preferred(dims: int) -> tuple[str, str]:
    return ("cuda", "triton") if dims <= CUDA_UP_TO_DIMS else ("triton", "cuda")


class AutomaticBackend(ConvertsHalves, Backend):
    # Twins for mixed precision share these, so that the same code has one trial and one warning.
    _verdicts: ClassVar[dict[tuple[Any, ...], bool]] = {}
    _failed: ClassVar[set[tuple[str, torch.device]]] = set()
    _lock = threading.RLock()

    def __init__(
        self,
        candidates: dict[str, GpuBackend],
        reference: ReferenceBackend,
        half: torch.dtype | None = None,
    ) -> None:
        self._candidates, self._reference, self.half = candidates, reference, half

    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        return None

    def describe(self) -> str:
        return "automatic"

    def has_failed(self, name: str, device: torch.device) -> bool:
        """Whether any trial of that back end has so far."""
        return (name, device) in self._failed

    def features(
        self, p: Projection, offsets: Tensor | None, norm: float, dtype: torch.dtype | None = None
    ) -> Tensor:
        backend = self._chosen("features", p, dtype or p.x.dtype)
        if isinstance(backend, GpuBackend):
            return backend.features(p, offsets, norm, dtype)
        return backend.features(p, offsets, norm).to(dtype or p.x.dtype)

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        backend = self._chosen("features", p, grad.dtype)
        return backend.features_backward(p, offsets, norm, grad, wanted)

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rank = rank_of(weight, row_weight)
        family: Family = "sums" if rank == 1 else "several sums"
        backend = self._chosen("features" if rank > MOST_RANK else family, p, p.x.dtype)
        return backend.contract(p, weight, row_weight, wanted)

    def prefers_blocks(self, p: Projection, rank: int, wanted: Wanted) -> bool:
        return rank > MOST_RANK

    def matching_loss(
        self, p: Projection, target: Tensor, unbiased: bool, wanted: Wanted
    ) -> tuple[Tensor, Gradients]:
        return self._chosen("matching", p, p.x.dtype).matching_loss(p, target, unbiased, wanted)

    def harmonic_means(
        self, p: Projection, harmonics: int, weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        return self._chosen("harmonics", p, p.x.dtype).harmonic_means(p, harmonics, weight, wanted)

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        return self._chosen("sums", p, p.x.dtype).ball_distance_sq(p, center)

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        return self._chosen("losses", p, p.x.dtype).enclosing_loss(p, loss, wanted)

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        # The choice looks only at shapes, for which the normals can stand for frequencies.
        backend = self._chosen("signs", Projection(x, planes.normals, planes.offsets), x.dtype)
        backend.signs(x.to(planes.normals.dtype) if backend is self._reference else x, planes, out)

    def _chosen(self, family: Family, p: Projection, dtype: torch.dtype) -> Backend:
        device, dims = p.x.device, p.x.shape[-1]
        kind = "dense" if family == "signs" else kind_of(p.freq.ndim).kind
        for name in preferred(dims):
            backend = self._candidates[name]
            if backend.refusal(device, p.freq.dtype, dims, kind):
                continue
            key = name, device, family, kind, dtype, backend.variant(family, p)
            passed = self._verdicts.get(key)
            if passed or (passed is None and self._passes(*key)):
                return backend
        return self._reference

    def _passes(self, *key: Any) -> bool:
        name, device, family, kind, dtype, variant = key
        if _is_capturing(device):
            # A trial waits for the device, which a capture forbids.
            warn_once(
                "genfast cannot check a GPU kernel within the capture of a CUDA graph, so this "
                "graph may hold slower code. Run the step once before you capture it"
            )
            return False
        with self._lock:
            if key in self._verdicts:
                return self._verdicts[key]
            trial = Trial(
                family, variant.dims, kind, dtype, variant.tf32, variant.half, variant.groups
            )
            before = allows_tf32(device)
            fault = fault_of(self._candidates[name].for_trial(variant.packs_freq), device, trial)
            if allows_tf32(device) != before:
                return False  # Another thread changed the setting, so other code may have run.
            self._verdicts[key] = fault is None
            is_news = fault is not None and not self.has_failed(name, device)
            if is_news:
                self._failed.add((name, device))
        if is_news:
            warn_once(
                f"on {device}, genfast's {name} kernels for {trial} {fault}. The next back end "
                "runs in their place, and in that of any others that fail, so results are right "
                "but may be slower. `genfast doctor` shows more"
            )
        return fault is None


def _is_capturing(device: torch.device) -> bool:
    with on_device(device):
        return torch.cuda.is_current_stream_capturing()


def _in_a_thread(work: Callable[[], float]) -> float:
    """It has none of the caller's modes, transforms, hooks or stream. A pool would refuse the work
    once the main thread has ended."""
    outcome: Future[float] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run).start()
    return outcome.result()


def fault_of(backend: Backend, device: torch.device, trial: Trial) -> str | None:
    try:
        error = _in_a_thread(lambda: largest_error(backend, device, trial))
    except (torch.OutOfMemoryError, MemoryError):
        raise  # That says nothing of the kernels.
    except Exception as problem:  # It can be anything from the compiler, the linker or the driver.
        return f"could not be built or run ({repr(problem)[:300]})"
    if error < trial.tolerance:
        return None
    return f"differ from the reference, with a relative error of {error:.1e}"
