import numpy as np
import pytest
import torch

import genfast
from genfast.cli import formats
from genfast.data import rows
from tests.gen.pictures import PICTURES
from tests.support.data import IMAGES
from tests.support.models import coded, quick


@pytest.mark.parametrize("code_dim", [None, 0])
@pytest.mark.parametrize(
    "shape", [(12, 14), (13, 11, 1), (12, 14, 3), (3, 9, 17), (8, 8, 4)], ids=str
)
def test_samples_are_images_like_the_data(shape, code_dim, tmp_path):
    data = np.random.default_rng(0).integers(256, size=(20, *shape), dtype=np.uint8)
    model = coded(code_dim=code_dim).fit(data)
    samples = model.sample(3, seed=0)
    assert (samples.shape, samples.dtype) == ((3, *shape), np.uint8)
    assert ("reconstruction" in model.history) == (code_dim is None)
    model.save(tmp_path)
    again = genfast.load(tmp_path)
    np.testing.assert_equal(
        [again.sample(3, seed=0), again.score(data)], [samples, model.score(data)]
    )


def test_a_recordings_channels_are_not_pixels():
    series = np.random.default_rng(0).normal(size=(60, 50, 4)) * [1, 100, 0.01, 0]
    model = coded().fit(series)
    assert "reconstruction" not in model.history
    assert (abs(model.sample(50)) <= abs(series).max(0)).all()


def test_small_images_of_bytes_give_bytes():
    assert quick().fit(IMAGES[:, :8, :8, 0]).sample(2).dtype == np.uint8


def test_float_images_keep_their_range():
    samples = coded().fit(torch.tensor(IMAGES / 127.5 - 1)).sample(50)
    assert samples.dtype == torch.float64
    assert -1 <= samples.min() < 0 < samples.max() <= 1


def test_the_ball_as_a_filter():
    model = coded(nu=0.5, code_dim=0).fit(PICTURES)
    assert (model.score(PICTURES) > 0).mean() == pytest.approx(0.5, abs=0.25)
    assert (model.score(model.sample(100, seed=0)) > 0).any()
    assert (model.score(model.sample(100, seed=0, inside=True)) <= 0).all()


@pytest.mark.parametrize("code_dim", [None, 0])
def test_a_large_array_is_never_read_whole(code_dim, tmp_path, monkeypatch):
    np.save(tmp_path / "images.npy", np.tile(IMAGES, (15, 1, 1, 1)))
    data, _ = formats.read(tmp_path / "images.npy")
    assert isinstance(data, np.memmap)
    monkeypatch.setattr(rows, "_MOST_RESIDENT", data.size // 2)
    monkeypatch.setattr(rows, "_CHUNK_ELEMENTS", data.size // 7)
    heights, floats = [], rows.Rows._floats

    def counted(self, part):
        heights.append(len(part))
        return floats(self, part)

    monkeypatch.setattr(rows.Rows, "_floats", counted)
    model = coded(code_dim=code_dim).fit(data)
    assert len(model.score(data)) == 600
    assert max(heights) < 300
    np.testing.assert_allclose(
        model._fitted.recipe.standardizer.mean, IMAGES.mean(0).ravel(), rtol=1e-5
    )
