import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import genfast
from genfast.data import Rows
from genfast.gen.private import fit
from genfast.io import tensors as storage
from tests.gen.pictures import CLASSES, PICTURES, classes_of, painter, reader
from tests.support.data import ANIMALS, DATA
from tests.support.models import interrupted_at, quick
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:this private fit goes on")


def private(**settings):
    return quick(**{"epsilon": 50, "step_frequencies": 64} | settings)


def test_private_images_have_their_labels(tmp_path):
    model = private(generator_steps=300, num_frequencies=256, batch_size=64).fit(PICTURES, CLASSES)
    samples, labels = model.sample(200, seed=0, return_labels=True)
    assert samples.dtype == np.uint8
    assert np.mean(classes_of(samples) == labels) > 0.75
    assert np.mean(model.score(samples) > 0) < 0.2
    model.save(tmp_path)
    for copy in genfast.load(tmp_path), pickle.loads(pickle.dumps(model)):
        assert (copy.settings["epsilon"], copy.settings["delta"]) == (50, 1e-6)
        np.testing.assert_array_equal(copy.sample(200, seed=0, return_labels=True)[0], samples)


def test_an_array_keeps_its_modes_and_its_bounds():
    rng = np.random.default_rng(0)
    centers = np.array([[20, -0.5], [50, 0.5], [80, -0.5]])
    X = centers[np.arange(6000) % 3] + rng.normal(size=(6000, 2)) * [3, 0.06]
    X[:3] = [np.nan, 0], [np.inf, 0], [-1e9, 1e9]
    settings = {"generator_steps": 300, "batch_size": 160, "num_frequencies": 256}
    model = private(epsilon=3, bounds=([0, -1], [100, 1]), **settings).fit(torch.tensor(X))
    samples = model.sample(1000, seed=0).numpy()
    assert (np.abs(samples - [50, 0]) <= [50, 1]).all()
    is_near = (np.abs(samples[:, None] - centers) < [12, 0.24]).all(2)
    assert is_near.mean(0) == pytest.approx([1 / 3] * 3, abs=0.12)


@pytest.mark.parametrize(
    ("make", "has_labels"),
    [
        (private, True),
        (private, False),
        (lambda: private(generator=painter(), encoder=reader(), noise_dim=16), True),
    ],
    ids=["labels", "clusters", "own networks"],
)
def test_with_the_summary_fixed_other_data_gives_the_same_files(make, has_labels, tmp_path):
    # The third write would be that of the first step.
    with interrupted_at(3):
        make().fit(PICTURES, CLASSES if has_labels else None, checkpoint=tmp_path / "summary")
    other = np.full((7, 12, 12), 9, np.uint8), ["other"] * 7
    for name, (X, y) in {"same": (PICTURES, CLASSES), "other": other}.items():
        (path := tmp_path / name).write_bytes((tmp_path / "summary").read_bytes())
        if name == "other":
            with interrupted_at(24):
                make().fit(X, y if has_labels else None, checkpoint=path)
        make().fit(X, y if has_labels else None, checkpoint=path).save(tmp_path / f"{name}.model")
    for suffix, kind in ("", "checkpoint"), (".model", "model"):
        files = [tmp_path / f"{name}{suffix}" for name in ("same", "other")]
        torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0, equal_nan=True)
        assert storage.read(files[0], kind)[1] == storage.read(files[1], kind)[1]


def test_only_the_releases_read_rows(monkeypatch):
    """Anything read before them would be in the checkpoint that the last test starts from."""
    read, is_releasing, original = [], [], Rows.__getitem__

    def summary(records, labels, real=fit.Records.summary):
        is_releasing.append(True)
        found = real(records, labels)
        is_releasing.clear()
        return found

    def watched(rows, places):
        read.extend([bool(is_releasing)] * (len(rows) == len(PICTURES)))
        return original(rows, places)

    monkeypatch.setattr(fit.Records, "summary", summary)
    monkeypatch.setattr(Rows, "__getitem__", watched)
    private(generator=painter(), encoder=reader(), noise_dim=16).fit(PICTURES, CLASSES)
    assert read
    assert all(read)


def test_a_fit_says_when_it_reads_no_data(tmp_path):
    private().fit(PICTURES, checkpoint=tmp_path / "state")
    with pytest.warns(UserWarning, match="does not read the data"):
        private().fit(PICTURES, checkpoint=tmp_path / "state")


def test_a_network_that_has_seen_data_is_refused():
    model = quick(generator=painter()).fit(PICTURES)
    with pytest.raises(ValueError, match="trained already"):
        model.set_params(epsilon=50).fit(PICTURES)


def test_a_seed_does_not_repeat_a_fit():
    first, second = (private().fit(PICTURES).history["matching"] for _ in range(2))
    assert (first != second).any()


def _on_a_rank(rank, path):
    for split in "batch", "frequencies":
        settings = {"sampling": "independent", "generator_steps": 4}
        model = private(**settings).fit(
            PICTURES, CLASSES, split=split, checkpoint=f"{path}-{split}"
        )
        np.save(f"{path}-{split}-{rank}.npy", model.sample(5, seed=0))


def test_ranks_share_one_summary(tmp_path):
    on_ranks(_on_a_rank, 2, tmp_path, tmp_path / "state")
    for split in "batch", "frequencies":
        np.testing.assert_array_equal(*(np.load(tmp_path / f"state-{split}-{r}.npy") for r in "01"))


@pytest.mark.parametrize(
    ("settings", "X", "cause"),
    [
        ({}, ANIMALS, "a table cannot be trained privately"),
        ({}, DATA, "needs bounds"),
        ({"bounds": (1, 1)}, DATA, "below its high"),
        ({"bounds": (0, np.inf)}, DATA, "finite"),
        ({"bounds": ([0, 0, 0], 1)}, DATA, r"row's shape \(2,\)"),
        ({"bounds": 5}, DATA, r"\(low, high\)"),
        ({"epsilon": 0.1, "delta": 1e-9}, PICTURES, "too few rows"),
        ({"epsilon": 0}, PICTURES, "epsilon"),
        ({"epsilon": 1e4}, PICTURES, "epsilon must be between"),
        ({"delta": 0.5}, PICTURES, "delta must be at most"),
        ({"epsilon": None, "delta": 1e-5}, PICTURES, "give epsilon too"),
        ({"trained_frequencies": 8}, PICTURES, "cannot take trained_frequencies"),
        ({"code_dim": 8}, PICTURES, "cannot take code_dim"),
    ],
)
def test_what_cannot_be_private_is_refused(settings, X, cause):
    with pytest.raises(ValueError, match=cause):
        private(**settings).fit(X)
