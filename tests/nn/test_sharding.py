"""Layers under torch's fully_shard and DistributedDataParallel, on two ranks."""

import gc
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, SignProjection
from tests.support.layers import ALL_LAYERS, AllLayers, inputs
from tests.support.ranks import on_ranks


def _whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def _train(rank, alone, sharded, method="__call__"):
    optimizers = [torch.optim.SGD(m.parameters(), 0.1) for m in (alone, sharded)]
    batches = [[x[part] for x in inputs(alone)] for part in range(2)]
    for _ in range(2):
        found = getattr(sharded, method)(*batches[rank])
        expected = [getattr(alone, method)(*batch) for batch in batches]
        assert_close(found, expected[rank])
        found.sin().sum().backward()
        (sum(each.sin().sum() for each in expected) / 2).backward()
        for ours, theirs in zip(sharded.parameters(), alone.parameters(), strict=True):
            assert_close(_whole(ours.grad).view_as(theirs), theirs.grad, rtol=1e-4, atol=1e-4)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def _compare_with_unsharded(rank):
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    options = {"mesh": init_device_mesh("cpu", (2,)), "reshard_after_forward": True}
    for name, make in ALL_LAYERS.items():
        alone, layer = make(), make()
        layer.load_state_dict(alone.state_dict())
        fully_shard(layer, **options)
        assert "3, " in repr(layer)
        if not list(alone.parameters()):
            assert_close(layer(*inputs(alone)), alone(*inputs(alone)))
            continue
        _train(rank, alone, layer)
        if name == "ball":
            _train(rank, alone, layer, "loss")
        (reopened := make(1)).load_state_dict({k: _whole(t) for k, t in layer.state_dict().items()})
        assert_close(reopened.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-4)

    # Within a model, built on the meta device and filled after sharding.
    model, expected = fully_shard(AllLayers(device="meta"), **options), AllLayers()
    for layer in *model.to_empty(device="cpu").values(), *expected.values():
        layer.reset_parameters()
    assert_close(model(x := inputs(model)[0]), expected(x))

    # The state of a model that was never sharded, with its scalars.
    for tensor in (trained := AllLayers(seed=1)).parameters():
        tensor.data += 0.25
    for device in "meta", "cpu":
        model = fully_shard(AllLayers(device=device), **options).to_empty(device="cpu")
        set_model_state_dict(
            model, trained.state_dict(), options=StateDictOptions(full_state_dict=True)
        )
        assert_close(model(x), trained(x))

    policy, alone = MixedPrecisionPolicy(output_dtype=torch.bfloat16), ALL_LAYERS["linear"]()
    layer = fully_shard(ALL_LAYERS["linear"](), mp_policy=policy, **options)
    assert_close(layer(x.bfloat16()), alone(x.bfloat16()).bfloat16())


@pytest.mark.slow
def test_fully_shard(tmp_path):
    on_ranks(_compare_with_unsharded, 2, tmp_path)


def _assert_same_on_ranks(tensor):
    dist.all_gather(both := [torch.empty_like(tensor) for _ in range(2)], tensor.detach())
    assert_close(*both, rtol=0, atol=0)


@pytest.mark.slow
def test_wrapped_layers_agree_without_broadcasts_of_buffers(tmp_path):
    on_ranks(_wrap_unseeded_layers, 2, tmp_path)


def _wrap_unseeded_layers(rank):
    torch.manual_seed(rank)
    model = torch.nn.Sequential(
        SignProjection(3, 5),
        FourierFeatures(8, 4, sampling="hadamard"),
        FourierLinear(FourierFeatures(8, 16, cosine_only=True), 2),
    )
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        wrapped = DistributedDataParallel(model, broadcast_buffers=False)
    _assert_same_on_ranks(wrapped(torch.linspace(-2, 2, 30).view(10, 3)))


def _shard_unseeded_layers(rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(rank)
    mesh, x = init_device_mesh("cpu", (2,)), torch.linspace(-2, 2, 30).view(10, 3)
    makers = [
        lambda: FourierFeatures(3, 16, cosine_only=True),
        lambda: FourierFeatures(3, 16, sampling="hadamard"),
        lambda: FourierLinear(FourierFeatures(3, 16), 2),
        lambda: SignProjection(3, 16),
    ]
    for make in makers:
        _assert_same_on_ranks(fully_shard(torch.nn.Sequential(make()), mesh=mesh)(x))
        with torch.device("meta"):
            layer = make()
        fully_shard(layer, mesh=mesh).to_empty(device="cpu").reset_parameters()
        _assert_same_on_ranks(layer(x))
    features = fully_shard(FourierFeatures(3, 16), mesh=mesh).fit_scale(torch.randn(50, 3))
    _assert_same_on_ranks(features(x))

    # A centre goes with the frequencies that it was fitted for.
    ball = EnclosingBall(FourierFeatures(3, 16).fit_scale(torch.randn(50, 3)))
    ball.fit_center(x)
    dist.broadcast(first := ball(x).detach(), 0)
    assert_close(fully_shard(ball, mesh=mesh)(x), first)


@pytest.mark.slow
def test_sharded_layers_without_a_seed_agree(tmp_path):
    on_ranks(_shard_unseeded_layers, 2, tmp_path)


class _WithBall(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ball = EnclosingBall(FourierFeatures(3, 16))

    def forward(self, x):
        return self.ball.loss(x)


def _bypass_the_wrapper(rank):
    x = torch.randn(20, 3, generator=torch.Generator().manual_seed(rank))
    for model in EnclosingBall(FourierFeatures(3, 16)), _WithBall():
        ball, wrapped = getattr(model, "ball", model), DistributedDataParallel(model)
        for _ in range(2):
            with wrapped.no_sync():
                wrapped(x).mean().backward()
            wrapped(x).mean().backward()
            _assert_same_on_ranks(ball.center.grad)
            with torch.no_grad():
                wrapped(x)
            with pytest.raises(RuntimeError, match="would not be averaged"):
                ball.loss(x).backward()
        del wrapped
        gc.collect()
        ball.loss(x).backward()

    ball.center.requires_grad_(False)
    wrapped = DistributedDataParallel(ball)
    with pytest.raises(RuntimeError, match="would not be averaged"):
        wrapped.module.loss(x).backward()


@pytest.mark.slow
def test_a_loss_that_data_parallel_would_not_average_is_refused(tmp_path):
    on_ranks(_bypass_the_wrapper, 2, tmp_path)


def test_unsharded_parameters_stay_scalars():
    ball = EnclosingBall(FourierFeatures(3, 8, learn_scale=True))
    assert [p.ndim for p in (*ball.parameters(), *ball.features.parameters())] == [1, 0, 0, 0]
