"""Everything about an eager call's tensors that its checks depend on, read once.

Checking and preparing arguments takes several times as long as a kernel does for a few rows. So
the outcome is remembered for each signature. It holds no value and no address: every call looks at
the storage and chooses the back end anew.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import lacks_storage

from . import modes

# For a tensor: its shape, type and device, whether it is contiguous, and whether its gradient is
# wanted. For a number: `float`. For None: None.
Signature = tuple[Any, ...]
# How many signatures' outcomes are kept.
MOST_REMEMBERED = 1024


def signature(values: Sequence[Any]) -> Signature | None:
    """None if a kernel cannot be given the tensors' addresses here, or for any other object."""
    if not modes.is_plain_eager():
        return None
    found: list[Any] = []
    recording = torch.is_grad_enabled()
    try:
        for t in values:
            if (kind := type(t)) is Tensor or kind is torch.nn.Parameter:
                # Meta tensors and autograd's lazy zeros have no address.
                if t.is_neg() or not t.data_ptr():
                    return None
                contiguous = t.is_contiguous()
                # The usual tensor is the whole of its storage, which is quick to see.
                is_whole = contiguous and t.untyped_storage().nbytes() == t.nbytes
                if (not is_whole or t.storage_offset()) and lacks_storage(t):
                    return None
                wanted = recording and t.requires_grad
                found.append((t.shape, t.dtype, t.device, contiguous, wanted))
            elif t is None:
                found.append(None)
            elif kind is float or kind is int:
                found.append(float)
            else:
                return None
    except RuntimeError:  # sparse, or it has outlived the torch.func transform that wrapped it
        return None
    return tuple(found)
