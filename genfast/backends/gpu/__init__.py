"""The GPU back ends. They share everything but four kernels: features, sweep, gather, signs."""

from .cuda import CudaBackend
from .triton import TritonBackend

__all__ = ["CudaBackend", "TritonBackend"]
