"""Layers and estimators that a release pickled whole. These are the tests' own files."""

import functools
import io
import json
import pickle
import zipfile

import pytest
import torch

import genfast

from .record import SAVED, outputs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def each_saved(prefix, suffix):
    found = [
        pytest.param(file, id=f"{archive.stem}-{file.stem}")
        for archive in sorted(SAVED.glob("pickles-*.zip"))
        for file in zipfile.Path(archive).iterdir()
        if file.name.startswith(prefix) and file.suffix == suffix
    ]
    assert found
    return pytest.mark.parametrize("file", found)


def _assert_as_released(thing, file):
    expected = json.loads((file.parent / f"{file.stem}.json").read_text())
    # A byte may round the other way on another processor.
    slack = 1 if expected[-1] == ["ndarray", "uint8"] else 1e-4
    for place, (found, saved) in enumerate(zip(outputs(thing), expected, strict=True)):
        near = functools.partial(pytest.approx, rel=1e-4, abs=1e-3 if place else slack, nan_ok=True)
        assert found == [cell if isinstance(cell, str) else near(cell) for cell in saved]


@each_saved("", ".pickle")
def test_a_pickle_gives_its_results_and_pickles_again(file):
    thing = pickle.loads(file.read_bytes())
    _assert_as_released(thing, file)
    _assert_as_released(pickle.loads(pickle.dumps(thing)), file)
    assert type(thing).__name__ in repr(thing)


@each_saved("", ".pt")
def test_a_whole_layer_opens_with_only_the_public_classes_allowed(file):
    layers = [getattr(genfast.nn, name) for name in genfast.nn.__all__]
    with torch.serialization.safe_globals([*layers, genfast.HadamardFrequencies]):
        _assert_as_released(torch.load(io.BytesIO(file.read_bytes()), weights_only=True), file)


@each_saved("GEN-array", ".pickle")
def test_a_pickled_model_remembers_what_was_left_out(file, tmp_path):
    model = pickle.loads(file.read_bytes())
    asked = model.get_params()
    model.save(tmp_path)
    assert genfast.load(tmp_path).get_params() == asked
    assert (asked["scale"], asked["batch_size"]) == (None, 8)
    # As the `load` of a release without `asked` and `_shown` would have left it.
    state = vars(pickle.loads(file.read_bytes())) | model.settings
    del state["_fitted"].requested
    state.pop("_shown", None)
    (loaded := genfast.GEN.__new__(genfast.GEN)).__setstate__(state)
    assert (loaded.scale, loaded.get_params()) == (model.settings["scale"], asked)


@each_saved("GEN", ".pickle")
def test_a_pickled_model_saves_as_a_file(file, tmp_path):
    model = pickle.loads(file.read_bytes())
    model.save(tmp_path)
    own = torch.nn.Linear(16, 3) if file.stem == "GEN-own" else None
    _assert_as_released(genfast.load(tmp_path, generator=own), file)
