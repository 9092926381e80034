"""Objects that are pickled whole, now or by a release. These are the tests' own files."""

import copy
import functools
import io
import json
import pickle
import pickletools
import zipfile

import pytest
import torch
from torch.nn.utils import prune

import genfast
from genfast._utils import pickling

from .record import SAVED, makers, outputs

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore:samples are blurry",
    "ignore:identifiers or free text",
    "ignore:.*numbers its rows",
)
PUBLIC = {
    (module.__name__, name)
    for module in (genfast, genfast.nn, genfast.sklearn)
    for name in module.__all__
}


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


@each_saved(("GEN-array", "GEN-loaded"), ".pickle")
def test_a_pickled_model_remembers_what_was_left_out(file, tmp_path):
    model = pickle.loads(file.read_bytes())
    given = model.get_params()
    model.save(tmp_path)
    assert genfast.load(tmp_path).get_params() == given
    assert (model.scale, given["scale"], given["batch_size"]) == (None, None, 8)


@pytest.mark.parametrize("name", ["array", "table"])
def test_a_released_report_opens_and_writes_its_page(name, tmp_path):
    """They are of `evaluate` on the two halves of `X` and of `_kinds()`, in record.py."""
    with zipfile.ZipFile(SAVED / "reports-eb3f782.zip") as archive:
        report = pickle.loads(archive.read(f"{name}.pickle"))
        columns, shown = json.loads(archive.read(f"{name}.json"))
    assert [*report.columns.values()] == columns
    assert [column.show(1.0) for column in report._details.columns] == shown
    assert "column error" in repr(report)
    report.to_html(tmp_path / "report.html", show_real=True)


class _Attributes:
    """Takes a model's state as its pickle has it."""


class _WithoutMigration(pickle.Unpickler):
    def find_class(self, module, name):
        return _Attributes if name == "GEN" else super().find_class(module, name)


def test_a_model_that_was_loaded_and_pickled_before_format_4():
    """Its attributes had all the values that its fit used."""
    content = zipfile.Path(SAVED / "pickles-6ccb1ad.zip", "GEN-array.pickle").read_bytes()
    model, state = pickle.loads(content), vars(_WithoutMigration(io.BytesIO(content)).load())
    (loaded := genfast.GEN.__new__(genfast.GEN)).__setstate__(state | model.settings)
    assert loaded.get_params() == model.get_params()


@each_saved("GEN", ".pickle")
def test_a_pickled_model_saves_as_a_file(file, tmp_path):
    model = pickle.loads(file.read_bytes())
    model.save(tmp_path)
    own = {
        "GEN-own": {"generator": torch.nn.Linear(16, 3)},
        "GEN-encoder": {"encoder": torch.nn.Linear(3, 2)},
    }
    _assert_as_released(genfast.load(tmp_path, **own.get(file.stem, {})), file)


def _classes_named(content):
    """In protocol 2, each class is the argument of one opcode."""
    found = (text for code, text, _ in pickletools.genops(content) if code.name == "GLOBAL")
    return {tuple(text.split()) for text in found}


@pytest.mark.parametrize("name", makers())
def test_a_new_pickle_has_a_version_and_names_only_public_classes(name, monkeypatch):
    content = pickle.dumps(thing := makers()[name](), protocol=2)
    ours = {path for path in _classes_named(content) if path[0].startswith("genfast")}
    assert (type(thing).__module__, type(thing).__name__) in ours
    assert ours <= PUBLIC
    expected = json.dumps(outputs(thing))
    for twin in pickle.loads(content), copy.copy(thing), copy.deepcopy(thing):
        assert json.dumps(outputs(twin)) == expected
    monkeypatch.setattr(pickling, "FORMAT_VERSION", 99)
    with pytest.raises(ValueError, match=r"pickled \w+ has format version 99.* upgrade genfast"):
        pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_model_opens_with_only_its_class_allowed(zipped):
    """Unless the file is zipped, torch fills the tensors in after it has made the objects."""
    model = makers()["GEN-codes"]()
    torch.save(model, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    with torch.serialization.safe_globals([genfast.GEN]):
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert outputs(loaded) == outputs(model)


def test_a_pickled_model_keeps_its_generators_type_and_the_users_attributes():
    model = makers()["GEN-array"]()
    model.generator.layers.double()
    model.note = "mine"
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.note, twin.generator.layers[0].weight.dtype) == ("mine", torch.float64)
    assert twin.generator is twin._fitted.generator
    assert repr(pickle.loads(pickle.dumps(genfast.GEN(nu=0.1)))) == repr(genfast.GEN(nu=0.1))


def _doubled(module, inputs, output):
    return 2 * output


CHANGES = {
    "hook": lambda model: model.generator.register_forward_hook(_doubled),
    "ball-hook": lambda model: model.ball.register_forward_hook(_doubled),
    "pruned": lambda model: prune.l1_unstructured(model.generator.layers[0], "weight", 0.5),
    "frozen": lambda model: model.generator.requires_grad_(False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_pickled_model_keeps_what_the_user_did_to_its_networks(change):
    CHANGES[change](model := makers()["GEN-array"]())
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert outputs(twin) == outputs(model)
    assert next(twin.generator.parameters()).requires_grad == (change != "frozen")


@pytest.mark.parametrize("change", CHANGES)
def test_a_released_pickle_keeps_what_the_user_did_to_its_networks(change):
    content = zipfile.Path(SAVED / "pickles-eb3f782.zip", "GEN-array.pickle").read_bytes()
    state = vars(_WithoutMigration(io.BytesIO(content)).load())
    CHANGES[change](state["_fitted"])
    CHANGES[change](expected := pickle.loads(content))
    (model := genfast.GEN.__new__(genfast.GEN)).__setstate__(state)
    assert outputs(model) == outputs(expected)


def test_a_pickled_model_of_a_table_keeps_its_generators_type():
    (model := makers()["GEN-table"]()).generator.double()
    assert outputs(pickle.loads(pickle.dumps(model))) == outputs(model)


@each_saved("GEN", ".pickle")
def test_an_unchanged_model_of_a_release_pickles_again_as_plain_data(file):
    named = _classes_named(pickle.dumps(pickle.loads(file.read_bytes()), protocol=2))
    assert {path for path in named if path[0].startswith("genfast")} <= PUBLIC
