"""The ridge solvers against least squares on the whole feature matrix."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from genfast import functional as F
from genfast.sklearn._gp.dual import solve_dual
from genfast.sklearn._gp.kernel import Kernel, LinearFit, unwarped
from genfast.sklearn._gp.learning import _evidence
from genfast.sklearn._gp.ridge import Block, DirectSolver, NormalEquations, solve_iteratively
from genfast.sklearn._gp.rows import Sample, TrainingRows

RIDGE = 0.05


@pytest.fixture
def problem():
    x, freq = torch.randn(300, 3), torch.randn(60, 3)
    targets = torch.stack([x[:, 0].sin(), torch.randn(300), torch.zeros(300)], 1)
    rows = Block(*(t.double() for t in (x, torch.randn(300, 2), targets, torch.rand(300) + 0.5)))
    return rows, [Block(*parts) for parts in zip(*(t.split(128) for t in rows), strict=True)], freq


def features_of(rows, freq):
    return torch.cat([F.fourier_features(rows.points, freq.double(), 1.0), rows.basis], 1)


def exact(rows, freq, shares=1):
    features = features_of(rows, freq)
    weighted = features.T * rows.weights
    inverse = (weighted @ features + RIDGE * torch.eye(len(weighted)) / shares).inverse()
    return inverse @ weighted @ rows.targets.double(), inverse


def test_leaving_a_row_out_is_fitting_without_it(problem):
    rows, blocks, freq = problem
    solver = DirectSolver(
        NormalEquations.of(blocks[1:], freq, NormalEquations.of(blocks[:1], freq)), freq
    )
    assert_close(solver.weight(RIDGE), exact(rows, freq)[0], rtol=0, atol=1e-3)
    weight, inverse = exact(Block(*(part[1:] for part in rows)), freq)
    first = features_of(rows, freq)[0]
    found = [part[0] for part in solver.leaving_out(blocks[0])(RIDGE)]
    expected = [rows.targets[0] - first @ weight, first @ inverse @ first]
    assert_close(found, expected, rtol=0, atol=1e-4)


def test_a_share_divides_the_ridge_of_its_frequency(problem):
    rows, blocks, freq = problem
    shares = torch.logspace(-3, 0, 60, dtype=torch.float64)
    solver = DirectSolver(NormalEquations.of(blocks, freq), freq, shares)
    root = solver.inverse_root(RIDGE)
    expected = exact(rows, freq, torch.cat([shares, shares, torch.ones(2)]))
    assert_close((solver.weight(RIDGE), root @ root.T), expected, rtol=0, atol=1e-3)


def test_conjugate_gradients_converge_sooner_for_their_preconditioner(problem, monkeypatch):
    rows, blocks, freq = problem
    rows, taken = rows._replace(basis=rows.basis[:, :0]), []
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


@pytest.fixture
def mixed():
    """A kernel with every part, away from its prior, on two numbers and a category."""
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(400, 2)), rng.integers(4, size=400)]
    y = np.sin(2 * x[:, :1]) + (x[:, 2:] == 1) + rng.normal(0, 0.2, (400, 1))
    rows = TrainingRows.of(x, y, np.ones(400), np.array([0, 0, 4]), np.random.RandomState(0))
    start = unwarped(rows, torch.device("cpu"))
    sample = Sample(start.positions(rows.x), *map(torch.tensor, (rows.y, rows.votes)))
    kernel = Kernel(start, LinearFit.of(start, sample), sample.positions, noise_varies=True)
    for parameter in kernel.parameters():
        parameter.data.normal_(0, 0.3)
    return kernel, sample


def test_the_frequencies_have_the_kernel_as_their_mean(mixed):
    space = (kernel := mixed[0]).requires_grad_(False).space()
    points = space.points(mixed[1].positions[:50])
    features = F.fourier_features(
        points, space.frequencies(40_000, torch.Generator()).double(), 1.0
    )
    assert 0.2 < kernel.roughness[0].sigmoid() < 0.8
    assert_close(features @ features.T, space.covariance(points, points), rtol=0, atol=0.02)


@pytest.mark.parametrize("variance", [None, 0.05])
def test_the_gradient_of_the_likelihood(mixed, variance):
    (kernel, sample), noise = mixed, torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    free = [*kernel.parameters(), noise]
    gradients = torch.autograd.grad(_evidence(kernel, noise, sample, 400, variance).cost, free)
    for parameter, gradient in zip(free, gradients, strict=True):
        step, costs = 1e-6 * torch.randn_like(parameter), []
        for multiple in 1, -2, 1:
            parameter.data += multiple * step
            costs.append(_evidence(kernel, noise, sample, 400, variance).cost.item())
        assert (costs[0] - costs[1]) / 2 == pytest.approx(float((step * gradient).sum()), rel=1e-3)


def test_more_features_than_rows(mixed, monkeypatch):
    for name, value in (
        ("_RANK", 50),
        ("_TOLERANCE", 1e-3),
        ("_MOST_STEPS", 99),
        ("_SHARES", (1.0,)),
    ):
        monkeypatch.setattr(f"genfast.sklearn._gp.dual.{name}", value)
    space, (places, targets, votes) = mixed[0].requires_grad_(False).space(), mixed[1]
    rows = Block(space.points(places), space.basis(places), targets, votes)
    features = features_of(rows, freq := space.frequencies(500, torch.Generator()))
    weight, residuals = solve_dual(space, rows, freq, RIDGE, votes[:40], 40)
    assert_close(features @ weight, features @ exact(rows, freq)[0], rtol=0, atol=5e-3)
    without = exact(Block(*(part[40:] for part in rows)), freq)[0]
    assert_close(residuals, (targets - features @ without)[:40], rtol=0, atol=5e-3)
