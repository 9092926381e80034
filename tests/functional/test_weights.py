import numpy as np
import pytest
import torch
from torch.testing import assert_close

from genfast import functional as F
from tests.support import formulas

X, FREQ = torch.linspace(-1, 2, 12).view(4, 3), torch.linspace(-2, 1, 15).view(5, 3)


def _mean(weights):
    return F.mean_embedding(X, FREQ, 1.0, weights=weights)


@pytest.mark.parametrize("weights", [[1.0, -1, 1, -1], [0.1, 0.2, -0.7, 0.4], [0.0] * 4], ids=str)
@pytest.mark.parametrize("tool", ["eager", "compile", "vmap", "grad"])
def test_weights_that_add_up_to_zero(weights, tool):
    call = {
        "eager": _mean,
        "compile": torch.compile(_mean, fullgraph=True, backend="aot_eager"),
        "vmap": lambda w: torch.vmap(_mean)(torch.stack([w + 1, w])),
        "grad": torch.func.grad(lambda w: _mean(w).sum()),
    }[tool]
    with pytest.raises(ValueError, match="feature_sum"):
        call(torch.tensor(weights))


@pytest.mark.parametrize("weights", [[1.0, -1, 1, -0.5], [1e-30] * 4], ids=str)
def test_negative_and_tiny_weights(weights):
    expected = np.average(formulas.fourier_features(X, FREQ, 1.0), 0, weights)
    assert_close(_mean(torch.tensor(weights)), torch.from_numpy(expected).float())


@pytest.mark.parametrize(("rows", "columns"), [((4,), ()), ((2, 2), (3,)), ((), ()), ((0,), (2,))])
def test_the_shapes_of_a_sum(rows, columns):
    x, values = torch.randn(*rows, 3), torch.randn(rows + columns)
    assert_close(F.feature_sum(x, FREQ, 1.0, values), formulas.feature_sum(x, FREQ, 1.0, values))


@pytest.mark.parametrize("shape", [(), (3,), (4, 0), (4, 2, 2)])
def test_values_of_a_wrong_shape(shape):
    with pytest.raises(ValueError, match=r"values must have shape \(4,\)"):
        F.feature_sum(X, FREQ, 1.0, torch.ones(shape))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_weights_that_cancel_but_for_their_own_rounding(dtype):
    weights = torch.tensor([0.1, 0.2, -0.3, 0], dtype=dtype)
    with pytest.raises(ValueError, match="feature_sum"):
        F.mean_embedding(X.double(), FREQ, 1.0, weights=weights)
