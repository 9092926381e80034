"""The matching term and its slopes, for a block of columns or a group. Loss has the formulas."""

import triton
import triton.language as tl

from .support import add_shares, given, inverse_root


@triton.jit
def bias_of(unbiased: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return tl.where(unbiased != 0, 1.0 / tl.maximum(rows.to(tl.float64) - 1.0, 1.0), 0.0)


@triton.jit
def match(
    sums: tl.tensor,
    splits: tl.tensor,
    step: tl.tensor,
    first: tl.tensor,
    center: tl.tensor,
    target: tl.tensor,
    waves: tl.tensor,
    target_grad: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    slope: tl.tensor,
    unbiased: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Returns the columns' part of the term."""
    norm = inverse_root(columns)
    count = rows.to(tl.float64)
    bias = bias_of(unbiased, rows)
    # A whole Hadamard block in float64 would not fit the registers.
    SPAN: tl.constexpr = BLOCK if BLOCK < 256 else 256
    part = tl.zeros((SPAN,), tl.float64)
    for run in range(2 * BLOCK // SPAN):
        half = run % 2
        own = first + run // 2 * SPAN + tl.arange(0, SPAN)
        owned = own < columns
        at = half * columns + own
        mean = add_shares(sums, sums + step, splits, step, at, owned) * (norm / count)
        gap = mean - tl.load(target + at, mask=owned, other=0.0).to(tl.float64)
        part += gap * gap + bias * mean * mean
        pull = tl.load(center + at, mask=owned, other=0.0).to(tl.float64) * (-2.0 * norm * slope)
        tl.store(waves + at, pull.to(tl.float32), mask=owned)
        wave = (gap + bias * mean) * (2.0 * norm / count)
        tl.store(waves + 2 * columns + at, wave.to(tl.float32), mask=owned)
        tl.store(target_grad + at, (-2.0 * gap).to(tl.float32), mask=owned & given(target_grad))
    return tl.sum(part)


@triton.jit(do_not_specialize=["target", "unbiased", "rows", "columns"])
def discrepancy(
    means: tl.tensor,
    target: tl.tensor,
    target_grad: tl.tensor,
    losses: tl.tensor,
    unbiased: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    SPAN: tl.constexpr,
) -> None:
    group = tl.program_id(0).to(tl.int64)
    bias = bias_of(unbiased, rows)
    parts = tl.zeros((SPAN,), tl.float64)
    for start in range(0, 2 * columns, SPAN):
        feature = start + tl.arange(0, SPAN)
        at, inside = group * 2 * columns + feature, feature < 2 * columns
        mean = tl.load(means + at, mask=inside, other=0.0).to(tl.float64)
        gap = mean - tl.load(target + at, mask=inside, other=0.0).to(tl.float64)
        parts += gap * gap + bias * mean * mean
        slope = (gap + bias * mean) * (2.0 / rows.to(tl.float64))
        tl.store(means + at, slope.to(tl.float32), mask=inside)
        tl.store(target_grad + at, (-2.0 * gap).to(tl.float32), mask=inside & given(target_grad))
    tl.store(losses + group, (tl.sum(parts) - bias).to(tl.float32))
