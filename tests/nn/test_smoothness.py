import pytest
import torch

from genfast.nn import FourierFeatures


def _matern(**options):
    return FourierFeatures(3, 8, kernel="matern", seed=0, **options).freq


def test_both_names_give_the_same_frequencies():
    assert torch.equal(_matern(smoothness=2.5), _matern(nu=2.5))
    assert not torch.equal(_matern(smoothness=2.5), _matern())


def test_names_that_disagree_are_refused():
    with pytest.raises(ValueError, match="give one of them"):
        _matern(smoothness=2.5, nu=0.5)


def test_it_is_only_for_the_matern_kernel():
    with pytest.raises(ValueError, match="smoothness, or nu, is for kernel='matern'"):
        FourierFeatures(3, 8, smoothness=2.5)
