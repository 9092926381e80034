"""Masks, shares and tickets, which several kernels need."""

import triton
import triton.language as tl

from genfast.backends.gpu.kernels import MOST_WORKERS

INTERPRETED: bool = triton.knobs.runtime.interpret

_WORKERS = tl.constexpr(MOST_WORKERS)


@triton.jit
def given(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def within(count: tl.tensor, first: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return tl.arange(0, SIZE) < tl.minimum(count - first, SIZE).to(tl.int32)


@triton.jit
def inverse_root(count: tl.tensor) -> tl.tensor:
    """In float64, which a number from the host is not."""
    return 1.0 / tl.sqrt(count.to(tl.float64))


@triton.jit
def of_workers(values: tl.tensor, workers: tl.tensor) -> tl.tensor:
    """One number from each worker, and then zeros."""
    each = tl.arange(0, _WORKERS)
    return tl.load(values + each, mask=each < workers, other=0.0, cache_modifier=".cg")


@triton.jit
def is_last(ticket: tl.tensor, programs: tl.tensor) -> tl.tensor:
    """Whether the other programs have all been here. If so, this one sees what they stored.

    One thread takes the ticket, so barriers tie the other threads' stores and loads to it.
    """
    tl.debug_barrier()
    last = tl.atomic_add(ticket, 1, sem="acq_rel") == programs - 1
    tl.debug_barrier()
    tl.store(ticket, 0, mask=last)
    return last


@triton.jit
def add_shares(
    first: tl.tensor,
    rest: tl.tensor,
    splits: tl.tensor,
    step: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """The elements `at` of shares that are `step` apart, added in order in float64."""
    total = tl.load(first + at, mask=mask, other=0.0, cache_modifier=".cg").to(tl.float64)
    if not given(rest):
        rest = first + step
    for split in tl.range(0, splits.to(tl.int32) - 1, loop_unroll_factor=4):
        share = tl.load(rest + split * step + at, mask=mask, other=0.0, cache_modifier=".cg")
        total += share.to(tl.float64)
    return total


@triton.jit
def total_of(
    first: tl.tensor,
    rest: tl.tensor,
    layout: tl.tensor,
    width: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """The same for the Shares of an earlier launch, whose rows have this width."""
    return add_shares(first, rest, tl.load(layout), tl.load(layout + 1) * width, at, mask)


@triton.jit
def add_up_in_place(
    first: tl.tensor,
    rest: tl.tensor,
    layout: tl.tensor,
    owners: tl.tensor,
    width: tl.tensor,
    SPAN: tl.constexpr,
) -> None:
    """All programs of the launch add up Shares into the first of them."""
    elements = owners.to(tl.int64) * width
    for start in range(tl.program_id(0).to(tl.int64) * SPAN, elements, tl.num_programs(0) * SPAN):
        at = start + tl.arange(0, SPAN)
        total = total_of(first, rest, layout, width, at, at < elements)
        tl.store(first + at, total.to(first.dtype.element_ty), mask=at < elements)
