"""Adds up the shares that sweeps wrote, and makes the gradients from them."""

import triton
import triton.language as tl

from genfast.backends.gpu.kernels import MOST_WORKERS

from .support import add_up_in_place, given, inverse_root, is_last, total_of

_WORKERS = tl.constexpr(MOST_WORKERS)


@triton.jit(do_not_specialize=["out", "owners", "width"])
def gather(
    sums: tl.tensor,
    more_sums: tl.tensor,
    layout: tl.tensor,
    out: tl.tensor,
    owners: tl.int64,
    width: tl.tensor,
    gain: tl.tensor,
    SPAN: tl.constexpr,
) -> None:
    size = owners.to(tl.int64) * width
    for start in range(tl.program_id(0).to(tl.int64) * SPAN, size, tl.num_programs(0) * SPAN):
        at = start + tl.arange(0, SPAN)
        total = total_of(sums, more_sums, layout, width, at, at < size)
        if given(out):
            tl.store(out + at, (total * gain).to(tl.float32), mask=at < size)
        else:
            tl.store(sums + at, total, mask=at < size)


@triton.jit
def _center_gradient(
    out: tl.tensor,
    center: tl.tensor,
    count: tl.tensor,
    sums: tl.tensor,
    more_sums: tl.tensor,
    layout: tl.tensor,
    columns: tl.tensor,
    rank: tl.tensor,
    slope: tl.tensor,
    SPAN: tl.constexpr,
) -> None:
    size = 2 * columns
    for start in range(tl.program_id(0).to(tl.int64) * SPAN, size, tl.num_programs(0) * SPAN):
        at = start + tl.arange(0, SPAN).to(tl.int64)
        values = tl.load(center + at, mask=at < size, other=0.0).to(tl.float64)
        values *= tl.load(count).to(tl.float64)
        if given(sums):
            features = total_of(sums, more_sums, layout, 2 * rank, at * rank, at < size)
            values -= features * inverse_root(columns)
        tl.store(out + at, (2.0 * values * slope).to(tl.float32), mask=at < size)


@triton.jit(
    do_not_specialize=["x", "scale", "row_weights", "center", "rank", "rows", "columns", "dims"]
)
def finish(
    x: tl.tensor,
    scale: tl.tensor,
    tickets: tl.tensor,
    known: tl.tensor,
    grads: tl.tensor,
    more_grads: tl.tensor,
    row_layout: tl.tensor,
    row_weights: tl.tensor,
    count: tl.tensor,
    places: tl.tensor,
    x_grad: tl.tensor,
    scale_grad: tl.tensor,
    scale_parts: tl.tensor,
    freq_grad: tl.tensor,
    more_freq_grads: tl.tensor,
    column_layout: tl.tensor,
    sums: tl.tensor,
    more_sums: tl.tensor,
    sum_layout: tl.tensor,
    center: tl.tensor,
    center_grad: tl.tensor,
    rank: tl.tensor,
    slope: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    dims: tl.tensor,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    if given(freq_grad):
        add_up_in_place(freq_grad, more_freq_grads, column_layout, columns, dims, SPAN)
    if given(center_grad):
        _center_gradient(
            center_grad, center, count, sums, more_sums, sum_layout, columns, rank, slope, SPAN
        )

    # A task is DEPTH coordinates of one group of the rows, so few wide rows still fill the device.
    chunks = (dims + DEPTH - 1) // DEPTH
    groups = tl.maximum(tl.num_programs(0) // chunks, 1)
    tasks = tl.where(given(x_grad) | given(scale_grad), chunks * groups, 0)
    for task in range(tl.program_id(0), tasks, tl.num_programs(0)):
        group = (tl.zeros((), tl.int64) + task) // chunks
        k = task % chunks * DEPTH + tl.arange(0, DEPTH)
        factors = tl.load(scale + k, mask=k < dims, other=0.0).to(tl.float64)[None, :]
        products = tl.zeros((BLOCK, DEPTH), tl.float64)
        for start in range(group * BLOCK, rows, groups * BLOCK):
            row = (start + tl.arange(0, BLOCK).to(tl.int64))[:, None]
            at = row * dims + k[None, :]
            inside = (row < rows) & (k < dims)[None, :]
            place = tl.load(places + row, mask=(row < rows) & given(places), other=0)
            place = tl.where(given(places), place, row)
            slots = place * dims + k[None, :]
            grad = total_of(grads, more_grads, row_layout, dims, slots, inside & (place >= 0))
            u = tl.load(row_weights + row, mask=(row < rows) & given(row_weights), other=1.0)
            so_far = tl.load(known + at, mask=inside & given(known), other=0.0)
            grad = grad * u.to(tl.float64) + so_far.to(tl.float64)
            values = tl.load(x + at, mask=inside & given(scale_grad), other=0.0)
            products += grad * values.to(tl.float64)
            # The result can replace a share, which another thread may not yet have read.
            tl.debug_barrier()
            tl.store(x_grad + at, (grad * factors).to(tl.float32), mask=inside & given(x_grad))
        if given(scale_grad):
            tl.store(scale_parts + group * dims + k, tl.sum(products, 0), mask=k < dims)
            if is_last(tickets + task % chunks, groups):
                each = tl.arange(0, _WORKERS)[:, None]
                written = (each < groups) & (k < dims)[None, :]
                parts = scale_parts + each * dims + k[None, :]
                found = tl.load(parts, mask=written, other=0.0, cache_modifier=".cg")
                tl.store(scale_grad + k, tl.sum(found, 0).to(tl.float32), mask=k < dims)
