"""Commands that meet each other, a finished run, a limit or Ctrl-C."""

import errno
import io
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import genfast
from genfast.cli import formats
from tests.io.test_locks import claimed_elsewhere
from tests.support.data import ANIMALS, DATA, IMAGES, write_folder
from tests.support.models import quick
from tests.support.programs import ROOT

pytestmark = pytest.mark.usefixtures("no_pictures")

SAVED = ROOT / "tests/saved"
DEEP = np.random.default_rng(0).integers(4001, size=(20, 8, 8), dtype=np.uint16)


def _names(folder="."):
    return {path.name for path in Path(folder).iterdir()}


def test_an_output_has_one_writer(command, refused):
    model = quick().fit(DATA)
    with claimed_elsewhere(Path("run/model.safetensors")):
        for option in "", "--overwrite", "--resume":
            refused(f"train data.npy -o run {option}", "run is in use")
        with pytest.raises(OSError, match="in use"):
            model.save("run")
    with claimed_elsewhere(Path("state")), pytest.raises(OSError, match="in use"):
        model.fit(DATA, checkpoint="state")
    with claimed_elsewhere(Path("new.npy")):
        refused("sample run -o new.npy", "new.npy is in use")
    assert _names() == {"data.npy"}
    command("train data.npy -o run")
    assert not [name for name in _names("run") if name.startswith(".")]


@pytest.mark.parametrize("kind", ["npy", "csv"])
def test_a_finished_run_resumes_only_as_it_was(kind, command, refused):
    np.save("other.npy", DATA[1:])
    ANIMALS.to_csv("data.csv", index=False)
    ANIMALS.assign(eggs=2 * ANIMALS.eggs).to_csv("other.csv", index=False)
    command(f"train data.{kind} -o run --nu 0.1")
    for other in "other.npy", "other.csv":
        refused(f"train {other} -o run --resume", "on other data")
    refused(f"train data.{kind} -o run --resume --nu 0.2", "nu=0.1, not 0.2")
    assert "nothing to resume" in command(f"train data.{kind} -o run --resume").out


def test_a_finished_run_that_does_not_record_its_data(refused):
    quick().fit(DATA).save("run/")
    refused("train data.npy -o run --resume", "does not record its data")


@pytest.mark.parametrize(
    ("model", "output"),
    [("model-1", "a/b.npy"), ("model-1", "b.csv"), ("table-2", "b.tsv"), ("codes-2", "a/b")],
)
def test_too_many_samples(model, output, refused, monkeypatch):
    shutil.copy(SAVED / f"{model}.safetensors", "model")
    refused(f"sample model -n 100000000000 -o {output}", "of memory, and the limit")

    def sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", sync)
    refused(f"sample model -n 20 -o {output}", "No space left")
    assert _names() == {"data.npy", "model"}


def test_new_deep_images_are_scaled_as_in_training(command):
    def scores(run, folder):
        printed = command(f"score {run} {folder} --device cpu").out
        return np.float32(pd.read_csv(io.StringIO(printed)).score)

    command(f"train {write_folder(Path('all'), DEEP)} -o run")
    expected = genfast.load("run").score(formats.read(Path("all"))[0])
    np.testing.assert_equal(scores("run", "all"), expected)
    dark = write_folder(Path("dark"), DEEP[:2] // 2)
    pixels = (255 * (DEEP[:2] // 2 - float(DEEP.min())) / np.ptp(DEEP)).round()
    np.testing.assert_allclose(scores("run", dark), genfast.load("run").score(pixels), atol=1e-6)
    (model := quick().fit(DEEP)).save("own_units")
    np.testing.assert_allclose(scores("own_units", "all"), model.score(DEEP), atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that is not UTF-8")
def test_file_names_are_printed_as_text(command):
    Path("odd").mkdir()
    for name in " =1.png", "a\r=1.png", os.fsdecode(b"b\xff.png"):
        Image.fromarray(IMAGES[0]).save(Path("odd", name))
    printed = command(f"score {SAVED / 'codes-2.safetensors'} odd").out
    assert list(pd.read_csv(io.StringIO(printed)).file) == ["' =1.png", "a\r=1.png", r"b\udcff.png"]


def _raises(_):
    signal.raise_signal(signal.SIGINT)


def _raises_another_error(_):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("sync", [_raises, _raises_another_error])
def test_ctrl_c_while_a_file_is_written(sync, attempt, monkeypatch):
    monkeypatch.setattr("os.fsync", sync)
    # In the child, torch must not wait for threads that only the parent has.
    torch.set_num_threads(1)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os._exit(
                attempt(f"sample {SAVED / 'model-1.safetensors'} -o a/b.npy --device cpu").exit
            )
        finally:
            os._exit(1)
    started = time.monotonic()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 130
    assert time.monotonic() - started < 20
    assert _names() == {"data.npy"}
