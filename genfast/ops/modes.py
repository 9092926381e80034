"""What torch is doing around a call, which decides how the call may reach its kernel."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad

# As torch does for its own layers: our checks of shapes do not change what is traced.
warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"genfast\.")

_PLAIN = Tensor, torch.nn.Parameter


def needs_standard_operators() -> bool:
    """Whether the call is being recorded for a runtime that has no genfast: ONNX or TorchScript."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
    return torch._C._is_tracing()


def needs_formula() -> bool:
    """Whether torch would pass over a hand-written derivative here, or refuse it."""
    if in_forward_mode():
        return True
    return in_func_transform() and (torch.compiler.is_compiling() or _in_functionalize())


def may_skip_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the tensors' memory holds their values, and nothing is watching the dispatcher."""
    if torch.compiler.is_compiling() or in_forward_mode() or in_func_transform():
        return False
    if torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled():
        return False
    try:
        for t in tensors:
            # Meta tensors and autograd's lazy zeros have no address.
            if t is not None and (type(t) not in _PLAIN or t.is_neg() or not t.data_ptr()):
                return False
    except RuntimeError:  # a tensor that has outlived the torch.func transform that wrapped it
        return False
    return True


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def in_func_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def _in_functionalize() -> bool:
    return any(level.key() == TransformType.Functionalize for level in get_interpreter_stack())
