"""The noise has no seed, so each statistical margin here is at least five standard errors."""

import math

import numpy as np
import pytest
import torch
from prv_accountant import GaussianMechanism, PRVAccountant

from genfast.data import Labels, Rows
from genfast.gen.config import Settings
from genfast.gen.groups import Layout
from genfast.gen.private import budget, release
from genfast.gen.private.budget import Budget
from genfast.gen.private.public import recipe_from_bounds
from genfast.gen.private.release import Records, shares_for
from tests.gen.pictures import CLASSES, PICTURES

IMAGES = PICTURES / 255
EXTREMES = {
    "white": np.ones((12, 12)),
    "checked": np.indices((12, 12)).sum(0) % 2,
    "huge": 1e300 * (-1) ** np.arange(144).reshape(12, 12),
    "NaN": np.full((12, 12), np.nan),
    "infinite": np.where(np.eye(12), np.inf, -np.inf),
}


def _records(X, y, spending):
    rows = Rows(X)
    recipe = recipe_from_bounds(rows, (0, 1), False)
    settings = Settings(seed=0, noise_dim=4, num_frequencies=16, step_frequencies=8)
    return Records(rows, y, Layout(settings, recipe.standardizer, recipe.pixel_layout()), spending)


class _Recorder(Budget):
    """Keeps what it is asked to release. Given another's answers, it repeats them."""

    def __init__(self, has_labels, answers=None):
        super().__init__(100, 1e-5, shares_for(has_labels))
        self.asked, self.answers = {}, answers or {}

    def sums(self, name, sums, sensitivity):
        self.asked[name] = sums.clone(), sensitivity
        return self.answers.setdefault(name, super().sums(name, sums, sensitivity)).clone()


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(("epsilon", "delta"), [(0.2, 1e-6), (1, 1e-5), (10, 1e-5)])
def test_a_second_library_agrees_with_the_accounting(epsilon, delta, has_labels):
    deviations = Budget(epsilon, delta, shares_for(has_labels)).deviations.values()
    parts, rest = [GaussianMechanism(each) for each in deviations], 0.9 * delta
    once = [1] * len(parts)
    accountant = PRVAccountant(parts, epsilon / 100, rest / 100, once)
    least, _, most = accountant.compute_epsilon(rest, once)
    # OpenDP's bound is a little looser.
    assert 0.85 * epsilon < least < most < epsilon


@pytest.mark.parametrize("shape", [(12, 12), (144, 1, 1)], ids=["images", "array"])
@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("extreme", EXTREMES)
def test_one_row_moves_no_release_beyond_its_sensitivity(extreme, has_labels, shape, monkeypatch):
    monkeypatch.setattr("genfast.gen.groups.layout._NUMBERS_IN_A_BLOCK", 5000)
    # In front, it moves every other row to another place in its block.
    more = np.concatenate([[EXTREMES[extreme]], IMAGES]), [1, *CLASSES]
    labels, recorders = Labels([0, 1], [100, 100]) if has_labels else Labels([None], [200]), []
    for X, y in (IMAGES, CLASSES), more:
        recorders.append(_Recorder(has_labels, recorders and recorders[0].answers))
        _records(X.reshape(-1, *shape), y if has_labels else None, recorders[-1]).summary(labels)
    first, second = (each.asked for each in recorders)
    assert first.keys() == second.keys() == shares_for(has_labels).keys() - {"labels"}
    for name, (sums, sensitivity) in first.items():
        assert second[name][1] == sensitivity < 1.1
        assert (second[name][0] - sums).norm() <= sensitivity
    assert (second["embeddings"][0] - first["embeddings"][0]).norm() > 0.99


@pytest.mark.parametrize("is_halved", [False, True])
def test_an_audit_finds_only_noise_that_was_halved(is_halved, monkeypatch):
    """An attacker who knows all other rows tests for one more, along its own features."""
    spending, trials = Budget(10, 1e-5, {"embeddings": 1.0}), 150
    sets = IMAGES[:4], np.concatenate([IMAGES[:4], [EXTREMES["white"]]])
    embeddings = _records(IMAGES, None, spending)._layout.embeddings([0.4] * 3, 1)

    def released(X):
        spending._unspent = dict(spending.deviations)
        sums = _records(X, None, spending)._embedded(
            "embeddings", embeddings, lambda _, x: torch.zeros(len(x), dtype=torch.int64), 1
        )
        return torch.cat([each.flatten() for each in sums])

    gaussian = budget._gaussian
    monkeypatch.setattr(budget, "_gaussian", lambda scale: lambda numbers: numbers)
    without, with_it = map(released, sets)
    monkeypatch.setattr(budget, "_gaussian", lambda scale: gaussian(scale / (1 + is_halved)))
    draws = [torch.stack([released(X) for _ in range(trials)]) for X in sets]
    variances = torch.cat([draws[0] - without, draws[1] - with_it]).square().mean(0)
    scores = [each @ ((with_it - without) / variances) for each in draws]
    deviation = ((with_it - without).square() / variances).sum().sqrt()
    separation = float((scores[1].mean() - scores[0].mean()) / deviation)
    # A Gaussian mechanism with the separation 2.0 has exactly this epsilon and delta.
    assert (separation - 5 * math.sqrt(2 / trials) > 2.0) == is_halved
    assert separation > 1


def test_a_release_is_made_once_and_no_seed_repeats_it():
    def noise():
        torch.manual_seed(0)
        np.random.seed(0)
        spending = Budget(1, 1e-5, {"sums": 1.0})
        return spending, spending.sums("sums", torch.zeros(5000, dtype=torch.float64), 3.0)

    (spending, first), (_, second) = noise(), noise()
    assert first.std() == pytest.approx(3 * spending.deviations["sums"], rel=0.06)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.08
    with pytest.raises(KeyError):
        spending.sums("sums", first, 3.0)


def test_rare_and_missing_labels_do_not_show():
    y = ["Ada Quillet", None, math.nan, 1j, b"\xff", 2.5, *["cat", 1.0] * 97]
    found = release.labels_in(_records(IMAGES, y, Budget(30, 1e-7, shares_for(True))).labels())
    assert found.names == [1, "cat"]
    assert found.counts == pytest.approx([97, 97], abs=10)
