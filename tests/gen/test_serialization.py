import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import genfast
from genfast.io import tensors as storage
from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, SignProjection
from tests.support.data import DATA
from tests.support.models import own_generator, quick, writing_format
from tests.support.programs import ROOT

SAVED = ROOT / "tests/saved"
ROWS_5 = np.arange(80.0).reshape(20, 4) ** 2 % 17, ["a", "b"] * 10


@pytest.fixture
def file(tmp_path):
    quick().fit(DATA).save(tmp_path / "model")
    return tmp_path / "model"


def _assert_same(first, second):
    np.testing.assert_equal(
        *(
            [m.sample(9, seed=0), m.score(DATA), m.settings, m.history, m.diagnostics]
            for m in (first, second)
        )
    )


@pytest.mark.parametrize("learn_scale", [False, True, "shape"])
@pytest.mark.parametrize("place", ["model.gen", "new/folder/model", "."])
def test_a_loaded_model_is_the_saved_one(learn_scale, place, tmp_path):
    model = quick(learn_scale=learn_scale, nu=np.float32(0.25), seed=np.int64(3)).fit(DATA)
    model.save(tmp_path / place)
    _assert_same(model, genfast.load(tmp_path / place))


def test_a_trailing_slash_names_a_folder(tmp_path):
    quick().fit(DATA).save(f"{tmp_path}/new/")
    assert (tmp_path / "new/model.safetensors").is_file()


def test_the_users_generator_is_filled_in(tmp_path):
    model = quick(generator=own_generator()).fit(DATA)
    model.save(tmp_path)
    _assert_same(model, genfast.load(tmp_path, generator=own_generator()))
    with pytest.raises(ValueError, match=r"generator=Sequential\(...\)"):
        genfast.load(tmp_path)
    with pytest.raises(ValueError, match="does not fit"):
        genfast.load(tmp_path, generator=own_generator(3))


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        quick(seed=1).fit(DATA).save(file)
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], before)


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_cut_file(file, length):
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(ValueError, match="damaged"):
        genfast.load(file)


def test_a_changed_byte(file):
    content = bytearray(file.read_bytes())
    content[-100] ^= 1
    file.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        genfast.load(file)


def _with_header(source, target, key, **changes):
    content = source.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8:end])
    header[key] |= changes
    text = json.dumps(header).encode()
    target.write_bytes(struct.pack("<Q", len(text)) + text + content[end:])
    return target


def _each_type_changed(source, target):
    others = {torch.float32: "I32", torch.float64: "I64", torch.int64: "F64", torch.uint8: "I8"}
    for key, tensor in load_file(source).items():
        yield _with_header(source, target, key, dtype=others[tensor.dtype])


@pytest.mark.parametrize("name", ["model-1", "table-2", "codes-2", "hadamard-3", "model-4"])
def test_a_changed_type_in_a_model(name, tmp_path):
    for file in _each_type_changed(SAVED / f"{name}.safetensors", tmp_path / "changed"):
        with pytest.raises(ValueError, match="damaged"):
            genfast.load(file)


@pytest.mark.parametrize("version", [3, 4])
def test_a_changed_type_in_a_checkpoint(version, tmp_path):
    for file in _each_type_changed(SAVED / f"checkpoint-{version}.safetensors", tmp_path / "state"):
        with pytest.raises(ValueError, match="damaged"):
            _resume(file)


def test_a_changed_shape(file):
    with pytest.raises(ValueError, match="checksum"):
        genfast.load(_with_header(file, file, "history.matching", shape=[4, 5]))


def _resume(file):
    sizes = {"num_frequencies": 8, "ball_steps": 3, "generator_steps": 3, "batch_size": 8}
    return genfast.GEN(preset="1d", **sizes).fit(np.arange(20.0) ** 2, checkpoint=file)


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="not a genfast model"):
        genfast.load(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 99}, "upgrade genfast"), ({"row_shape": [3]}, "damaged")],
)
def test_a_header_that_does_not_fit(file, change, cause):
    with safe_open(file, "pt") as opened:
        header = json.loads(opened.metadata()["genfast"])
    save_file(load_file(file), file.with_name("changed"), {"genfast": json.dumps(header | change)})
    with pytest.raises(ValueError, match=cause):
        genfast.load(file.with_name("changed"))


