"""Finds, on the CPU, the operations whose results would differ from run to run on CUDA.

The lists follow the documentation of torch.use_deterministic_algorithms.
"""

import re
import traceback
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# These add floating-point numbers atomically. The first four are also the gradients of gather,
# index_select and repeat_interleave, embedding, and take.
ATOMIC_SUMS = re.compile(
    r"""scatter_add | index_add | embedding_dense_backward | put
    | histc | nll_loss2d_forward | max_unpool.d | _ctc_loss_backward | _embedding_bag_backward
    | (avg_pool3d | max_pool3d_with_indices | _?(adaptive|fractional)_(avg|max)_pool.d)_backward
    | (grid_sampler_.d | _?upsample_(bi|tri)?(linear|cubic).d(_aa)?)_backward
    | (reflection|replication)_pad.d_backward""",
    re.VERBOSE,
)


class Unrepeatable(TorchDispatchMode):
    """Records such operations, forward and backward.

    with Unrepeatable() as seen:
        model.fit(x)
    assert not seen.operations

    `operations` maps each name to the last line of genfast that led to it.
    """

    def __init__(self):
        super().__init__()
        self.operations = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        if name not in self.operations and _varies(name, given | kwargs):
            self.operations[name] = _caller()
        return func(*args, **kwargs)


def _varies(name, given):
    if torch.are_deterministic_algorithms_enabled():
        return False
    if ATOMIC_SUMS.fullmatch(name):
        return next(iter(given.values())).is_floating_point()
    if name in ("scatter_reduce", "index_reduce"):
        return given["reduce"] not in ("amax", "amin") and given["self"].is_floating_point()
    if name == "convolution_backward":
        return not torch.backends.cudnn.deterministic
    if name == "convolution":
        return given["transposed"] and not torch.backends.cudnn.deterministic
    if name == "bincount":
        return given.get("weights") is not None
    if name in ("median", "nanmedian"):
        return "dim" in given
    if name == "cumsum":
        # Only a single long scan is shared between blocks. Each row of a matrix has a fixed order.
        x = given["self"]
        return x.is_floating_point() and x.ndim > 0 and x.numel() == x.shape[given["dim"]]
    # The rest race only if two values go to one place.
    if name == "scatter" and "src" in given:
        return bool((given["index"].sort(given["dim"]).values.diff(dim=given["dim"]) == 0).any())
    if name == "index_copy":
        return len(given["index"].unique()) < given["index"].numel()
    if name in ("index_put", "_index_put_impl"):
        # With `accumulate`, which is the gradient of x[index], CUDA sorts the indices first.
        if given.get("accumulate") or given["values"].numel() == 1:
            return False
        return _repeats([index for index in given["indices"] if index is not None])
    return False


def _repeats(indices):
    if any(index.dtype == torch.bool for index in indices):
        return False
    places = torch.stack(torch.broadcast_tensors(*indices)).reshape(len(indices), -1)
    return places.numel() > 0 and places.unique(dim=1).shape[1] < places.shape[1]


def _caller():
    frames = [each for each in traceback.extract_stack() if "genfast" in Path(each.filename).parts]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "outside genfast"
