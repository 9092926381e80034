import functools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genfast import functional as F
from tests.support import formulas
from tests.support.accuracy import assert_accurate, error, evaluate
from tests.support.formulas import CASES, each_case, make_inputs
from tests.support.worked_examples import unit_circle


@each_case()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "shape", [(64, 1, 100), (301, 3, 517), (70, 21, 130), (131, 200, 403)], ids=str
)
def test_values_and_gradients(case, shape, dtype, target):
    shape = shape[0], target.dims(shape[1]), shape[2]
    assert_accurate(case, case.inputs(make_inputs(*shape, dtype=dtype, device=target.device)))
    assert target.ran == {target.backend}


@each_case("hinge", "generator")
@pytest.mark.parametrize("outside", [0, 0.1, 1])
@pytest.mark.parametrize("dims", [2, 32, 97])
def test_any_share_of_rows_outside(case, dims, outside, target):
    assert_accurate(
        case,
        case.inputs(
            make_inputs(150, target.dims(dims), 211, outside=outside, device=target.device)
        ),
    )


@each_case()
@pytest.mark.parametrize("dims", [2, 70])
def test_each_gradient_alone(case, dims, target):
    inputs = case.inputs(make_inputs(83, target.dims(dims), 75, device=target.device))
    for wanted in [[], *([name] for name in inputs)]:
        assert_accurate(case, inputs, wanted)


@each_case("hinge", "generator", "dot", "mean", "features")
@pytest.mark.parametrize("shape", [(20, 2, 70_001), (70_001, 2, 20), (9, 17, 20_000)], ids=str)
def test_long_sums(case, shape, target):
    if target.emulated:  # a tile takes milliseconds
        shape = [min(size, 1501) for size in shape]
    assert_accurate(case, case.inputs(make_inputs(*shape, device=target.device)))


@pytest.mark.kernels
@each_case("hinge", "generator")
@pytest.mark.parametrize("outside", [0.05, 1])
def test_more_phases_than_can_be_kept(case, outside, target):
    if target.emulated:
        pytest.skip("GPU kernels keep no phases, and this size takes minutes to emulate")
    inputs = case.inputs(
        make_inputs(700, target.dims(64), 20_011, outside=outside, device=target.device)
    )
    assert_accurate(case, inputs, ["x", "scale", "center"])


@each_case()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_rounded_once(case, dtype, device):
    inputs = case.inputs(make_inputs(50, 5, 40, dtype=dtype, device=device))
    exact = evaluate(case.plain, inputs, dtype=torch.float64)
    for key, value in evaluate(case.ours, inputs).items():
        assert value.dtype == dtype
        assert error(value, exact[key]) <= torch.finfo(dtype).eps, key


def _strided(tensor, layout):
    if layout == "sliced" and tensor.ndim:
        return torch.stack([tensor, tensor + 1], -1)[..., 0]
    if layout == "transposed" and tensor.ndim == 2:
        return tensor.T.contiguous().T
    if layout == "offset":  # contiguous, but not aligned
        return torch.cat([tensor.new_ones(1), tensor.flatten()])[1:].view(tensor.shape)
    return tensor


@settings(max_examples=120)
@given(
    name=st.sampled_from(list(CASES)),
    shape=st.tuples(st.integers(2, 200), st.integers(1, 90), st.integers(1, 450)),
    threads=st.integers(1, 5),
    data=st.data(),
)
def test_odd_shapes_strides_and_thread_counts(name, shape, threads, data, target):
    torch.set_num_threads(threads)
    case, layouts = CASES[name], st.sampled_from(["contiguous", "sliced", "transposed", "offset"])
    shape = shape[0], target.dims(shape[1]), shape[2]
    inputs = case.inputs(make_inputs(*shape, dtype=target.dtype, device=target.device))
    inputs = {key: _strided(value, data.draw(layouts)) for key, value in inputs.items()}
    assert_accurate(case, inputs, sorted(data.draw(st.sets(st.sampled_from(list(inputs))))))


@each_case()
@pytest.mark.parametrize("leading", [(2, 3, 4), (1, 24)])
def test_leading_dimensions_and_one_scale(case, leading, target):
    pool = make_inputs(24, 3, 20, dtype=target.dtype, device=target.device, outside=1)
    pool["x"], pool["weights"] = pool["x"].reshape(*leading, 3), pool["weights"].reshape(leading)
    pool["values"], pool["scale"] = pool["values"].reshape(*leading, 2), pool["scale"][0]
    assert_accurate(case, case.inputs(pool))


