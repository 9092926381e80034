"""Everything about an eager call's arguments that its checks depend on, read once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from genfast._utils.tensors import lacks_storage
from genfast.backends.cpu import CPU

from . import modes

# For a tensor: its shape, type and device, whether it is contiguous, and whether its gradient is
# wanted. For a number: `float`. For None: None. It holds no value and no address.
Signature = tuple[Any, ...]


def signature(values: Sequence[Any]) -> Signature | None:
    """None if a kernel cannot be given the tensors' addresses here, or for any other object."""
    if not modes.is_plain_eager():
        return None
    found: list[Any] = []
    recording = torch.is_grad_enabled()
    try:
        for t in values:
            if (kind := type(t)) is Tensor or kind is Parameter:
                # Meta tensors and autograd's lazy zeros have no address.
                if t.is_neg() or not t.data_ptr():
                    return None
                contiguous = t.is_contiguous()
                # The usual tensor is the whole of its storage, which is quick to see.
                is_whole = contiguous and t.untyped_storage().nbytes() == t.nbytes
                if (not is_whole or t.storage_offset()) and lacks_storage(t):
                    return None
                wanted = recording and t.requires_grad
                # Making a device, and comparing it, takes longer than asking.
                device = CPU if t.is_cpu else t.device
                found.append((t.shape, t.dtype, device, contiguous, wanted))
            elif t is None:
                found.append(None)
            elif kind is float or kind is int:
                found.append(float)
            else:
                return None
    except RuntimeError:  # sparse, or it has outlived the torch.func transform that wrapped it
        return None
    return tuple(found)
