"""Sizes at which offsets overflow 32 bits, and at which a feature matrix would not fit."""

import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import genfast
from benchmarks.harness.machine import peak_bytes
from genfast import functional as F
from tests.support.accuracy import evaluate
from tests.support.formulas import each_case, make_inputs
from tests.support.memory import assert_peak_below

pytestmark = [pytest.mark.kernels, pytest.mark.slow]

_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
needs_memory = pytest.mark.skipif(_MEMORY < 14 * 2**30, reason="needs 14 GiB of memory")
each_backend = pytest.mark.parametrize("backend", ["cpu", "reference"])


@pytest.fixture(autouse=True)
def _two_threads(_clean_state):
    torch.set_num_threads(2)


@needs_memory
@each_backend
def test_an_output_of_more_than_2_to_the_31_elements(backend):
    x, freq = torch.randn(2**16 + 3, 2), torch.randn(2**14, 2)
    with genfast.backend(backend):
        features = F.fourier_features(x, freq, 1.0)
        assert features.numel() > 2**31
        assert_close(features[-1], F.fourier_features(x[-1], freq, 1.0))


@needs_memory
@each_backend
def test_an_input_of_more_than_2_to_the_31_elements(backend):
    # NumPy's zeros take no memory until they are written.
    x = torch.from_numpy(np.zeros((2**21 + 3, 1024), np.float32))
    freq, center = torch.randn(3, 1024), torch.randn(6)
    x[-1] = torch.randn(1024)
    with genfast.backend(backend):
        distances = F.ball_distance_sq(x, freq, 0.03, center)
        assert_close(distances[-1], F.ball_distance_sq(x[-1], freq, 0.03, center))
    assert distances[-1] != distances[0]


@each_case("dot", "weighted_mean", "distance", "hinge", "generator", "mmd")
@pytest.mark.parametrize(("backend", "rows"), [("cpu", 4096), ("reference", 1024)])
def test_scratch_memory_is_far_below_a_feature_matrix(case, backend, rows):
    pool = make_inputs(4, 8, 2**16)
    pool.update(x=torch.randn(rows, 8), weights=torch.ones(rows))
    inputs = case.inputs(pool)
    with genfast.backend(backend):
        peak = peak_bytes(lambda: list(evaluate(case.ours, inputs).values()))
    assert_peak_below(peak, 128)  # against 512 MiB and more


def _learned(*shape):
    return torch.randn(shape, requires_grad=True)


def _gradient(result, leaf, **options):
    return torch.autograd.grad(result.sum(), leaf, **options)[0]


def _shared_frequencies(*shape):
    freq = _learned(2048, 784)
    return _gradient(F.mean_embedding(torch.randn(shape), freq, 0.05, dim=-2), freq)


def _many_weights():
    x, weight = torch.randn(128, 4, 8), torch.ones(128, 2048, 100, requires_grad=True)
    return weight, _gradient(F.feature_dot(x, torch.randn(1024, 8), 1.0, weight), weight)


def _gradient_penalty():
    x = _learned(256, 4, 256)
    means = F.mean_embedding(x, torch.randn(512, 256), 0.1, dim=-2)
    return _gradient(_gradient(means.square(), x, create_graph=True).square(), x)


def _per_example_gradients():
    layer = genfast.nn.FourierLinear(genfast.nn.FourierFeatures(2, 2048), 10)
    return torch.vmap(torch.func.grad(lambda x: layer(x).sin().sum()))(torch.randn(2048, 2))


_WITH_GROUPS = {
    "large groups": lambda: [_shared_frequencies(16, 64, 784)],
    "small groups": lambda: [_shared_frequencies(256, 4, 784)],
    "many weights": lambda: list(_many_weights()),
    "gradient penalty": lambda: [_gradient_penalty()],
    "vmap": lambda: [_per_example_gradients()],
}


@pytest.mark.parametrize("name", _WITH_GROUPS)
def test_scratch_memory_grows_with_neither_groups_nor_threads(name):
    torch.set_num_threads(16)
    _WITH_GROUPS[name]()
    assert_peak_below(peak_bytes(_WITH_GROUPS[name]), 96)


@each_backend
@pytest.mark.own_process
def test_a_gram_matrix_needs_little_scratch_memory(backend):
    x, freq = torch.randn(2**15, 8, requires_grad=True), torch.randn(1024, 8, requires_grad=True)
    grad = torch.randn(2048, 2048)
    with genfast.backend(backend):
        # A process's first backward pass imports modules.
        F.feature_gram(x[:9], freq, 1.0).backward(grad)
        peak = peak_bytes(lambda: [gram := F.feature_gram(x, freq, 1.0), gram.backward(grad)][:1])
    assert_peak_below(peak, 64)  # against 256 MiB


def test_a_gram_matrix_of_ten_million_rows_can_be_factored():
    # A wide kernel in one column has eigenvalues down to zero.
    x, freq = torch.rand(10_000_000, 1), torch.randn(16, 1)
    gram, exact = F.feature_gram(x, freq, 1.0), F.feature_gram(x.double(), freq.double(), 1.0)
    assert (gram - exact).norm() < 2e-7 * exact.norm()
    assert torch.equal(gram, gram.T)
    factor = torch.linalg.cholesky(gram.double() + 2e-7 * len(x) * torch.eye(32))
    assert factor.isfinite().all()


def _rows_with_known_signs():
    """The first row's projection is a normal's second entry, and the last row's is its first."""
    x = torch.randn(2**16 + 3, 2)
    x[0], x[-1] = torch.tensor([0, 1]), torch.tensor([1, 0])
    return x


@each_backend
def test_more_than_2_to_the_31_signs_in_little_memory(backend):
    x, normals, results = _rows_with_known_signs(), torch.randn(2**15, 2), []
    with genfast.backend(backend):
        peak = peak_bytes(
            lambda: results.append(F.sign_projection(x, normals, packed=True)) or results
        )
    # The peak leaves out the result, whatever its size.
    assert (results[0].shape, results[0].dtype) == ((len(x), 2**12), torch.uint8)
    expected = np.packbits(normals.T.numpy() >= 0, axis=1, bitorder="little")
    np.testing.assert_array_equal(results[0][[-1, 0]], expected)
    assert_peak_below(peak, 64)


@needs_memory
def test_the_sign_layer_makes_no_second_copy():
    layer, x, results = genfast.nn.SignProjection(2, 2**15), _rows_with_known_signs(), []
    peak = peak_bytes(lambda: results.append(layer(x)) or results)
    assert (results[0].shape, results[0].dtype) == ((len(x), 2 + 2**15), torch.float32)
    signs = torch.where(layer.normals.T + layer.offsets >= 0, 1.0, -1.0)
    assert_close(results[0][[-1, 0]], torch.cat([x[[-1, 0]], signs], 1))
    assert_peak_below(peak, 64)
