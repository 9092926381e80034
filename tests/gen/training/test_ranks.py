"""Fits shared among gloo ranks on loopback, against one process."""

import contextlib
import copy
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.cli import devices
from genfast.gen.training.ball import SplitBall
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.gen.training.process_group import ProcessGroup
from genfast.gen.training.splits import BatchSplit, Shard, Unsplit, split_named
from genfast.io import tensors as storage
from genfast.nn import EnclosingBall, FourierFeatures
from genfast.nn._ball_solver import FrankWolfe
from tests.gen.pictures import MODES, PICTURES, on_pictures
from tests.io.test_locks import claimed_elsewhere
from tests.support.data import ANIMALS
from tests.support.ranks import LOOPBACK, on_ranks

CPU = torch.device("cpu")
SPLITS = "batch", "frequencies"


def _problem(sampling):
    """37 rows and 151 frequencies, which no group divides evenly."""
    torch.manual_seed(0)
    data, x = torch.randn(51, 5), (1.3 * torch.randn(37, 5)).requires_grad_()
    ball = EnclosingBall(
        FourierFeatures(5, 151, scale=0.5, learn_scale=True, sampling=sampling), nu=0.3
    )
    ball.fit_center(data)
    ball.fit_radius(data)
    return data, x, ball


def _compare_generator_loss(split, sampling):
    data, x, ball = _problem(sampling)
    waves = ball.requires_grad_(False).features.freq, ball.features.scale
    options = {"target": F.mean_embedding(data, *waves), "hinge_weight": 0.7, "return_terms": True}
    expected = F.generator_loss(x, *waves, ball.center, ball.radius_sq, **options)
    target = SplitBall(ball, split, 151).feature_sum(data) / len(data)
    shard, whole = (each.shard(Shard.whole(ball, target, 0.7)) for each in (split, Unsplit()))
    mine = split.rows(len(x))
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as exchanges:
        found = split.terms(shard, x[mine], len(x))
        grad = torch.autograd.grad(found[0], x)[0]
    assert_close(found, expected, rtol=1e-5, atol=1e-7)
    assert_close(grad[mine], torch.autograd.grad(expected[0], x)[0][mine], rtol=1e-4, atol=1e-7)
    sizes = [call.args[0].numel() for call in exchanges.call_args_list]
    assert sizes == ([2 * 151 + 1] if isinstance(split, BatchSplit) else [37 + 1, 37 * 5])
    for count in (1, 47) if sampling == "independent" else ():
        losses = [
            each.matching(each.lowest(part, count, 151), rows, len(x))
            for each, part, rows in [(split, shard, x[mine]), (Unsplit(), whole, x)]
        ]
        assert_close(*losses, rtol=1e-5, atol=1e-7)
        assert_close(
            *(torch.autograd.grad(each, x)[0][mine] for each in losses), rtol=1e-4, atol=1e-7
        )


def _compare_ball_loss(split, sampling):
    data, x, expected = _problem(sampling)
    shared = SplitBall(ball := copy.deepcopy(expected), split, 151)
    assert_close(shared.feature_sum(data) / len(data), expected.center)
    solver = FrankWolfe(ball.center, ball.features.parameters(), ball.nu, 1)
    expected.fit_radius(x)
    expected.loss(x).backward()
    assert_close(shared.backward(solver, x.detach()), expected.loss(x))
    assert_close(*(ball.features.log_gain.grad for ball in (shared.ball, expected)))
    assert_close(*(b.center.grad.view(2, -1)[:, shared.columns] for b in (shared.ball, expected)))


def _compare_losses(rank):
    first, second, unused = parameters = [torch.nn.Parameter(torch.zeros(n)) for n in (2, 3, 4)]
    (second if rank else first).sum().backward()
    ProcessGroup.default(CPU).sum_gradients(parameters)
    assert (first.grad.tolist(), unused.grad) == ([1, 1], None)
    assert second.grad.tolist() == [dist.get_world_size() - 1] * 3
    for split in SPLITS:
        for sampling in "independent", "hadamard":
            _compare_generator_loss(split_named(split, CPU), sampling)
            _compare_ball_loss(split_named(split, CPU), sampling)


