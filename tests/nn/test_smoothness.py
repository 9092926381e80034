import pytest
import torch

from genfast.nn import FourierFeatures


def _matern(**options):
    return FourierFeatures(3, 8, kernel="matern", seed=0, **options).freq


def test_it_changes_the_frequencies():
    assert torch.equal(_matern(smoothness=1.5), _matern())
    assert not torch.equal(_matern(smoothness=2.5), _matern())


def test_it_is_only_for_the_matern_kernel():
    with pytest.raises(ValueError, match="smoothness is for kernel='matern'"):
        FourierFeatures(3, 8, smoothness=2.5)
