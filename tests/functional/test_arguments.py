import pytest
import torch

from genfast import functional as F
from tests.support.formulas import CASES, each_case, make_inputs


def _inputs(case):
    return case.inputs(make_inputs(6, 3, 4))


@each_case()
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        pytest.param(lambda t: t.long(), TypeError, id="integer"),
        pytest.param(lambda t: t.cfloat(), TypeError, id="complex"),
        pytest.param(lambda t: t.numpy(), TypeError, id="array"),
        pytest.param(lambda t: "1", TypeError, id="text"),
        pytest.param(lambda t: t.to_sparse(), TypeError, id="sparse"),
        pytest.param(lambda t: t.to("meta"), ValueError, id="other device"),
        pytest.param(lambda t: torch.ones(5, 5, 5), ValueError, id="wrong shape"),
    ],
)
def test_errors_name_the_argument(case, spoil, error):
    inputs = _inputs(case)
    for name, value in inputs.items():
        with pytest.raises(error, match=rf"\b{name}\b"):
            case.ours(**{**inputs, name: spoil(value)})


@each_case()
@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (3,)], ids=str)
def test_freq_needs_rows_and_columns(case, shape):
    with pytest.raises(ValueError, match="freq must have shape"):
        case.ours(**{**_inputs(case), "freq": torch.ones(shape)})


@each_case("generator", "mmd")
def test_unbiased_estimates_need_two_rows(case):
    inputs = _inputs(case)
    with pytest.raises(ValueError, match="at least 2 rows in x"):
        case.ours(**{**inputs, "x": inputs["x"][:1]})


def test_unknown_reduction():
    with pytest.raises(ValueError, match="reduction"):
        F.ball_hinge_loss(**_inputs(CASES["hinge"]), reduction="max")


def test_numbers_stand_for_scale_and_radius():
    inputs = _inputs(CASES["hinge"])
    as_tensors = {"scale": torch.full((3,), 2.0), "radius_sq": torch.tensor(0.5)}
    loss = F.ball_hinge_loss(**{**inputs, "scale": 2, "radius_sq": 0.5})
    assert loss == F.ball_hinge_loss(**{**inputs, **as_tensors}) > 0


def test_mixed_precisions_are_promoted():
    x, freq, scale = _inputs(CASES["features"]).values()
    assert F.fourier_features(x, freq.double(), scale).dtype == torch.float64
    assert F.fourier_features(x, freq, scale[0].double()).dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("x", torch.ones(5, 3).long(), TypeError),
        ("x", torch.ones(5, 2), ValueError),
        ("x", torch.ones(()), ValueError),
        ("x", torch.ones(3, 5, 3), ValueError),
        ("normals", [[1.0, 2.0, 3.0]], TypeError),
        ("normals", torch.ones(3), ValueError),
        ("normals", torch.ones(0, 3), ValueError),
        ("normals", torch.ones(2, 4, 3, device="meta"), ValueError),
        ("offsets", 1.0, TypeError),
        ("offsets", torch.ones(2), ValueError),
        ("offsets", torch.ones(3, 4), ValueError),
    ],
)
def test_errors_of_the_sign_projection_name_the_argument(name, value, error):
    inputs = {"x": torch.ones(5, 3), "normals": torch.ones(2, 4, 3), "offsets": torch.ones(2, 4)}
    with pytest.raises(error, match=rf"\b{name} (must|is on)"):
        F.sign_projection(**{**inputs, name: value})
