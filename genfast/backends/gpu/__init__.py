"""The GPU back ends. They share everything but three kernels: features, sweep and gather."""

from .cuda import CudaBackend
from .triton import TritonBackend

__all__ = ["CudaBackend", "TritonBackend"]
