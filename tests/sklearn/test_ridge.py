"""Both ridge solvers against least squares on the whole feature matrix."""

import pytest
import torch
from torch.testing import assert_close

from genfast import functional as F
from genfast.sklearn._gp.ridge import Block, DirectSolver, NormalEquations, solve_iteratively

RIDGE = 0.05


@pytest.fixture
def problem():
    x, freq = torch.randn(300, 3), torch.randn(60, 3)
    targets = torch.stack([x[:, 0].sin(), torch.randn(300), torch.zeros(300)], 1)
    rows = Block(x, targets, torch.rand(300) + 0.5)
    return rows, [Block(*parts) for parts in zip(*(t.split(128) for t in rows), strict=True)], freq


def exact(rows, freq, shares=1):
    features = F.fourier_features(rows.points.double(), freq.double(), 1.0)
    weighted = features.T * rows.weights
    inverse = (weighted @ features + RIDGE * torch.eye(120) / shares).inverse()
    return inverse @ weighted @ rows.targets.double(), inverse


def test_leaving_a_row_out_is_fitting_without_it(problem):
    rows, blocks, freq = problem
    solver = DirectSolver(
        NormalEquations.of(blocks[1:], freq, NormalEquations.of(blocks[:1], freq)), freq
    )
    assert_close(solver.weight(RIDGE), exact(rows, freq)[0], rtol=0, atol=1e-3)
    weight, inverse = exact(Block(*(part[1:] for part in rows)), freq)
    first = F.fourier_features(rows.points[0].double(), freq.double(), 1.0)
    found = [part[0] for part in solver.leaving_out(blocks[0])(RIDGE)]
    expected = [rows.targets[0] - first @ weight, (1 + first @ inverse @ first)[None]]
    assert_close(found, expected, rtol=0, atol=1e-4)


def test_a_share_divides_the_ridge_of_its_frequency(problem):
    rows, blocks, freq = problem
    shares = torch.logspace(-3, 0, 60, dtype=torch.float64)
    solver = DirectSolver(NormalEquations.of(blocks, freq), freq, shares)
    root = solver.inverse_root(RIDGE)
    expected = exact(rows, freq, shares.repeat(2))
    assert_close((solver.weight(RIDGE), root @ root.T), expected, rtol=0, atol=1e-3)


def test_conjugate_gradients_converge_sooner_for_their_preconditioner(problem, monkeypatch):
    rows, blocks, freq = problem
    taken = []
    for rank in 1, 64:
        monkeypatch.setattr("genfast.sklearn._gp.ridge._MOST_RANK", rank)
        weight, converged = solve_iteratively(lambda: blocks, freq, RIDGE, steps := iter(range(99)))
        gaps = F.feature_dot(
            rows.points.double(), freq.double(), 1.0, weight - exact(rows, freq)[0]
        )
        assert converged
        assert gaps.square().mean() < 1e-4
        taken.append(next(steps))
    assert taken[1] < taken[0] / 2
