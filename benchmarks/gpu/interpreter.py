"""Triton's interpreter, rid of bookkeeping that takes most of its time and changes no result."""

import dataclasses
import importlib
import os
from collections.abc import Callable
from typing import Any
from unittest import mock


def load_kernels() -> None:
    # Triton decides on import whether it compiles or interprets.
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        importlib.import_module("genfast.backends.gpu.triton_kernels")
    from triton.language import block_type
    from triton.runtime import interpreter

    # It ignores the results of its overflow checks.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    _patch_the_language_once(interpreter.InterpretedFunction)
    # It builds the same few types again for every operator.
    block_type.with_element_ty = _remembered(block_type.with_element_ty)
    block_type.to_ir = _remembered(block_type.to_ir)
    interpreter._get_np_dtype = _remembered(interpreter._get_np_dtype)


def _patch_the_language_once(function_type: Any) -> None:
    """And not again on each call within a kernel."""
    call_with_patching = function_type.__call__
    called: set[Any] = set()

    def call(function: Any, *args: Any, **options: Any) -> Any:
        if function in called:
            return function.rewrite()(*args, **options)
        called.add(function)
        return call_with_patching(function, *args, **options)

    function_type.__call__ = call


def _remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A cache for a function of types. Block types have no hash, but a name says all of one."""
    results: dict[tuple[Any, ...], Any] = {}

    def call(*args: Any) -> Any:
        key = tuple(getattr(arg, "name", arg) for arg in args)
        if key not in results:
            results[key] = function(*args)
        return results[key]

    return call