@pytest.mark.parametrize("count", [2, 3])
def test_losses_and_gradients_are_one_process_s(count, tmp_path):
    on_ranks(_compare_losses, count, tmp_path)


def _model(**settings):
    quick = {"num_frequencies": 201, "ball_steps": 30, "generator_steps": 30, "batch_size": 65}
    return genfast.GEN(**{"seed": 0, "lr": 1e-3} | quick | settings)


def _assert_alike(found, expected):
    for name, values in expected.history.items():
        np.testing.assert_allclose(found.history[name], values, rtol=1e-2, atol=1e-4)
    np.testing.assert_allclose(found.sample(50, seed=0), expected.sample(50, seed=0), atol=0.02)


def _assert_same_on_all_ranks(model):
    ProcessGroup.default(CPU).require_same("samples", model.sample(5, seed=0).tolist())
    ProcessGroup.default(CPU).require_same("ball", model.ball.center.tolist())


def _compare_fits(rank, checkpoint):
    rng = np.random.default_rng(0)
    for shape, settings in [
        ((2,), {}),
        ((70,), {}),
        ((8, 8), {"code_dim": 4, "autoencoder_steps": 5}),
        ((5,), {"step_frequencies": 50}),
        ((5,), {"trained_frequencies": 20}),
    ]:
        data, labels = rng.normal(size=(300, *shape)), np.arange(300) % 3 if shape == (5,) else None
        expected = _model(**settings).fit(data, labels)
        for split in SPLITS:
            found = _model(**settings).fit(data, labels, split=split)
            _assert_alike(found, expected)
            _assert_same_on_all_ranks(found)

    for settings in MODES.values():
        expected = on_pictures(generator_steps=5, **settings).fit(PICTURES)
        for split in SPLITS:
            found = on_pictures(generator_steps=5, **settings).fit(PICTURES, split=split)
            np.testing.assert_allclose(*(m.history["matching"] for m in (found, expected)), 0, 1e-3)
            _assert_same_on_all_ranks(found)

    steps = {"ball_steps": 5, "likelihood_steps": 8, "generator_steps": 4}
    expected = _model(**steps).fit(ANIMALS)
    for split in SPLITS:
        found = _model(**steps).fit(ANIMALS, split=split)
        np.testing.assert_allclose(*(m.history["likelihood"] for m in (found, expected)), 1e-3)
        np.testing.assert_allclose(*(m.history["matching"] for m in (found, expected)), 0, 5e-3)
        ProcessGroup.default(CPU).require_same("samples", found.sample(5, seed=0).to_csv())

    data = rng.normal(size=(300, 2))
    torch.manual_seed(rank)
    for split in SPLITS:
        layers = (
            torch.nn.Linear(16, 9),
            torch.nn.BatchNorm1d(9),
            torch.nn.Dropout(),
            torch.nn.Linear(9, 2),
        )
        own = _model(generator=torch.nn.Sequential(*layers), seed=None)
        _assert_same_on_all_ranks(own.fit(data, split=split))
    with (
        contextlib.nullcontext() if rank else claimed_elsewhere(checkpoint),
        pytest.raises((OSError, RuntimeError), match="another rank" if rank else "in use"),
    ):
        _model().fit(data, checkpoint=checkpoint, split="batch")
    with pytest.raises(ValueError, match="same data"):
        _model().fit(data + rank, split="batch")
    with pytest.raises(ValueError, match="same settings"):
        _model(seed=rank).fit(data, split="batch")
    with pytest.raises(ValueError, match="num_frequencies above 64"):
        _model(sampling="hadamard", num_frequencies=64).fit(data, split="frequencies")


