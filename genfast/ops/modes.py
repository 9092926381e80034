"""What torch is doing around a call, which decides how the call may reach its kernel.

torch has no public way to ask most of this, so its private names for it are gathered here.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import _C
from torch._C._functorch import TransformType, get_interpreter_stack, is_legacy_batchedtensor
from torch.autograd import forward_ad
from torch.autograd.graph import Node
from torch.overrides import has_torch_function

# False for the wrappers of vmap and torch.func.
has_storage = _C._has_storage
is_view = torch.Tensor._is_view
in_autocast = _C._is_any_autocast_enabled


def needs_standard_operators() -> bool:
    """Whether the call is being recorded for a runtime that has no genfast: ONNX or TorchScript."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
    return torch.jit.is_tracing()


def needs_formula() -> bool:
    """Whether torch would pass over a hand-written derivative here, or refuse it."""
    if in_forward_mode():
        return True
    return in_func_transform() and (
        torch.compiler.is_compiling() or _is_active(TransformType.Functionalize)
    )


def are_grads_batched(*grads: torch.Tensor | None) -> bool:
    """By `is_grads_batched`, under which an autograd Function silently drops out of the graph."""
    return any(grad is not None and is_legacy_batchedtensor(grad) for grad in grads)


def awaited(ctx: Any, inputs: Sequence[torch.Tensor | None]) -> list[bool]:
    """For a Function's first tensors, whether the running backward pass uses their gradients.
    `needs_input_grad` does not know which ones torch.autograd.grad was asked for."""
    nodes = (node for node, _ in ctx.next_functions)
    return [t is not None and _will_run(next(nodes)) for t in inputs]


def _will_run(node: Node | None) -> bool:
    try:
        return node is not None and _C._will_engine_execute_node(node)
    except RuntimeError:  # It is a leaf that was asked for.
        return True


def is_plain_eager() -> bool:
    """Whether nothing is tracing, transforming or watching torch's operators."""
    return not (
        torch.compiler.is_compiling()
        or forward_ad._current_level >= 0
        or _C._are_functorch_transforms_active()
        or _C._len_torch_dispatch_stack()
        or has_torch_function((None,))  # true under any mode of that kind
        or (_C._is_tracing() and _quieten_tracer())
    )


def _quieten_tracer() -> bool:
    """As torch does for its own layers: our checks of shapes do not change what is traced."""
    warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"genfast\.")
    return True


def has_saved_tensor_hooks() -> bool:
    return _C._autograd._top_saved_tensors_default_hooks(True) is not None


def may_be_recomputed() -> bool:
    """Activation checkpointing runs a call under such hooks, or within a Function's `forward`."""
    in_function = not (_C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return in_function or has_saved_tensor_hooks()


def in_backward() -> bool:
    return _C._current_graph_task_id() != -1


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def in_func_transform() -> bool:
    return _C._are_functorch_transforms_active()


def in_vmap() -> bool:
    return in_func_transform() and _is_active(TransformType.Vmap)


def _is_active(transform: TransformType) -> bool:
    return any(level.key() == transform for level in get_interpreter_stack())
