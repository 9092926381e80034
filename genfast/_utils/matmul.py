"""Matrix products that keep more digits than torch has been told that they need.

torch's setting belongs to the process, so it is only read. Where it would cost too many digits,
the product is taken in float64, which no setting affects.
"""

import itertools

import torch
from torch import Tensor

# Of the tiles that are cast to float64. Three of them are scratch memory.
_SIDE = 1024
_ON_CPU = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_ON_GPU = torch.backends.cuda.matmul


def allows_bfloat16(like: Tensor) -> bool:
    """A GPU goes no lower than TF32."""
    return like.is_cpu and _ON_CPU.fp32_precision == "bf16"


def allows_tf32(device: torch.device) -> bool:
    return (_ON_CPU if device.type == "cpu" else _ON_GPU).fp32_precision == "tf32"


def add_product(out: Tensor, a: Tensor, b: Tensor, beta: int = 1, tf32: bool = True) -> Tensor:
    """out = beta · out + a @ b, for a beta of 0 or 1, whatever autocast would do.

    It is never in bfloat16, and in TF32 only if both `tf32` and torch's setting allow that.
    """
    is_too_coarse = allows_bfloat16(out) or (not tf32 and allows_tf32(out.device))
    if not is_too_coarse or out.dtype == torch.float64:
        return out.addmm_(a, b, beta=beta)
    if not beta:
        out.zero_()
    for i, j, k in itertools.product(*map(_parts, (*out.shape, len(b)))):
        out[i, j] += a[i, k].double() @ b[k, j].double()
    return out


def _parts(size: int) -> list[slice]:
    return [slice(start, start + _SIDE) for start in range(0, size, _SIDE)]
