"""Every Fourier layer behaves as torch's own do."""

import copy
import functools

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, MMDLoss
from tests.support import formulas
from tests.support.layers import AllLayers, each_layer, features, inputs, values_and_gradients
from tests.support.ranks import on_ranks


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


def test_compiled_whole():
    torch.compiler.reset()
    model, x = AllLayers(), torch.randn(2, 12, 3)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    found, expected = (values_and_gradients(m, x, model.parameters()) for m in (compiled, model))
    assert_close(found, expected)
    assert all(grad.any() for grad in found[1])


def test_per_example_gradients():
    model, batch = AllLayers(), torch.randn(2, 12, 3)

    def total(parameters, x):
        return sum(out.sin().sum() for out in torch.func.functional_call(model, parameters, x))

    found = torch.vmap(torch.func.grad(total), (None, 0))(dict(model.named_parameters()), batch)
    for i, x in enumerate(batch):
        expected = values_and_gradients(model, x, model.parameters())[1][1:]
        assert_close(tuple(grad[i] for grad in found.values()), expected)


def test_a_balls_loss_over_no_examples():
    ball, batch = EnclosingBall(features()), torch.ones(0, 5, 3)
    assert torch.vmap(ball.loss)(batch).shape == (0,)
    assert torch.vmap(torch.func.grad(ball.loss))(batch).shape == batch.shape


def test_a_gain_for_each_input_on_one_base_scale():
    layer = features()
    layer.log_gain = torch.nn.Parameter(torch.arange(3.0))
    assert_close(layer.scale, layer.log_gain.exp())


def test_checkpointing_and_offloading():
    model, x = AllLayers(), torch.randn(12, 3)
    expected = values_and_gradients(model, x, model.parameters())
    recomputed = functools.partial(checkpoint, model, use_reentrant=False)
    assert_close(values_and_gradients(recomputed, x, model.parameters()), expected)
    with torch.autograd.graph.save_on_cpu():
        assert_close(values_and_gradients(model, x, model.parameters()), expected)


def test_numpy_sizes_compile():
    torch.compiler.reset()
    layer = FourierLinear(FourierFeatures(3, np.int64(8), normalize=False), np.int64(2))
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs(layer)), layer(*inputs(layer)))


def test_a_head_is_independent_of_features_with_the_same_seed():
    layer = FourierLinear(FourierFeatures(1, 2**16, normalize=False, seed=0), 1, seed=0)
    assert layer(torch.linspace(-4, 4, 200)[:, None]).abs().max() < 3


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
        "FourierFeatures(2, 8, scale=0.25..0.5, learn_scale=False, kernel='matern', smoothness=1.5)"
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
    alone, model, batches = AllLayers(), AllLayers(seed=rank), inputs(None)[0]
    # Wrapping gives every rank the first one's frequencies and planes.
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        outputs = wrapped(batches[rank])
        sum(out.square().sum() for out in outputs).backward()
    assert_close(outputs, alone(batches[rank]))
    sum(out.square().sum() for batch in batches for out in alone(batch)).backward()
    assert_close(*([p.grad for p in each.parameters()] for each in (model, alone)))


def test_distributed_data_parallel(tmp_path):
    on_ranks(_compare_with_data_parallel, 2, tmp_path)
