"""Steps replayed from a graph: a recorded stand-in on the CPU, and CUDA's own on a GPU."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from genfast.gen.networks import has_own_code
from genfast.gen.training import checkpoints
from genfast.gen.training.capturable import HostWatch
from genfast.gen.training.splits import Shard, Unsplit
from genfast.nn import EnclosingBall, FourierFeatures
from tests.gen.pictures import CLASSES, MODES, PICTURES, Apply, painter, reader
from tests.support.data import ANIMALS, DATA, IMAGES
from tests.support.models import quick

from .recorded_graph import stand_in_for_cuda

pytestmark = pytest.mark.filterwarnings("error:.*(CUDA graphs|capturable)")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
_ENCODED = {"encoder": reader()}


class Trainer:
    """Fits on one device, and counts the replays of its last fit."""

    def __init__(self, device, monkeypatch):
        self.device = device
        if device == "cpu":
            self._made = stand_in_for_cuda(monkeypatch)
            return
        self._replay = mock.create_autospec(replay := torch.cuda.CUDAGraph.replay)
        self._replay.side_effect = replay
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", self._replay)
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def _count(self):
        is_real = self.device != "cpu"
        return self._replay.call_count if is_real else sum(graph.replays for graph in self._made)

    def fit(self, data=DATA, network=None, settings=None, **options):
        torch.manual_seed(0)
        steps = {"autoencoder_steps": 6, "ball_steps": 12, "generator_steps": 12}
        model = quick(device=self.device, generator=network and network(), **steps)
        before = self._count()
        model.set_params(**settings or {}).fit(data, **options)
        self.replays = self._count() - before
        return model


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def trainer(request, monkeypatch):
    return Trainer(request.param, monkeypatch)


def _assert_same(found, expected):
    np.testing.assert_equal(found.history, expected.history)
    for part in "ball", "generator":
        assert_close(*(getattr(m, part).state_dict() for m in (found, expected)), rtol=0, atol=0)


def _layers(*more):
    return nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Dropout(), *more, nn.Linear(8, 2))


# Each kind of step runs three times before it is captured.
@pytest.mark.parametrize(
    ("options", "replays"),
    [
        ({}, 6 + 6),
        ({"network": _layers}, 6 + 6),
        ({"data": IMAGES}, 3 + 6 + 9),
        ({"data": ANIMALS, "settings": {"learn_scale": False, "likelihood_steps": 5}}, 6),
        ({"data": np.random.default_rng(0).normal(size=(80, 70))}, 6 + 9),
        ({"data": IMAGES, "settings": {"preset": "frey", "code_dim": 4}}, 3 + 6 + 9),
        ({"data": PICTURES, "network": painter, "settings": MODES["trained"]}, 6 + 9),
        ({"data": PICTURES, "network": painter, "settings": MODES["grouped"]}, 6 + 9),
        ({"data": DATA, "y": np.arange(len(DATA)) % 3}, 6 + 6),
        ({"data": PICTURES, "y": CLASSES, "network": painter, "settings": _ENCODED}, 6 + 9),
    ],
    ids=[
        "array",
        "own",
        "images",
        "table",
        "hadamard",
        "preset",
        "trained",
        "grouped",
        "labels",
        "encoder",
    ],
)
def test_replays_give_the_same_model(options, replays, trainer):
    expected = trainer.fit(**options, cuda_graphs=False)
    assert trainer.replays == 0
    _assert_same(trainer.fit(**options), expected)
    assert trainer.replays == replays


def test_rows_that_stay_on_the_host_are_copied_in(trainer, monkeypatch):
    monkeypatch.setattr("genfast.data.rows._MOST_RESIDENT", DATA.size // 2)
    _assert_same(trainer.fit(cuda_graphs=False), trainer.fit())
    assert trainer.replays == 12


# Rounding alone steers a bias in front of batch normalisation, which moves the codes a little.
@pytest.mark.parametrize(
    ("data", "names"),
    [(DATA, ["ball_loss", "matching", "hinge"]), (IMAGES, ["reconstruction"])],
    ids=["array", "images"],
)
def test_steps_with_tensors_for_numbers_are_the_plain_steps(data, names, monkeypatch):
    settings = {"autoencoder_steps": 6, "ball_steps": 12, "generator_steps": 12}
    expected = quick(**settings).fit(data)
    stand_in_for_cuda(monkeypatch)
    found = quick(**settings).fit(data, cuda_graphs=False)
    for name in names:
        np.testing.assert_allclose(found.history[name], expected.history[name], 1e-4, 1e-6)


@pytest.mark.parametrize("count", [1, 47, 151])
def test_muted_frequencies_count_as_left_out(count):
    ball = EnclosingBall(FourierFeatures(3, 151, dtype=torch.float64)).requires_grad_(False)
    x, split = torch.randn(37, 3, dtype=torch.float64, requires_grad=True), Unsplit()
    shard = split.shard(Shard.whole(ball, torch.randn_like(ball.center) / 20))
    losses = [
        split.matching(split.lowest(shard, each, 151), x, len(x))
        for each in (torch.tensor(count), count)
    ]
    assert_close(*losses, rtol=1e-12, atol=1e-14)
    assert_close(*(torch.autograd.grad(loss, x)[0] for loss in losses), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(
    ("first_wait", "reason"), [(0, "waits for the device"), (3, "could not be captured")]
)
def test_training_goes_on_after_a_failure_and_says_so_once(first_wait, reason, trainer):
    def network():
        steps = itertools.count()  # Three warm up.

        def waiting(x):
            waits = torch.is_grad_enabled() and next(steps) >= first_wait
            return x + 0 * x.sum().item() if waits else x

        return _layers(Apply(waiting))

    expected = trainer.fit(network=network, cuda_graphs=False)
    with pytest.warns(RuntimeWarning, match=f"without CUDA graphs.*{reason}") as seen:
        found = trainer.fit(network=network, cuda_graphs=True)
    assert sum("CUDA graphs" in str(warning.message) for warning in seen) == 1
    assert trainer.replays == 6
    _assert_same(found, expected)


def test_own_code_is_skipped_only_on_request(trainer):
    def annealed():
        calls = itertools.count(1)
        return _layers(Apply(lambda x: x / next(calls)))

    with pytest.warns(RuntimeWarning, match="cuda_graphs=True"):
        found = trainer.fit(network=annealed)
    _assert_same(found, trainer.fit(network=annealed, cuda_graphs=False))
    trainer.fit(network=lambda: _layers(Apply(torch.sin)), cuda_graphs=True)
    assert trainer.replays == 12


def test_what_counts_as_own_code():
    hooked, clipped, patched = _layers(), _layers(), _layers()
    hooked[0].register_forward_pre_hook(print)
    clipped[0].weight.register_hook(torch.tanh)
    patched[2].forward = torch.sin
    assert all(map(has_own_code, [hooked, clipped, patched, type("Mine", (nn.Tanh,), {})()]))
    assert not has_own_code(_layers(FourierFeatures(8, 4)))


def test_what_counts_as_a_wait():
    def waits(function):
        x = torch.ones(3)
        with HostWatch(x.device) as watch:
            function(x)
        return bool(watch.waits)

    reads = [lambda x: bool(x[0]), lambda x: x[x > 0], torch.nonzero, lambda x: x.to("meta")]
    assert all(map(waits, [*reads, lambda x: x.new_tensor([1.0])]))
    assert not waits(lambda x: x[x.long()].double().copy_(x).topk(2))


@pytest.mark.parametrize(
    ("options", "saves", "replays"),
    [
        ({"network": _layers}, 1, 2 + 3 + 6),
        ({"network": _layers}, 17, 3),
        ({"data": IMAGES}, 1, 2 + 6 + 9),
        ({"data": PICTURES, "network": painter, "settings": MODES["trained"]}, 17, 4),
    ],
    ids=["in the ball", "in the generator", "in the autoencoder", "with trained frequencies"],
)
def test_a_resumed_fit_is_captured_and_gives_the_same_bits(
    options, saves, replays, trainer, monkeypatch, tmp_path
):
    expected = trainer.fit(**options)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with (
        mock.patch("os.fsync", side_effect=[*[None] * saves, KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        trainer.fit(**options, checkpoint=tmp_path / "state")
    _assert_same(trainer.fit(**options, checkpoint=tmp_path / "state"), expected)
    assert trainer.replays == replays


def _adam_step(x):
    x.grad = torch.ones_like(x)
    torch.optim.Adam([x], fused=True).step()


def _hidden_wait(x):
    with contextlib.suppress(RuntimeError):
        x.sum().item()


@pytest.mark.parametrize(
    "step",
    [
        _adam_step,
        _hidden_wait,
        torch.nonzero,
        lambda x: x[x > 0],
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.new_tensor([1.0]),
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_torch_does(step, monkeypatch):
    stand_in_for_cuda(monkeypatch)
    x, graph = torch.ones(3), torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(graph):
        step(x)
    with pytest.raises(RuntimeError, match="a replay needs"):
        graph.replay()


def test_the_stand_in_does_not_keep_its_inputs_alive(monkeypatch):
    stand_in_for_cuda(monkeypatch)
    x = torch.ones(3)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        doubled = 2 * x
    graph.replay()
    assert doubled.tolist() == [2, 2, 2]
    del x
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()


def test_a_bad_choice_is_refused():
    with pytest.raises(ValueError, match="cuda_graphs"):
        quick().fit(DATA, cuda_graphs="on")