# The files in saved/ were written by released versions. They are never written again.
def test_a_model_of_format_1():
    model = genfast.load(SAVED / "model-1.safetensors")
    expected = json.loads((SAVED / "model-1.json").read_text())
    np.testing.assert_allclose(model.sample(4, seed=0), expected["samples"], atol=1e-5)
    np.testing.assert_allclose(model.score(expected["samples"]), expected["scores"], atol=1e-5)
    assert model.settings.items() >= expected["settings"].items()
    assert model.diagnostics.items() >= expected["diagnostics"].items()
    assert len(model.history["matching"]) == model.settings["generator_steps"]


@pytest.mark.parametrize("name", ["table", "codes", "preset"])
def test_a_model_of_format_2(name):
    model = genfast.load(SAVED / f"{name}-2.safetensors")
    expected = json.loads((SAVED / "models-2.json").read_text())[name]
    samples = model.sample(4, seed=0)
    np.testing.assert_allclose(model.score(samples), expected["scores"], atol=1e-4)
    found, saved = (samples if name == "table" else samples.reshape(4, -1)), expected["samples"]
    found, saved = (pd.DataFrame(rows).astype(object).fillna(-1) for rows in (found, saved))
    pd.testing.assert_frame_equal(found, saved, check_dtype=False, atol=1e-3)


def test_a_model_of_format_3():
    model, expected = (
        genfast.load(SAVED / "hadamard-3.safetensors"),
        load_file(SAVED / "layers-3.safetensors"),
    )
    np.testing.assert_allclose(model.sample(4, seed=0), expected["model.samples"], atol=1e-5)
    np.testing.assert_allclose(model.score(expected["x"]), expected["model.scores"], atol=1e-5)


def test_a_model_of_format_4():
    """It was trained on a folder of 16-bit images, with `noise` given and `lr` left out."""
    model = genfast.load(SAVED / "model-4.safetensors")
    expected = json.loads((SAVED / "model-4.json").read_text())
    np.testing.assert_allclose(model.sample(2, seed=0), expected["samples"], atol=1e-3)
    np.testing.assert_allclose(model.score(expected["samples"]), expected["scores"], atol=1e-5)
    assert (model.settings["lr"], model.lr, model.noise) == (1e-3, None, "mixed")
    assert model._fitted.recipe.file_levels() == {"integer": [100, 4000]}


def _format_5():
    networks = {"generator": torch.nn.Linear(4, 4), "encoder": torch.nn.Linear(4, 3)}
    with torch.no_grad():
        networks["encoder"].weight.copy_(torch.eye(3, 4))
        networks["encoder"].bias.zero_()
    sizes = {"num_frequencies": 8, "step_frequencies": 4, "trained_frequencies": 4, "noise_dim": 2}
    return quick(**networks, **sizes, ball_steps=3, generator_steps=3)


def test_a_model_and_a_checkpoint_of_format_5(tmp_path):
    """They have labels, trained frequencies, and the user's generator and encoder."""
    networks = {"generator": torch.nn.Linear(4, 4), "encoder": torch.nn.Linear(4, 3)}
    expected = json.loads((SAVED / "model-5.json").read_text())
    checkpoint = shutil.copy(SAVED / "checkpoint-5.safetensors", tmp_path)
    loaded = genfast.load(SAVED / "model-5.safetensors", **networks)
    for model in loaded, _format_5().fit(*ROWS_5, checkpoint=checkpoint):
        assert model.labels == ["a", "b"]
        samples = model.sample(2, given="b", seed=0)
        np.testing.assert_allclose(samples, expected["samples"], atol=1e-5)
        np.testing.assert_allclose(model.score(samples), expected["scores"], atol=1e-4)


