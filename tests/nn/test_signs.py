"""The SignProjection layer."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_circles
from sklearn.linear_model import RidgeClassifier
from torch.testing import assert_close

from benchmarks.quality import hashing
from genfast import functional as F
from genfast.nn import FourierFeatures, SignProjection


def test_sign_planes_travel_in_the_state():
    first, second = SignProjection(3, 20, seed=0), SignProjection(3, 20, seed=1)
    x = torch.randn(5, 3)
    assert not torch.equal(first(x), second(x))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(x), second(x))
    assert_close(first.double()(x.double()), second(x).double())
    assert not list(first.parameters())


def test_only_planes_with_offsets_see_a_points_length():
    x = torch.randn(50, 3)
    for through_origin in False, True:
        layer = SignProjection(3, 20, through_origin=through_origin)
        assert torch.equal(layer(x)[:, 3:], layer(2 * x)[:, 3:]) == through_origin


def test_given_planes_are_copied_and_checked():
    normals, state = torch.eye(2), torch.get_rng_state()
    layer = SignProjection.from_planes(normals)
    normals.neg_()
    assert layer(torch.tensor([1.0, -1.0])).tolist() == [1, -1, 1, -1]
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(ValueError, match="normals must"):
        SignProjection.from_planes([1, 2])
    with pytest.raises(ValueError, match="offsets must"):
        SignProjection.from_planes(normals, [1, 2, 3])


@pytest.mark.filterwarnings("error")
def test_planes_from_reversed_arrays_and_parameters():
    layer = SignProjection.from_planes(np.eye(2)[::-1], torch.nn.Parameter(torch.ones(2)))
    assert layer.normals.tolist() == [[0, 1], [1, 0]]
    assert not layer.offsets.requires_grad


@pytest.mark.parametrize("layer", [FourierFeatures, SignProjection])
def test_a_layer_of_integers_is_refused(layer):
    with pytest.raises(TypeError, match="floating-point"):
        layer(3, 2, dtype=torch.int64)


def test_signs_mapped_over_an_empty_batch():
    signs = torch.vmap(F.sign_projection)(torch.ones(0, 5, 3), torch.ones(0, 4, 3))
    assert signs.shape == (0, 5, 4)


def _embeddings(count, offset=0.0):
    rows = torch.randn(count, 12) @ torch.randn(12, 48) + torch.randn(count, 48)
    return torch.nn.functional.normalize(rows + offset)


@pytest.mark.parametrize(("bits", "offset"), [(32, 0), (32, 5), (256, 0), (256, 5)])
def test_fitted_planes_reach_the_recall_of_faiss(bits, offset):
    found = hashing.recalls(_embeddings(2500, offset), bits)
    assert found["fit_planes"] >= max(found["faiss"], found["faiss, trained thresholds"]) - 0.01
    assert found["fit_planes"] > 2 * found["`through_origin=False`"]
    assert found["default"] > 0.8 * found["faiss"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [2.0**-20, 256])
def test_default_codes_are_the_same_at_any_scale(scale):
    layer, rows = SignProjection(48, 64, seed=0), _embeddings(100)
    assert torch.equal(layer(rows)[:, 48:], layer(scale * rows)[:, 48:])


def test_default_planes_in_few_dimensions_draw_a_circle():
    x, y = make_circles(600, noise=0.05, factor=0.5, random_state=0)
    features = SignProjection(2, 64, seed=0)(torch.tensor(x / x.std()).float()).numpy()
    assert RidgeClassifier().fit(features[:400], y[:400]).score(features[400:], y[400:]) > 0.95


def test_planes_fitted_in_few_dimensions_cut_many_cells():
    rows = torch.randn(2000, 2)
    assert len(SignProjection(2, 64, seed=0).fit_planes(rows)(rows)[:, 2:].unique(dim=0)) > 500
    assert not SignProjection(2, 64, through_origin=True).fit_planes(rows + 1).offsets.any()


def test_fitting_planes_checks_its_rows_and_survives_equal_ones():
    layer = SignProjection(3, 8, seed=0)
    for rows, words in (torch.ones(1, 3), "two or more"), (torch.ones(4, 3) / 0, "NaN or inf"):
        with pytest.raises(ValueError, match=words):
            layer.fit_planes(rows)
    assert torch.equal(layer.normals, SignProjection(3, 8, seed=0).normals)
    assert_close(layer.fit_planes(torch.ones(2, 2, 3)).normals.norm(dim=1), torch.ones(8))


@pytest.mark.filterwarnings("error")
def test_planes_that_miss_the_data_warn_once():
    layer, rows = SignProjection(48, 64, seed=0, through_origin=False), _embeddings(100)
    layer(rows[:5])
    with pytest.warns(UserWarning, match="signs are constant.*fit_planes"):
        layer(rows)
    layer(rows)
    SignProjection(48, 64, seed=0)(torch.randn(100, 48))
    SignProjection(48, 64, seed=0, through_origin=True)(rows)
    SignProjection(48, 64, seed=0).fit_planes(rows)(rows)
