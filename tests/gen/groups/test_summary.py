import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d, conv2d
from torch.testing import assert_close

from genfast import data
from genfast.gen.config import Settings
from genfast.gen.groups import Layout, descriptors, exact_summary, views
from genfast.gen.groups.embeddings import feature_sums, probe_of, typical_distance
from genfast.io.image_layout import image_layout
from tests.gen.pictures import CLASSES, PICTURES

SHAPES = [(28, 28), (4, 4), (5, 9), (3, 32, 32), (33, 17, 4), (784,), (70, 64, 3)]


def _rng():
    return torch.Generator().manual_seed(0)


def _summary(images, labels):
    recipe, rows = data.encode(images, torch.device("cpu"))
    settings = Settings(seed=0, noise_dim=16, num_frequencies=96, step_frequencies=32)
    layout = Layout(settings, recipe.standardizer, recipe.pixel_layout())
    return layout.unpacked(exact_summary(layout, rows, labels))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_views_see_every_feature_and_no_tile_overlaps(shape):
    rows = torch.rand(3, np.prod(shape), generator=_rng()).round()
    for view in views.of_images(image_layout(shape), 32, _rng()):
        features = view.transform(rows)
        assert features.abs().max() <= 2
        assert view.places.unique().tolist() == [*range(features.shape[1])]
        # So their gradients are added to zeros only, in any order on any device.
        assert all(len(each.unique()) == each.numel() for each in view.places)


def test_edges_are_those_of_a_convolution():
    images = torch.rand(2, 1, 20, 28, generator=_rng(), dtype=torch.float64)
    found = views.edges_of(image_layout((20, 28)))[0](images).view(2, 5, 7, 9)
    rising = torch.outer(*(torch.tensor(each).double() for each in (views._BELL, views._SLOPE)))
    for direction, kernel in (0, rising), (2, rising.T), (4, -rising):
        expected = avg_pool2d(conv2d(images, kernel[None, None], None, 2, 1).relu(), 2)
        assert_close(found[..., direction], expected[:, 0])


@pytest.mark.parametrize("spread", [0.01, 0.1, 0.3])
def test_a_probe_measures_the_distance_between_rows(spread):
    rows = spread * torch.randn(2000, 300, generator=_rng())
    probe = probe_of(views.of_columns(300, 1, _rng())[-1], _rng())
    (sums,) = feature_sums([probe], [(rows, torch.zeros(2000, dtype=torch.int64))], 1)
    assert typical_distance(sums / 2000) == pytest.approx(2**0.5 * spread, rel=0.1)


def test_each_mean_is_that_of_its_group_slice_and_position(monkeypatch):
    monkeypatch.setattr("genfast.gen.groups.layout._NUMBERS_IN_A_BLOCK", 5000)
    monkeypatch.setattr("genfast.gen.groups.embeddings._NUMBERS_AT_ONCE", 5000)
    targets = _summary(PICTURES, torch.tensor(CLASSES))
    assert targets.sizes == [100, 100]
    rows = targets.to_unit(torch.tensor(PICTURES[CLASSES == 1]).double())
    for (transform, places, freq), means in zip(targets.embeddings, targets.means, strict=True):
        phases = torch.einsum("nspd,sfd->nspf", transform(rows)[:, places], freq.double())
        expected = torch.cat([phases.cos(), phases.sin()], 3).mean(0) / freq.shape[1] ** 0.5
        assert_close(means[1], expected.float(), atol=1e-5, rtol=0)


def test_clusters_follow_the_classes():
    from genfast.gen.groups.clusters import spectral_clusters

    points = descriptors(torch.tensor(PICTURES) / 255, image_layout(PICTURES.shape[1:]))
    found = spectral_clusters(points[:150], points.split(64), 6).numpy()
    assert len(set(found)) > 1
    assert all(len(set(CLASSES[found == cluster])) == 1 for cluster in set(found))


def test_nearly_all_images_may_be_the_same():
    images = PICTURES[:1].repeat(400, 0)
    images[0] = PICTURES[1]
    targets = _summary(images, None)
    assert sum(targets.sizes) == 400
    assert all(means.isfinite().all() for means in targets.means)
