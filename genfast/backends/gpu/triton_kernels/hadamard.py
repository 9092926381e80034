"""A tile's product with one block of Hadamard frequencies, which frequencies/hadamard.py defines.

A tile holds whole rows of a block, so the three transforms never leave the program.
"""

import triton
import triton.language as tl


@triton.jit
def _walsh(values: tl.tensor, ROUNDS: tl.constexpr) -> tl.tensor:
    """√n H along each row. Each round takes the bottom bit of the index to the top."""
    ROWS: tl.constexpr = values.shape[0]
    SIZE: tl.constexpr = values.shape[1]
    for _ in tl.static_range(ROUNDS):
        a, b = tl.split(tl.reshape(values, (ROWS, SIZE // 2, 2)))
        values = tl.reshape(tl.permute(tl.join(a + b, a - b), (0, 2, 1)), (ROWS, SIZE))
    return values


@triton.jit
def _signs(block: tl.tensor, which: tl.tensor, ROUNDS: tl.constexpr) -> tl.tensor:
    SIZE: tl.constexpr = 1 << ROUNDS
    return tl.load(block + which * SIZE + tl.arange(0, SIZE))[None, :]


@triton.jit
def _lengths(block: tl.tensor, valid: tl.tensor, ROUNDS: tl.constexpr) -> tl.tensor:
    """With the three transforms' normalisation."""
    SIZE: tl.constexpr = 1 << ROUNDS
    lengths = tl.load(block + 3 * SIZE + tl.arange(0, SIZE), mask=valid, other=0.0)
    return lengths[None, :] * SIZE**-1.5


@triton.jit
def project(rows: tl.tensor, block: tl.tensor, valid: tl.tensor, ROUNDS: tl.constexpr) -> tl.tensor:
    for which in range(3):
        rows = _walsh(rows * _signs(block, which, ROUNDS), ROUNDS)
    return rows * _lengths(block, valid, ROUNDS)


@triton.jit
def pull_back(
    slopes: tl.tensor, block: tl.tensor, valid: tl.tensor, ROUNDS: tl.constexpr
) -> tl.tensor:
    slopes *= _lengths(block, valid, ROUNDS)
    for which in range(3):
        slopes = _walsh(slopes, ROUNDS) * _signs(block, 2 - which, ROUNDS)
    return slopes
