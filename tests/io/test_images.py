"""Reading folders of images."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from genfast.cli import formats
from genfast.cli.run_folder import is_part_of_a_run
from tests.support.data import IMAGES, write_folder
from tests.support.models import coded


def test_a_folders_links_are_followed_and_its_runs_left_out(tmp_path):
    folder = write_folder(tmp_path / "images", IMAGES[:2])
    (folder / "more").symlink_to(write_folder(tmp_path / "more", IMAGES[:1]))
    (folder / "loop").symlink_to(folder)
    coded().fit(IMAGES).save(folder / "run/model.safetensors")
    Image.fromarray(IMAGES[0]).save(folder / "run/samples.png")
    assert formats.read(folder, skip=is_part_of_a_run)[1] == {
        "file": ["00.png", "01.png", "more/00.png"]
    }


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
        pixels, places = formats.read(tmp_path)
    assert places["file"][4:] == ["more/clear.png", "more/ink.JPG"]
    assert (pixels[:4] == np.asarray(grey)).all()
    assert (pixels[4].min(), pixels[5].max()) == (255, 0)


def test_large_images_are_scaled_down(tmp_path):
    Image.new("RGB", (400, 200), "red").save(tmp_path / "wide.jpg")
    assert formats.read(tmp_path)[0].shape == (1, 32, 64, 3)
    assert formats.read(tmp_path, side=20)[0].shape == (1, 20, 20, 3)


@pytest.mark.parametrize("suffix", ["webp", "tiff", "bmp", "gif", "ppm", "tga", "pcx", "jp2"])
def test_other_formats(suffix, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / f"a.{suffix}", lossless=True)
    assert np.array_equal(formats.read(tmp_path)[0], IMAGES[:1])


@pytest.mark.parametrize("bits", [8, 16])
def test_each_page_of_a_tiff_is_an_image(bits, tmp_path):
    pages = IMAGES[:3, ..., 0].copy()
    pages[0, 0, :2] = 0, 255
    first, *others = (Image.fromarray(p if bits == 8 else p * np.uint16(257)) for p in pages)
    first.save(tmp_path / "stack.tiff", save_all=True, append_images=others)
    pixels, places = formats.read(tmp_path)
    assert np.array_equal(pixels, pages)
    assert places["file"] == ["stack.tiff#1", "stack.tiff#2", "stack.tiff#3"]


def test_an_animation_is_one_picture_and_postscript_is_never_read(tmp_path):
    first, second = map(Image.fromarray, IMAGES[:2])
    first.save(tmp_path / "moving.png", save_all=True, append_images=[second])
    first.save(tmp_path / "program.eps")
    with pytest.warns(UserWarning, match="no image: program.eps|first frame.*moving.png") as found:
        assert np.array_equal(formats.read(tmp_path)[0], IMAGES[:1])
    assert len(found) == 2


def test_a_turned_tiff(tmp_path):
    Image.fromarray(IMAGES[0]).rotate(90, expand=True).save(tmp_path / "a.tif", tiffinfo={274: 6})
    assert np.array_equal(formats.read(tmp_path)[0], IMAGES[:1])


def _with_a_dark_one(pixels):
    pixels = np.stack([pixels, pixels // 4])
    pixels[0, 0, 0], pixels[0, 0, 1] = 0, 255
    return pixels


@pytest.mark.parametrize(
    ("suffix", "dtype", "black", "step"),
    [
        ("png", "u2", 0, 15),
        ("png", "u2", 30000, 1),
        ("tif", ">u2", 7, 15),
        ("tif", "i4", -(10**6), 10**4),
        ("tif", "f4", -0.5, 0.001),
    ],
)
def test_deep_images_share_their_whole_range(suffix, dtype, black, step, tmp_path):
    expected = _with_a_dark_one(IMAGES[0, ..., 0])
    for number, image in enumerate((black + step * expected.astype(float)).astype(dtype)):
        Image.fromarray(image).save(tmp_path / f"{number}.{suffix}")
    assert np.array_equal(formats.read(tmp_path)[0], expected)


def _deep_png(values):
    """Pillow writes no colour or opacity of 16 bits."""
    height, width, bands = values.shape
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[bands]),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
        for name, body in chunks.items()
    )


@pytest.mark.parametrize(("colours", "has_opacity"), [(3, False), (3, True), (1, True)])
def test_deep_colour_keeps_its_low_bytes(colours, has_opacity, tmp_path):
    expected = _with_a_dark_one(IMAGES[0, ..., :colours])
    values = 15 * expected.astype(int)
    if has_opacity:
        values = np.pad(values, [(0, 0)] * 3 + [(0, 1)], constant_values=65535)
        values[1, 0, 0, -1], expected[1, 0, 0] = 0, 255
    for number, image in enumerate(values):
        (tmp_path / f"{number}.png").write_bytes(_deep_png(image))
    assert np.array_equal(formats.read(tmp_path)[0], expected.squeeze())


@pytest.mark.parametrize("compression", ["none", "lzw"])
def test_deep_colour_in_the_pages_of_a_tiff(compression, tmp_path):
    expected = _with_a_dark_one(IMAGES[0])
    content = imagecodecs.tiff_encode(15 * expected.astype("u2"), compression=compression)
    (tmp_path / "stack.tiff").write_bytes(content)
    assert np.array_equal(formats.read(tmp_path)[0], expected)


def test_a_picture_looks_the_same_at_each_depth_of_a_mixed_folder(tmp_path):
    grey = IMAGES[0, ..., 0] // 2 + 60
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray((grey / 255 * 4095).round().astype("u2")).save(tmp_path / "12.png")
    Image.fromarray((grey / 255).astype("f4")).save(tmp_path / "32.tif")
    assert (formats.read(tmp_path)[0] == grey).all()


def test_a_folder_that_is_too_large(tmp_path):
    with pytest.raises(MemoryError, match=r"the 2 images .* the limit"):
        formats.read(write_folder(tmp_path, IMAGES[:2]), side=10**7)
