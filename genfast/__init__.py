"""Fused random-feature kernels for PyTorch, and Geometric Enclosing Networks."""

from . import functional, nn
from ._version import __version__
from .backends import backend
from .gen.model import GEN, load

__all__ = ["GEN", "__version__", "backend", "functional", "load", "nn"]
