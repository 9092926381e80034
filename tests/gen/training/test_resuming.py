import errno
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import genfast
from genfast.cli import app
from genfast.gen.training import checkpoints
from genfast.io import tensors as storage
from tests.gen.pictures import MODES, PICTURES, on_pictures
from tests.support.data import ANIMALS, DATA, IMAGES
from tests.support.models import coded, quick, writing_format


@pytest.fixture
def fail_on_write(monkeypatch):
    """Every step writes a checkpoint, until the one with this number fails."""
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", 0)

    def arrange(number, error):
        calls = iter(range(1, 1000))

        def sync(_):
            if next(calls) == number:
                raise error

        monkeypatch.setattr("os.fsync", sync)

    return arrange


def _assert_same_file(first, second):
    torch.testing.assert_close(load_file(first), load_file(second), rtol=0, atol=0, equal_nan=True)


def _with_dropout():
    torch.manual_seed(0)
    layers = (
        torch.nn.Linear(16, 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.Dropout(),
        torch.nn.Linear(8, 2),
    )
    return quick(generator=torch.nn.Sequential(*layers))


def _channels_last():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Linear(16, 2 * 14 * 14), nn.Unflatten(1, (2, 14, 14)), nn.Conv2d(2, 1, 3)
    network = nn.Sequential(*layers, nn.Sigmoid()).to(memory_format=torch.channels_last)
    return on_pictures(generator=network, **MODES["trained"])


@pytest.mark.parametrize(
    ("make", "data", "write"),
    [
        *((coded, IMAGES, write) for write in (3, 6, 9, 16, 25, 35)),
        (quick, DATA, 14),
        *((lambda: quick(likelihood_steps=12), ANIMALS, write) for write in (14, 30)),
        (_with_dropout, DATA, 14),
        (_channels_last, PICTURES, 11),
        (lambda: on_pictures(**MODES["trained"]), PICTURES, 11),
    ],
)
def test_a_full_disk_costs_only_the_last_steps(make, data, write, fail_on_write, tmp_path):
    make().fit(data).save(tmp_path / "unbroken")
    fail_on_write(write, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError, match=r"cannot write .*state: No space"):
        make().fit(data, checkpoint=tmp_path / "state")
    assert (
        sum(storage.read(tmp_path / "state", "checkpoint")[1]["steps_done"].values()) == write - 1
    )
    make().fit(data, checkpoint=tmp_path / "state").save(tmp_path / "resumed")
    _assert_same_file(tmp_path / "unbroken", tmp_path / "resumed")


def test_a_checkpoint_keeps_the_device_s_generator_but_may_lack_it(monkeypatch, tmp_path):
    _with_dropout().fit(DATA, checkpoint=tmp_path / "older")
    stand_in = torch.Generator().manual_seed(1)
    monkeypatch.setattr("genfast.gen.training.generator._global_rng_of", lambda _: stand_in)
    model = _with_dropout()
    model.generator.register_forward_hook(lambda *_: stand_in.manual_seed(7) and None)
    model.fit(DATA, checkpoint=tmp_path / "newer")
    seeds = []
    for name in "older", "newer":
        model = _with_dropout()
        stand_in.manual_seed(1)
        model.generator.register_forward_hook(lambda *_: seeds.append(stand_in.initial_seed()))
        model.fit(DATA, checkpoint=tmp_path / name)
        assert (7 in seeds) == (name == "newer")


def test_the_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    quick().fit(DATA, checkpoint=(file := tmp_path / "state"))
    before = file.read_bytes()
    with pytest.raises(ValueError, match=r"nu=0\.02, not 0\.1"):
        quick(nu=0.1).fit(DATA, checkpoint=file)
    with pytest.raises(ValueError, match="other data"):
        quick().fit(DATA[1:], checkpoint=file)
    with pytest.raises(ValueError, match="is a checkpoint, not a model"):
        genfast.load(file)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "other",
    [ANIMALS.assign(eggs=2 * ANIMALS.eggs), ANIMALS.rename(columns={"eggs": "legs"})],
    ids=["units", "names"],
)
def test_a_table_that_encodes_alike_is_still_other_data(other, tmp_path):
    quick().fit(ANIMALS, checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match="other data"):
        quick().fit(other, checkpoint=tmp_path / "state")