@pytest.mark.parametrize("sampling", ["orthogonal", "hadamard"])
def test_layer_state_of_format_3(sampling):
    saved = load_file(SAVED / "layers-3.safetensors")
    layer = FourierLinear(FourierFeatures(3, 70, sampling=sampling, cosine_only=True), 2)
    layer.load_state_dict(storage.group(saved, sampling))
    torch.testing.assert_close(layer(saved["x"]), saved[f"expected.{sampling}"])


def test_a_fit_that_has_no_sampling_saves_and_opens(tmp_path):
    """As when an object from before format 3 was unpickled, and saved in format 6."""
    model = quick().fit(np.random.default_rng(0).normal(size=(50, 2)))
    model._fitted.settings.sampling = None
    with writing_format(6):
        model.save(tmp_path / "model")
    found = genfast.load(tmp_path / "model").sample(3, seed=0)
    np.testing.assert_equal(found, model.sample(3, seed=0))


def test_a_wide_fit_from_before_format_3_resumes_with_dense_frequencies(tmp_path):
    data, path = np.random.default_rng(0).normal(size=(50, 70)), tmp_path / "checkpoint"
    expected = quick(sampling="independent").fit(data, checkpoint=path)
    tensors, about = storage.read(path, "checkpoint")
    del about["settings"]["sampling"]
    with writing_format(4):
        storage.write(path, tensors, about, "checkpoint")
    np.testing.assert_equal(quick().fit(data, checkpoint=path).score(data), expected.score(data))


@pytest.mark.parametrize("version", [2, 4])
def test_a_saved_checkpoint(version, tmp_path):
    file = shutil.copy(SAVED / f"checkpoint-{version}.safetensors", tmp_path)
    saved = load_file(file)["generator.matching.value"].clone()
    model = _resume(file)
    assert model.settings["seed"] == 0
    np.testing.assert_array_equal(model.history["matching"], saved)


@pytest.mark.parametrize("learn_scale", [False, True, "shape"])
def test_layer_state_of_format_1(learn_scale):
    saved = load_file(SAVED / "layers-1.safetensors")
    prefix = f"{learn_scale}."
    state = {key.removeprefix(prefix): t for key, t in saved.items() if key.startswith(prefix)}
    expected = state.pop("expected")
    ball = EnclosingBall(FourierFeatures(3, 5, learn_scale=learn_scale))
    ball.load_state_dict(state)
    torch.testing.assert_close(ball(saved["x"]), expected)


def test_sign_layer_state_of_format_1():
    state, layer = load_file(SAVED / "signs-1.safetensors"), SignProjection(3, 5)
    x, expected = state.pop("x"), state.pop("expected")
    layer.load_state_dict(state)
    assert torch.equal(layer(x), expected)


def test_the_schemas_that_exported_programs_hold():
    for line in (SAVED / "schemas.txt").read_text().splitlines():
        name = line.removeprefix("genfast::").partition("(")[0]
        assert str(getattr(torch.ops.genfast, name).default._schema) == line


def test_a_checkpoint_of_format_3(tmp_path):
    file = shutil.copy(SAVED / "checkpoint-3.safetensors", tmp_path)
    saved = load_file(file)["ball.ball.features.freq.table"].clone()
    assert torch.equal(_resume(file).ball.features.freq.table, saved)


def test_a_generators_own_state_dict_is_what_is_saved(tmp_path):
    class Renamed(torch.nn.Linear):
        def state_dict(self):
            return {f"my_{key}": value for key, value in super().state_dict().items()}

        def load_state_dict(self, state):
            return super().load_state_dict({key[3:]: value for key, value in state.items()})

    model = quick(generator=Renamed(16, 2)).fit(DATA)
    model.save(tmp_path)
    _assert_same(model, genfast.load(tmp_path, generator=Renamed(16, 2)))
