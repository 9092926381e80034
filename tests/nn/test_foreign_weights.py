"""Weights carried over from the real packages."""

import numpy as np
import pytest
import torch
from gpytorch import kernels
from sklearn.kernel_approximation import RBFSampler, SkewedChi2Sampler
from torch.testing import assert_close

from benchmarks.speed.peers import gaussian_encoding
from genfast.nn import FourierFeatures


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_from_scikit_learn(dtype):
    x = np.random.default_rng(0).normal(size=(40, 5)).astype(dtype)
    sampler = RBFSampler(gamma=0.3, n_components=77, random_state=0).fit(x)
    layer = FourierFeatures.from_sklearn(sampler)
    assert_close(layer(torch.tensor(x)), torch.tensor(sampler.transform(x)))
    again = FourierFeatures(5, 77, cosine_only=True, dtype=layer.freq.dtype)
    again.load_state_dict(layer.state_dict())
    assert torch.equal(again(torch.tensor(x)), layer(torch.tensor(x)))


@pytest.mark.parametrize("lengthscale", [[0.7], [0.5, 1.0, 3.0]], ids=str)
def test_from_gpytorch(lengthscale):
    kernel = kernels.RFFKernel(50, num_dims=3, ard_num_dims=3 if lengthscale[1:] else None).double()
    kernel.lengthscale = torch.tensor(lengthscale)
    layer, x = FourierFeatures.from_gpytorch(kernel, learn_scale=True), torch.randn(9, 3).double()
    assert_close(layer(x), kernel._featurize(x, normalize=True))
    assert_close(layer(x) @ layer(x).T, kernel(x).to_dense())
    assert layer.log_gain.numel() == len(lengthscale)
    with pytest.raises(ValueError, match="num_dims"):
        FourierFeatures.from_gpytorch(kernels.RFFKernel(50))
    with pytest.raises(ValueError, match="batch"):
        FourierFeatures.from_gpytorch(kernels.RFFKernel(5, 3, batch_shape=torch.Size([2])))
    with pytest.raises(ValueError, match="active_dims"):
        FourierFeatures.from_gpytorch(kernels.RFFKernel(5, 2, active_dims=(0, 2)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-5), (torch.float64, 1e-12)])
def test_from_the_rff_package(dtype, tolerance):
    encoding = gaussian_encoding(sigma=10.0, input_size=2, encoded_size=64).to(dtype)
    x = torch.rand(4, 7, 2, dtype=dtype)
    assert_close(FourierFeatures.from_rff(encoding)(x), encoding(x), atol=tolerance, rtol=0)


def test_given_frequencies_are_copied_and_survive_a_reset():
    freq, state = torch.randn(6, 2), torch.get_rng_state()
    layer = FourierFeatures.from_frequencies(freq, gamma=2.0, learn_frequencies=True)
    layer.reset_parameters()
    assert torch.equal(layer.freq, freq)
    assert layer.freq.data_ptr() != freq.data_ptr()
    assert (layer.scale, layer.freq.requires_grad) == (2, True)
    assert torch.equal(state, torch.get_rng_state())


def test_what_cannot_be_carried_over_is_named():
    with pytest.raises(ValueError, match="fit it first"):
        FourierFeatures.from_sklearn(RBFSampler())
    with pytest.raises(TypeError, match="not SkewedChi2Sampler"):
        FourierFeatures.from_sklearn(SkewedChi2Sampler().fit([[1.0]]))
    with pytest.raises(ValueError, match="offsets must"):
        FourierFeatures.from_frequencies(torch.eye(2), torch.ones(3))
    with pytest.raises(TypeError, match="kernel does not apply"):
        FourierFeatures.from_frequencies(torch.eye(2), kernel="cauchy")