@pytest.mark.parametrize("data", [DATA, IMAGES, ANIMALS], ids=["array", "images", "table"])
def test_with_float64_as_the_default_type(data, fail_on_write, tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        model = coded(generator_steps=4, likelihood_steps=2, ball_steps=2).fit(data)
        fail_on_write(5, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(data, checkpoint=tmp_path / "state")
        expected = model.score(model.sample(5, seed=0))
        model.fit(data, checkpoint=tmp_path / "state").save(tmp_path)
        loaded = genfast.load(tmp_path)
        np.testing.assert_equal(loaded.score(loaded.sample(5, seed=0)), expected)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_equal(genfast.load(tmp_path).score(data), model.score(data))


def test_a_diverged_fit_keeps_its_last_good_checkpoint(fail_on_write, tmp_path):
    with pytest.raises(FloatingPointError, match="lower learning rate"):
        quick(lr=1e30).fit(DATA, checkpoint=tmp_path / "state")
    tensors, _ = storage.read(tmp_path / "state", "checkpoint")
    assert all(t.isfinite().all() for key, t in tensors.items() if "hinge" not in key)


@pytest.mark.slow
def test_ctrl_c_and_a_kill(tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    train = ["train", str(tmp_path / "data.npy"), "--device=cpu", "-o"]
    settings = "--num-frequencies=64 --ball-steps=150 --generator-steps=400 --batch-size=16"
    checkpoint = tmp_path / "run/checkpoint.safetensors"
    for options, stop in (settings, signal.SIGINT), ("--resume", signal.SIGKILL):
        before = checkpoint.exists() and checkpoint.read_bytes()
        with subprocess.Popen(
            [sys.executable, "-m", "genfast", *train, tmp_path / "run", *options.split()],
            stderr=subprocess.PIPE,
        ) as run:
            while run.poll() is None and before == (
                checkpoint.exists() and checkpoint.read_bytes()
            ):
                time.sleep(0.005)
            run.send_signal(stop)
            assert (b"--resume goes on" in run.communicate()[1]) == (stop == signal.SIGINT)
    app([*train, str(tmp_path / "run"), "--resume"], standalone_mode=False)
    assert not checkpoint.exists()
    seed = f"--seed={genfast.load(tmp_path / 'run').settings['seed']}"
    app([*train, str(tmp_path / "unbroken"), *settings.split(), seed], standalone_mode=False)
    _assert_same_file(*(tmp_path / name / "model.safetensors" for name in ("run", "unbroken")))


def test_a_checkpoint_of_format_4_keeps_its_default_steps(fail_on_write, tmp_path):
    data, path = np.tile(PICTURES, (40, 1, 1)), tmp_path / "state"
    fail_on_write(2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        genfast.GEN(autoencoder_steps=6000, seed=0).fit(data, checkpoint=path)
    tensors, about = storage.read(path, "checkpoint")
    about["settings"]["autoencoder_steps"] = None
    for name in "step_frequencies", "trained_frequencies", "likelihood_steps":
        del about["settings"][name]
    del about["resolved"]
    with writing_format(4):
        storage.write(path, tensors, about, "checkpoint")
    fail_on_write(2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        genfast.GEN(seed=0).fit(data, checkpoint=path)
    assert storage.read(path, "checkpoint")[1]["steps_done"] == {"autoencoder": 2}


def test_a_checkpoint_keeps_the_defaults_that_its_fit_began_with(
    fail_on_write, tmp_path, monkeypatch
):
    expected = quick().fit(DATA)
    fail_on_write(2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        quick().fit(DATA, checkpoint=tmp_path / "state")
    for name, value in {"WIDE": 0, "_NARROW": 0, "_HELD_OUT_SHARE": 0.5}.items():
        monkeypatch.setattr(f"genfast.gen.defaults.{name}", value)
    resumed = quick().fit(DATA, checkpoint=tmp_path / "state")
    assert resumed.settings == expected.settings != quick().fit(DATA).settings
    np.testing.assert_equal(resumed.sample(5, seed=0), expected.sample(5, seed=0))
