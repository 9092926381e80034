"""Environment variables that are read at every call."""

import importlib
import os

import torch

# os.environ.get raises and catches two exceptions for a variable that is not set, which costs a
# small call a tenth of its time.
try:
    getenv = importlib.import_module("genfast._C").getenv
except ImportError:
    getenv = os.environ.get


def get(name: str) -> str | None:
    """Unlike `getenv`, torch.compile can follow it."""
    return os.environ.get(name) if torch.compiler.is_dynamo_compiling() else getenv(name)