@each_case("features", "cosines", "dot", "dot_3", "mean", "distance", "hinge", "hinge_none")
def test_one_row_without_leading_dimensions(case, target):
    pool = make_inputs(1, 3, 20, dtype=target.dtype, device=target.device, outside=1)
    assert_accurate(case, case.inputs({**pool, "x": pool["x"][0]}))


def test_expanded_inputs(target):
    pool = make_inputs(9, 4, 30, dtype=target.dtype, device=target.device, outside=1)
    pool["x"], pool["scale"] = pool["x"][:1].expand(9, 4), pool["scale"][:1].expand(4)
    assert_accurate(CASES["generator"], CASES["generator"].inputs(pool))


@each_case("features", "cosines", "dot_3", "mean", "distance")
@pytest.mark.parametrize("layout", ["sliced", "transposed", "expanded"])
def test_strided_incoming_gradient(case, layout, device, monkeypatch):
    monkeypatch.setattr("genfast.ops.features._CHUNK_ELEMENTS", 500)
    inputs = case.inputs(make_inputs(33, 3, 21, device=device))
    leaves = [t.requires_grad_() for t in inputs.values()]
    result = case.ours(**inputs)
    incoming = _strided(torch.randn_like(result), layout)
    if layout == "expanded":
        incoming = incoming[:1].expand_as(result)
    expected = torch.autograd.grad(result, leaves, incoming.contiguous(), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(result, leaves, incoming), expected)


def test_half_rows_against_float32_frequencies(device):
    x = torch.tensor([[256.0]], dtype=torch.bfloat16, device=device)
    features = F.fourier_features(x, torch.tensor([[257 / 256]], device=device), 1.0)
    assert features[0, 0].item() == pytest.approx(math.cos(257), abs=1e-6)


@pytest.mark.parametrize(("x", "expected"), [(1000.25, [0.340323]), (1e6, [0.936752, -0.349994])])
def test_known_large_phases(x, expected, device):
    features = F.fourier_features(torch.tensor([[x]], device=device), **unit_circle(device))
    assert features[0, : len(expected)].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dims", [1, 40, 80])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 4e-7), (torch.float64, 1e-15)])
def test_trig_at_every_magnitude(dtype, tolerance, dims, device, target):
    dims = target.dims(dims)
    sizes = torch.cat([torch.logspace(-30, 38, 500), torch.logspace(0, 9, 1500)])
    x = torch.zeros(len(sizes), dims, dtype=dtype, device=device)
    x[:, 0] = sizes * torch.randn(len(sizes)).sign()
    freq = torch.ones(1, dims, dtype=dtype, device=device)
    center = torch.tensor([0.6, -0.8], dtype=dtype, device=device)
    for name, extra in [
        ("fourier_features", []),
        ("feature_dot", [center]),
        ("ball_distance_sq", [center]),
    ]:
        exact = getattr(formulas, name)(x.double(), freq.double(), 1, *(t.double() for t in extra))
        gap = getattr(F, name)(x, freq, 1.0, *extra) - exact
        assert gap.abs().max() < tolerance * (2 if name == "ball_distance_sq" else 1), name


@each_case()
def test_large_phases_through_every_operation(case, device):
    pool = make_inputs(4, 1, 1, device=device, outside=1)
    pool.update(
        unit_circle(device), x=torch.tensor([[1e6], [1000.25], [3e9], [1e5]], device=device)
    )
    # float32 adds this to each phase exactly. Any rounding at 3e9 would leave nothing to compare.
    pool["offsets"] = torch.tensor([256.0], device=device)
    assert_accurate(case, case.inputs(pool), ["x"])


def test_small_discrepancy_keeps_its_digits(device):
    x, y = torch.zeros(1, 1, device=device), torch.full((1, 1), 1e-4, device=device)
    loss = F.mmd_loss(x, y, **unit_circle(device), unbiased=False)
    assert loss.item() == pytest.approx(1e-8, rel=1e-3)


def test_discrepancy_of_a_set_with_itself(device):
    x = torch.tensor([[0], [math.pi / 2]], device=device)
    assert F.mmd_loss(x, x, **unit_circle(device), unbiased=False).item() == 0
    assert F.mmd_loss(x, x, **unit_circle(device)).item() == pytest.approx(-1, abs=1e-6)


@pytest.mark.parametrize(("name", "gain"), [("features", 4), ("cosines", 8**0.5)])
def test_features_that_are_not_normalised(name, gain, device):
    case = CASES[name]
    inputs = case.inputs(make_inputs(9, 3, 16, device=device))
    expected = {key: gain * value for key, value in evaluate(case.ours, inputs).items()}
    bare = functools.partial(getattr(F, case.function), normalize=False)
    torch.testing.assert_close(evaluate(bare, inputs), expected)
