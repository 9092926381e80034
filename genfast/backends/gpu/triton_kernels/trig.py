"""Cosines and sines of a tile, by the method and coefficients of csrc/cpu/trig.h."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

# Below this, products of a turn count with π's two short pieces are exact, fused or not.
_LIMIT = tl.constexpr(8192.0)
_ROUNDER = tl.constexpr(1.5 * 2**23)
# 1/2π in pieces of 28 bits, whose products with a float32 are exact in float64.
_PER_TURN = tl.constexpr(
    (
        0.15915494225919247,
        8.327028684640414e-10,
        5.69002511952534e-19,
        6.3170650472507054e-27,
        4.170716914254881e-35,
        2.8971783207221377e-44,
    )
)


@triton.jit
def _tame(phases: tl.tensor) -> tl.tensor:
    """Brings phases beyond the limit into [-π, π]. Infinities become NaN."""
    exact = phases.to(tl.float64)
    turns = tl.zeros(phases.shape, tl.float64)
    for k in tl.static_range(6):
        part = exact * _PER_TURN[k]
        turns += part - tl.floor(part)
    rest = (turns - tl.floor(turns + 0.5)) * 6.283185307179586
    return tl.where(tl.abs(phases) > _LIMIT, rest.to(tl.float32), phases)


@triton.jit
def _with_sign(value: tl.tensor, sign: tl.tensor) -> tl.tensor:
    return (value.to(tl.int32, bitcast=True) ^ sign).to(tl.float32, bitcast=True)


@triton.jit
def may_be_large(bound: tl.tensor) -> tl.tensor:
    """For a bound on the phases' size, which may be NaN. It is given room for their rounding."""
    return (bound < 0.99 * _LIMIT) == 0


@triton.jit
def cos_sin(
    phases: tl.tensor, large: tl.tensor, HARDWARE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    if large:
        phases = _tame(phases)
    # Adding the rounder leaves a whole number of half turns, with its parity in the lowest bit.
    rounded = phases * 0.3183098861837907 + _ROUNDER
    turns = rounded - _ROUNDER
    sign = rounded.to(tl.int32, bitcast=True) << 31
    r = (phases - turns * 3.1416015625) + (turns * 8.907169103622437e-06 + turns * 1.74110315e-09)
    if HARDWARE:
        cos = libdevice.fast_cosf(r)
        sin = libdevice.fast_sinf(r)
    else:
        z = r * r
        cos = (((2.315708662e-5 * z - 1.385434647e-3) * z + 4.166379198e-2) * z - 0.4999992549) * z
        sin = (((2.597839512e-6 * z - 1.980568632e-4) * z + 8.333005942e-3) * z - 0.1666665673) * z
        cos += 1.0
        sin = sin * r + r
    return _with_sign(cos, sign), _with_sign(sin, sign)


@triton.jit
def first_multiple(cos: tl.tensor, sin: tl.tensor) -> tuple[tl.tensor, ...]:
    """Starts Reinsch's recurrence, as csrc/cpu/harmonics.h does and explains.

    Returns the sign that odd multiples need, the curvature, and the arguments of `next_multiple`.
    """
    sign = tl.where(cos < 0, -1.0, 1.0)
    cos *= sign
    sin *= sign
    cos_step = sin * sin / (-1.0 - cos)
    return sign, cos_step + cos_step, cos, sin, cos_step, sin


@triton.jit
def next_multiple(
    curvature: tl.tensor, cos: tl.tensor, sin: tl.tensor, cos_step: tl.tensor, sin_step: tl.tensor
) -> tuple[tl.tensor, ...]:
    cos_step += curvature * cos
    sin_step += curvature * sin
    return cos + cos_step, sin + sin_step, cos_step, sin_step
