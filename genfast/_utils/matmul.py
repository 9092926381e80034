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

    It is in half precision only if a and b are, and in TF32 only if both `tf32` and torch's
    setting allow that.
    """
    if a.itemsize == 2:
        return _add_half_product(out, a, b, beta)
    is_too_coarse = allows_bfloat16(out) or (not tf32 and allows_tf32(out.device))
    if not is_too_coarse or out.dtype == torch.float64:
        return out.addmm_(a, b, beta=beta)
    if not beta:
        out.zero_()
    for i, j, k in itertools.product(*map(_parts, (*out.shape, len(b)))):
        out[i, j] += a[i, k].double() @ b[k, j].double()
    return out


def _add_half_product(out: Tensor, a: Tensor, b: Tensor, beta: int) -> Tensor:
    if out.dtype == a.dtype:
        return out.addmm_(a, b, beta=beta)
    if out.stride(0) < out.stride(1):  # Transposing the product would take as long as making it.
        return _add_half_product(out.t(), b.t(), a.t(), beta).t()
    product = a.new_empty(out.shape).addmm_(a, b, beta=0)
    return out.add_(product) if beta else out.copy_(product)


def _parts(size: int) -> list[slice]:
    return [slice(start, start + _SIDE) for start in range(0, size, _SIDE)]
