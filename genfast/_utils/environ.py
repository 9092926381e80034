"""Environment variables that are read at every call."""

import ctypes
import os

import torch

# os.environ.get raises and catches two exceptions for a variable that is not set, which costs a
# small call a tenth of its time. Python passes every change on to C, and PyDLL keeps the GIL.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p


def get(name: str) -> str | None:
    if torch.compiler.is_dynamo_compiling():
        return os.environ.get(name)
    value = _getenv(name.encode())
    return value and value.decode(errors="replace")
