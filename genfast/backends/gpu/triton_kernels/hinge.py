"""Finds the rows outside the ball. The last program lists them, and writes the loss's terms."""

import triton
import triton.language as tl

from .matching import bias_of
from .support import add_up_in_place, given, inverse_root, is_last, of_workers, total_of


@triton.jit
def _list_rows(
    outside: tl.tensor, order: tl.tensor, places: tl.tensor, rows: tl.tensor, SPAN: tl.constexpr
) -> None:
    listed = tl.zeros((), tl.int64)
    for start in range(0, rows, SPAN):
        row = start + tl.arange(0, SPAN).to(tl.int64)
        flags = tl.load(outside + row, mask=row < rows, other=0.0, cache_modifier=".cg")
        picked = (flags != 0).to(tl.int32)
        place = listed + (tl.cumsum(picked, 0) - 1)
        tl.store(order + place, row, mask=picked != 0)
        tl.store(places + row, tl.where(picked != 0, place, -1), mask=(row < rows) & given(places))
        listed += tl.sum(picked)


@triton.jit
def _sum(values: tl.tensor, size: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    total = tl.zeros((SPAN,), tl.float64)
    for start in range(0, size, SPAN):
        at = start + tl.arange(0, SPAN)
        total += tl.load(values + at, mask=at < size, other=0.0)
    return tl.sum(total)


@triton.jit(
    do_not_specialize=[
        *("radius_sq", "averaged", "unbiased", "matching_blocks", "rows", "columns", "dims"),
    ]
)
def hinge(
    statistics: tl.tensor,
    tickets: tl.tensor,
    dots: tl.tensor,
    more_dots: tl.tensor,
    layout: tl.tensor,
    grads: tl.tensor,
    more_grads: tl.tensor,
    radius_sq: tl.tensor,
    matching_parts: tl.tensor,
    outside: tl.tensor,
    count: tl.tensor,
    order: tl.tensor,
    places: tl.tensor,
    parts: tl.tensor,
    total_term: tl.tensor,
    hinge_term: tl.tensor,
    matching_term: tl.tensor,
    radius_grad: tl.tensor,
    weight: tl.tensor,
    averaged: tl.tensor,
    unbiased: tl.tensor,
    matching_blocks: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    dims: tl.tensor,
    BLOCK: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    worker = tl.program_id(0)
    workers = tl.num_programs(0)
    if given(more_grads):
        add_up_in_place(grads, more_grads, layout, rows, dims, SPAN)
    lengths = 1.0 + tl.sum(of_workers(statistics + 3 * workers, workers))
    excesses = tl.zeros((BLOCK,), tl.float64)
    counts = tl.zeros((BLOCK,), tl.float64)
    for start in range(worker.to(tl.int64) * BLOCK, rows, workers * BLOCK):
        row = start + tl.arange(0, BLOCK).to(tl.int64)
        products = total_of(dots, more_dots, layout, 1, row, row < rows) * inverse_root(columns)
        excess = lengths - 2.0 * products - tl.load(radius_sq).to(tl.float64)
        # NaN counts as outside, so that it is not lost.
        is_outside = (row < rows) & ((excess <= 0) == 0)
        excesses += tl.where(is_outside, excess, 0.0)
        counts += is_outside.to(tl.float64)
        tl.store(outside + row, is_outside.to(tl.float32), mask=row < rows)
        tl.store(outside + rows + row, 1.0, mask=row < rows)
    tl.store(parts + worker, tl.sum(excesses))
    tl.store(parts + workers + worker, tl.sum(counts))

    if is_last(tickets, workers):
        divisor = tl.where(averaged != 0, rows.to(tl.float64), 1.0)
        value = tl.sum(of_workers(parts, workers)) / divisor
        found = tl.sum(of_workers(parts + workers, workers))
        matching = _sum(matching_parts, matching_blocks, BLOCK)
        matching -= tl.where(given(matching_parts), bias_of(unbiased, rows), 0.0)
        tl.store(total_term, (matching + value * weight).to(tl.float32))
        tl.store(hinge_term, value.to(tl.float32))
        tl.store(matching_term, matching.to(tl.float32))
        tl.store(radius_grad, (-found / divisor * weight).to(tl.float32), mask=given(radius_grad))
        tl.store(count, found.to(tl.int64))
        if given(order):
            _list_rows(outside, order, places, rows, SPAN)
