"""A fit that a release began ends as it would have ended there."""

import json
import zipfile

import pytest

import genfast
from genfast.io import tensors as storage

from .unfinished import FITS, SAVED, STEPS, fitted, results

each_format = pytest.mark.parametrize("version", [6, 7, 8])


def _unpack(version, folder):
    with zipfile.ZipFile(SAVED / f"unfinished-{version}.zip") as archive:
        archive.extractall(folder)


def _assert_as_released(model, file):
    expected = json.loads(file.read_text())
    assert results(model) == {
        name: pytest.approx(values, rel=1e-4, abs=1e-5, nan_ok=True)
        for name, values in expected.items()
    }


@each_format
@pytest.mark.parametrize("name", FITS)
def test_a_checkpoint_takes_its_remaining_steps(version, name, tmp_path):
    _unpack(version, tmp_path)
    checkpoint = tmp_path / f"{name}.checkpoint"
    about = storage.read(checkpoint, "checkpoint")[1]
    assert about["format_version"] == version
    assert 0 < sum(about["steps_done"].values()) < sum(STEPS.values())
    _assert_as_released(fitted(name, checkpoint), tmp_path / f"{name}.json")


@each_format
def test_a_model_of_that_format(version, tmp_path):
    _unpack(version, tmp_path)
    _assert_as_released(genfast.load(tmp_path / "preset.model"), tmp_path / "preset.json")
