import pytest
import torch

from genfast.nn._ball_solver import best_radius_sq


@pytest.mark.parametrize("nu", [0.013, 0.1, 0.5, 1])
def test_no_other_radius_has_a_lower_objective(nu):
    distances = torch.rand(1000, dtype=torch.float64)
    radii = torch.cat([best_radius_sq(distances, nu)[None], distances])
    objectives = nu * radii + (distances - radii[:, None]).relu().mean(1)
    assert objectives[0] <= objectives.min() + 1e-5


def test_a_weight_counts_as_copies_of_the_row():
    distances, weights = torch.arange(5.0), torch.tensor([5, 1, 1, 1, 2])
    copies = distances.repeat_interleave(weights)
    assert best_radius_sq(distances, 0.3, weights.float()) == best_radius_sq(copies, 0.3) == 2.5
