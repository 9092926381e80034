"""The networks of the paper."""

import numpy as np
import pytest

import genfast
from tests.support.models import coded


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
