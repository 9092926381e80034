import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

import genfast
from genfast.gen import files, rows

from .test_gen import quick

IMAGES = np.random.default_rng(0).integers(256, size=(40, 12, 14, 3), dtype=np.uint8)


def coded(**settings):
    return quick(**{"autoencoder_steps": 5} | settings)


def write_folder(folder, images=IMAGES):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number:02}.png")
    return folder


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


def test_a_generator_behind_an_encoder_makes_no_static():
    shades = np.linspace(0, 1, 200, dtype=np.float32)[:, None, None] + np.zeros((8, 8), np.float32)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Unflatten(1, (8, 8)))
    settings = {"autoencoder_steps": 100, "generator_steps": 300, "lr": 0.02}
    samples = quick(generator=network, code_dim=1, **settings).fit(shades).sample(100, seed=0)
    assert samples.std((1, 2)).mean() < 0.15 < samples.mean((1, 2)).std()


def test_narrow_rows_of_bytes_give_floats():
    assert quick().fit(IMAGES[:, :8, :8, 0]).sample(2).dtype == np.float32


def test_a_folders_links_are_followed_and_its_runs_left_out(tmp_path):
    folder = write_folder(tmp_path / "images", IMAGES[:2])
    (folder / "more").symlink_to(write_folder(tmp_path / "more", IMAGES[:1]))
    (folder / "loop").symlink_to(folder)
    coded().fit(IMAGES).save(folder / "run/model.safetensors")
    Image.fromarray(IMAGES[0]).save(folder / "run/samples.png")
    assert files.read(folder)[1] == {"file": ["00.png", "01.png", "more/00.png"]}


def test_float_images_keep_their_range():
    samples = coded().fit(torch.tensor(IMAGES / 127.5 - 1)).sample(50)
    assert samples.dtype == torch.float64
    assert -1 <= samples.min() < 0 < samples.max() <= 1


@pytest.mark.slow
def test_a_code_space_gives_new_digits_of_every_class():
    data = load_digits()
    images = np.kron(data.images * 15, np.ones((2, 2))).astype(np.uint8)
    steps = {"autoencoder_steps": 400, "ball_steps": 20, "generator_steps": 200}
    model = genfast.GEN(**steps, num_frequencies=2048, seed=0).fit(images)
    real, new = (torch.tensor(x).flatten(1).float() for x in (images, model.sample(2000, seed=0)))
    distance, nearest = torch.cdist(new, real).min(1)
    spacing = torch.cdist(real, real).kthvalue(2).values.median()
    assert 0.7 < distance.median() / spacing < 1.4
    assert np.bincount(data.target[nearest]).min() > 120


@pytest.mark.parametrize(
    ("preset", "shape", "parameters"),
    [
        ("1d", (), 1021),
        ("mnist", (28, 28), 3_798_784),
        ("frey", (28, 20), 113_760),
        ("conv", (32, 32, 3), 2_718_851),
    ],
)
def test_presets(preset, shape, parameters, tmp_path):
    data = np.random.default_rng(0).random((8, *shape), np.float32)
    model = coded(preset=preset, generator_steps=2, batch_size=4).fit(data)
    assert sum(p.numel() for p in model.generator.parameters()) == parameters
    model.save(tmp_path)
    samples = genfast.load(tmp_path).sample(3, seed=0)
    assert samples.shape == (3, *shape)
    np.testing.assert_equal(samples, model.sample(3, seed=0))


def test_the_ball_as_a_filter():
    model = coded(nu=0.5).fit(IMAGES[..., 0])
    assert (model.score(IMAGES[..., 0]) > 0).sum() == 20
    assert (model.score(model.sample(100, seed=0, inside=True)) <= 0).all()


@pytest.mark.parametrize("code_dim", [None, 0])
def test_a_large_array_is_never_read_whole(code_dim, tmp_path, monkeypatch):
    np.save(tmp_path / "images.npy", np.tile(IMAGES, (15, 1, 1, 1)))
    data, _ = files.read(tmp_path / "images.npy")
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
    np.testing.assert_allclose(model._fitted.units.mean, IMAGES.mean(0).ravel(), rtol=1e-5)


def test_a_folder_as_people_keep_it(tmp_path):
    grey = Image.fromarray(IMAGES[0, ..., 0])
    (tmp_path / "more").mkdir()
    grey.save(tmp_path / "a.PNG")
    grey.convert("RGBA").save(tmp_path / "b.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "c 16 bits.png")
    turned = Image.Exif()
    turned[274] = 6
    grey.rotate(90, expand=True).save(tmp_path / "d.png", exif=turned)
    Image.new("LA", (50, 20)).save(tmp_path / "more/clear.png")
    Image.new("CMYK", (5, 5), (0, 0, 0, 255)).save(tmp_path / "more/ink.JPG")
    (tmp_path / "cut.png").write_bytes((tmp_path / "b.png").read_bytes()[:90])
    for name in "notes.txt", ".DS_Store":
        (tmp_path / name).write_text("no image")
    with pytest.warns(UserWarning, match=r"image: cut\.png, notes\.txt$"):
        pixels, places = files.read(tmp_path)
    assert places["file"][4:] == ["more/clear.png", "more/ink.JPG"]
    assert (pixels[:4] == np.asarray(grey)).all()
    assert (pixels[4].min(), pixels[5].max()) == (255, 0)


def test_large_images_are_scaled_down(tmp_path):
    Image.new("RGB", (400, 200), "red").save(tmp_path / "wide.jpg")
    assert files.read(tmp_path)[0].shape == (1, 32, 64, 3)
    assert files.read(tmp_path, side=20)[0].shape == (1, 20, 20, 3)
