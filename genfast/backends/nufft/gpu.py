"""The automatic choice on a GPU, with cuFINUFFT once that has passed its trial."""

import functools

import torch

from genfast.backends.gpu.automatic import AutomaticBackend, fault_of
from genfast.backends.gpu.backend import GpuBackend
from genfast.backends.gpu.probes import warn_once
from genfast.backends.protocol import Projection
from genfast.backends.reference import ReferenceBackend
from genfast.backends.trials import Trial

from .backend import WithTransforms
from .costs import Rates
from .libraries import Cufinufft
from .transforms import OneTransform

# An H100's time for a phase over that of one core. Calculated, as the rates are.
_SLOWDOWN = 1 / 500


class AutomaticWithCufinufft(WithTransforms, AutomaticBackend):
    rates = Rates(6e6, 5e5, 0.5, 0.05, 0.05, 0.03, 0.2, 0.2, upsamplings=(2,))
    library = Cufinufft()

    def __init__(
        self,
        candidates: dict[str, GpuBackend],
        reference: ReferenceBackend,
        half: torch.dtype | None = None,
    ) -> None:
        super().__init__(candidates, reference, half)
        self.direct = AutomaticBackend(candidates, reference, half)

    def slowdown(self, p: Projection) -> float:
        return _SLOWDOWN

    def obstacle(self, p: Projection) -> str | None:
        if missing := super().obstacle(p):
            return missing
        if torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic:
            return "cuFINUFFT adds in any order, and results are to repeat"
        # A CUDA graph cannot wait for the points' extents, and its warm-up must run what it will.
        if torch.cuda.current_stream(p.x.device) != torch.cuda.default_stream(p.x.device):
            return "the stream is not the default one"
        return _fault(p.x.device, p.x.shape[-1])


@functools.cache
def _fault(device: torch.device, dims: int) -> str | None:
    backend, trial = OneTransform(AutomaticWithCufinufft.library), Trial("transforms", dims)
    if (fault := fault_of(backend, device, trial)) is None:
        return None
    fault = f"on {device}, cuFINUFFT's {trial} {fault}"
    warn_once(f"{fault}. genfast's own kernels run instead, so results are right but may be slower")
    return fault
