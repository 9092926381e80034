"""Every Fourier layer behaves as torch's own do."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, MMDLoss
from tests.support import formulas
from tests.support.ranks import on_ranks


def features(seed=0, **options):
    return FourierFeatures(3, 20, learn_scale=True, seed=seed, **options)


def _ball(seed=0, **where):
    ball = EnclosingBall(features(seed), **where)
    ball.center.data += 0.1
    return ball


LAYERS = {
    "features": features,
    "everything": lambda seed=0, **where: features(
        seed,
        kernel="matern",
        sampling="orthogonal",
        learn_frequencies=True,
        cosine_only=True,
        **where,
    ),
    "linear": lambda seed=0, **where: FourierLinear(features(seed), 2, seed=seed, **where),
    "ball": _ball,
    "shape": lambda seed=0, **where: FourierFeatures(
        3, 20, learn_scale="shape", seed=seed, **where
    ),
    "hadamard": lambda seed=0, **where: FourierLinear(
        features(seed, sampling="hadamard"), 2, seed=seed, **where
    ),
    "mmd": lambda seed=0, **where: MMDLoss(features(seed), **where),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def inputs(layer, dtype=torch.float32):
    x = torch.randn(2, 12, 3, generator=torch.Generator().manual_seed(5)).to(dtype)
    return (x, x + 1) if isinstance(layer, MMDLoss) else (x,)


def _gradients(layer, call):
    return torch.autograd.grad(call(*inputs(layer)).sin().sum(), list(layer.parameters()))


@each_layer
def test_state_and_copies_carry_the_whole_layer(make):
    first, second = make(0), make(1)
    x = inputs(first)
    assert not torch.equal(first(*x), second(*x))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(*x), second(*x))
    assert torch.equal(first(*x), copy.deepcopy(first)(*x))


@each_layer
def test_a_seed_leaves_the_global_generator_alone(make):
    state = torch.get_rng_state()
    assert_close(make(3).state_dict(), make(3).state_dict(), rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


@each_layer
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_a_type_by_argument_or_by_moving(make, dtype):
    for layer in make(dtype=dtype), make().to(dtype):
        assert {t.dtype for t in layer.state_dict().values()} == {dtype}
        found = layer(*inputs(layer, dtype))
        assert found.dtype == dtype
        assert_close(found.float(), make()(*inputs(layer)), atol=0.05, rtol=0)


@each_layer
def test_built_on_the_meta_device_and_filled_later(make):
    layer, expected = make(device="meta"), make()
    assert all(t.is_meta for t in layer.state_dict().values())
    assert "3, 20" in repr(layer)
    for module in *layer.to_empty(device="cpu").modules(), expected:
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    assert_close(layer.state_dict(), expected.state_dict())


@each_layer
def test_compiled_whole(make):
    torch.compiler.reset()
    layer = make()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(_gradients(layer, compiled), _gradients(layer, layer))
    assert all(grad.any() for grad in _gradients(layer, layer))


def test_numpy_sizes_compile():
    torch.compiler.reset()
    layer = FourierLinear(FourierFeatures(3, np.int64(8), normalize=False), np.int64(2))
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs(layer)), layer(*inputs(layer)))


def test_a_head_is_independent_of_features_with_the_same_seed():
    layer = FourierLinear(FourierFeatures(1, 2**16, normalize=False, seed=0), 1, seed=0)
    assert layer(torch.linspace(-4, 4, 200)[:, None]).abs().max() < 3


def test_smoothness_needs_the_matern_kernel():
    with pytest.raises(ValueError, match="matern"):
        FourierFeatures(3, 8, nu=2.5)


def test_a_ball_does_not_pass_over_bad_rows():
    ball, x = EnclosingBall(features()), torch.randn(100, 3)
    with pytest.raises(TypeError, match="x must be"):
        ball.fit_center(x.numpy())
    x[0, 0] = torch.nan
    ball.fit_radius(x)
    assert ball.radius_sq.isnan()


def test_moving_a_head_leaves_shared_features_alone():
    shared = features()
    assert MMDLoss(shared).features is FourierLinear(shared, 1, device="cpu").features is shared
    EnclosingBall(shared, dtype=torch.float64)
    assert shared.freq.dtype == torch.float32


def test_the_repr_shows_what_is_unusual():
    assert repr(FourierFeatures(2, 8, kernel="matern", lengthscale=[2, 4])) == (
        "FourierFeatures(2, 8, scale=0.25..0.5, learn_scale=False, kernel='matern', nu=1.5)"
    )


def test_a_subclass_may_have_its_own_reset():
    class Own(FourierFeatures):
        def reset_parameters(self):
            raise AssertionError

    assert torch.equal(Own(3, 8, seed=0).freq, FourierFeatures(3, 8, seed=0).freq)
    assert FourierFeatures.__module__ == "genfast.nn"


def test_frequencies_train_only_when_asked():
    for learn in False, True:
        layer = FourierFeatures(3, 8, learn_frequencies=learn).requires_grad_(True)
        assert layer.freq.requires_grad == learn == bool(list(layer.parameters()))
        assert set(layer.state_dict()) == {"freq", "base_scale"}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("cosine_only", [False, True])
def test_the_fused_head_is_features_then_linear(cosine_only, normalize, bias):
    first = features(cosine_only=cosine_only, normalize=normalize, learn_frequencies=True)
    fused, linear = FourierLinear(first, 4, bias=bias), torch.nn.Linear(first.out_features, 4, bias)
    fused.load_state_dict(fused.state_dict() | linear.state_dict())
    apart = torch.nn.Sequential(linear, first)
    assert_close(fused(*inputs(fused)), linear(first(*inputs(fused))))
    expected = _gradients(apart, lambda x: linear(first(x)))
    assert_close(_gradients(fused, fused), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("unbiased", [False, True])
def test_the_discrepancy_is_the_formula(unbiased):
    loss = MMDLoss(features(gamma=2.0), unbiased=unbiased)
    expected = formulas.mmd_loss(*inputs(loss), loss.features.freq, 2.0, unbiased=unbiased)
    assert_close(loss(*inputs(loss)), expected)


@pytest.mark.parametrize("layer", [EnclosingBall, MMDLoss])
@pytest.mark.parametrize("options", [{"cosine_only": True}, {"normalize": False}], ids=str)
def test_losses_need_features_of_length_one(layer, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        layer(features(**options))


def _compare_with_data_parallel(rank):
    for make in LAYERS.values():
        alone, layer = make(0), make(rank)
        # Wrapping gives every rank the first one's frequencies.
        wrapped = torch.nn.parallel.DistributedDataParallel(layer)
        batches = [[x[part] for x in inputs(layer)] for part in range(2)]
        for _ in range(2):
            wrapped(*batches[rank]).square().sum().backward()
        sum(alone(*batch).square().sum() for batch in batches).backward()
        assert_close(*([p.grad for p in each.parameters()] for each in (layer, alone)))


def test_distributed_data_parallel(tmp_path):
    on_ranks(_compare_with_data_parallel, 2, tmp_path)
