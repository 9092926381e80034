"""A small data set of each kind: an array, images and a table."""

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.quality.synthetic import mixture_2d

DATA = mixture_2d(300, 0)
IMAGES = np.random.default_rng(0).integers(256, size=(40, 12, 14, 3), dtype=np.uint8)


def write_folder(folder, images=IMAGES):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number:02}.png")
    return folder


def _animals(count=300):
    rng = np.random.default_rng(0)
    kind = rng.choice(["owl", "hen", "=émeu"], count, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "kind": kind,
            "home": np.where(kind == "hen", "farm, mostly", rng.choice(["wood", "plain"], count)),
            "mass": (rng.lognormal(size=count) + 9 * (kind == "=émeu")).round(2),
            "eggs": rng.poisson(3, count),
            "wing": np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count).round(1)),
        }
    )


ANIMALS = _animals()
IDX = b"\0\0\x08\x03" + np.array([40, 12, 14], ">u4").tobytes() + IMAGES[..., 0].tobytes()