def test_whole_fits_are_one_process_s(tmp_path):
    on_ranks(_compare_fits, 2, tmp_path, tmp_path / "checkpoint")


class _InterruptedError(Exception):
    pass


def _fit_until(stop, path, split):
    """Writes every checkpoint that it can, and stops before this step of the whole fit."""
    data, calls = np.random.default_rng(0).normal(size=(300, 70)), iter(range(999))
    steps = TrainingLoop.steps

    def interrupted(*arguments):
        for step in steps(*arguments):
            if next(calls) == stop:
                raise _InterruptedError
            yield step

    with (
        mock.patch("genfast.gen.training.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0),
        mock.patch.object(TrainingLoop, "steps", interrupted),
    ):
        return _model().fit(data, checkpoint=path, split=split)


def _interrupt(rank, path, split, stop):
    with pytest.raises(_InterruptedError):
        _fit_until(stop, path, split)


def test_a_checkpoint_resumes_on_other_numbers_of_ranks(tmp_path):
    path = tmp_path / "checkpoint"
    on_ranks(_interrupt, 2, tmp_path, path, "frequencies", 28)
    assert storage.read(path, "checkpoint")[1]["steps_done"] == {"ball": 25}
    on_ranks(_interrupt, 3, tmp_path, path, "batch", 20)
    assert 0 < storage.read(path, "checkpoint")[1]["steps_done"]["generator"] < 30
    _assert_alike(_fit_until(None, path, None), _fit_until(None, None, None))


def test_the_command_says_when_a_split_has_no_launcher():
    with (
        pytest.warns(UserWarning, match="torchrun"),
        devices.launched("cpu", "batch") as (_, group),
    ):
        assert group.size == 1


def test_a_split_needs_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        _model().fit(np.eye(3), split="batch")


@pytest.mark.parametrize("backend", [None, "nccl", "cuda:nccl"])
def test_a_group_with_only_nccl_refuses_a_fit_on_the_cpu(backend, monkeypatch):
    def as_on_a_gpu(backend):
        with mock.patch("torch._C._get_accelerator", return_value=torch.device("cuda")):
            config = dist.BackendConfig(dist.Backend(backend or "undefined"))
        monkeypatch.setattr(dist, "get_backend_config", lambda: str(config))

    for name, value in {"is_initialized": True, "get_rank": 0, "get_world_size": 2}.items():
        monkeypatch.setattr(dist, name, lambda value=value: value)
    as_on_a_gpu(backend)
    with pytest.raises(ValueError, match="NCCL needs a GPU"):
        _model().fit(np.eye(3), split="batch")
    assert ProcessGroup.default(torch.device("cuda")).size == 2
    as_on_a_gpu("cpu:gloo,cuda:nccl")
    assert ProcessGroup.default(CPU).size == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")
def test_torchrun_with_a_rank_that_dies(tmp_path):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(300, 2)))
    launch = "torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --local-addr=127.0.0.1"
    train = "train data.npy -o run --device=cpu --num-frequencies=64 --ball-steps=9"
    arguments = f"-m {launch} --rdzv-endpoint=127.0.0.1:0 -m genfast {train} --generator-steps=200"
    command = [sys.executable, *arguments.split()]
    options = {"cwd": tmp_path, "env": os.environ | LOOPBACK, "text": True}
    checkpoint, deadline = tmp_path / "run/checkpoint.safetensors", time.monotonic() + 120
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as job:
        while not checkpoint.exists() and job.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        assert job.wait(60) != 0
    assert storage.read(checkpoint, "checkpoint")[1]["steps_done"]["ball"] > 0
    assert not (tmp_path / "run/model.safetensors").exists()

    again = [*command, "--resume", "--split=frequencies"]
    done = subprocess.run(again, capture_output=True, timeout=200, **options)
    assert (done.returncode, done.stdout.count("on each of 2 ranks")) == (0, 1), done.stderr
    assert genfast.load(tmp_path / "run").sample(3).shape == (3, 2)
