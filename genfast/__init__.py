"""Fused random-feature kernels for PyTorch, and Geometric Enclosing Networks."""

import importlib
from typing import TYPE_CHECKING

from genfast._compat.moved import keep_pickles_loading

from . import functional, nn
from ._utils.version import __version__
from .backends import backend
from .evaluation import evaluate
from .frequencies.module import HadamardFrequencies
from .gen.model import GEN, load
from .stats.two_sample import mmd_test

__all__ = [
    "GEN",
    "HadamardFrequencies",
    "__version__",
    "backend",
    "evaluate",
    "functional",
    "load",
    "mmd_test",
    "nn",
]

# The path under which they are pickled, and which torch's safe_globals goes by.
GEN.__module__ = HadamardFrequencies.__module__ = __name__
keep_pickles_loading(HadamardFrequencies)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Loaded on first use, because scikit-learn takes a second to import.
        if name == "sklearn":
            return importlib.import_module("genfast.sklearn")
        raise AttributeError(f"module 'genfast' has no attribute {name!r}")
