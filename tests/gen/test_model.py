import math

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import genfast
from benchmarks.quality.synthetic import mixture_2d
from genfast.gen.training.diagnostics import kernel_error_bound
from tests.support.data import ANIMALS, DATA
from tests.support.models import own_generator, quick


def test_a_seed_repeats_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (quick(seed=seed).fit(DATA).sample(9, seed=3) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_without_a_seed_the_chosen_one_is_recorded():
    model = quick(seed=None).fit(DATA)
    assert np.array_equal(
        model.sample(9, seed=0), genfast.GEN(**model.settings).fit(DATA).sample(9, seed=0)
    )
    assert not np.array_equal(model.sample(9), model.sample(9))


def test_a_second_fit_starts_afresh():
    model = quick().fit(np.random.default_rng(0).normal(size=(50, 5))).fit(DATA)
    assert np.array_equal(model.sample(9, seed=0), quick().fit(DATA).sample(9, seed=0))


@pytest.mark.parametrize("shape", [(), (1,), (3,), (4, 5), (2, 3, 4)], ids=str)
@pytest.mark.parametrize(
    "convert", [np.float32, np.float64, torch.tensor], ids=["f4", "f8", "torch"]
)
def test_samples_are_like_the_data(shape, convert):
    data = convert(np.random.default_rng(0).normal(size=(40, *shape)))
    model = quick().fit(data)
    for count in 0, 1, 7:
        samples = model.sample(count)
        assert (type(samples), samples.dtype, samples.shape) == (
            type(data),
            data.dtype,
            (count, *shape),
        )
    assert (type(model.score(data)), model.score(data).shape) == (type(data), (40,))


def test_units_do_not_matter():
    stretch, shift = np.array([2.0**-30, 2.0**20]), np.array([0, 1e12])
    plain, moved = quick().fit(DATA), quick().fit(DATA * stretch + shift)
    restored = (moved.sample(50, seed=0) - shift) / stretch
    np.testing.assert_allclose(restored, plain.sample(50, seed=0), atol=1e-3)


def test_a_constant_column_stays_constant():
    data = np.column_stack([DATA, np.full(len(DATA), 0.1)])
    model = quick().fit(data)
    assert (model.sample(20)[:, 2] == 0.1).all()
    assert np.isfinite(model.sample(20)).all()


def test_nearly_all_rows_equal():
    data = np.zeros((50_000, 2))
    data[7] = 1
    assert np.isfinite(quick().fit(data).sample(20)).all()


def test_scores_put_nu_and_far_points_outside():
    data, new = mixture_2d(10_000, 0), mixture_2d(10_000, 1)
    model = quick(nu=0.1, num_frequencies=2000, ball_steps=100).fit(data)
    assert model.diagnostics["share_outside"] == pytest.approx(0.1, abs=1e-3)
    for rows in data, new:
        assert (model.score(rows) > 0).mean() == pytest.approx(0.1, abs=0.025)
    assert (model.score([[8, 8], [0, 0.6]]) > 0).all()
    with pytest.raises(ValueError, match=r"rows of shape \(2,\)"):
        model.score(np.ones((4, 3)))


@pytest.mark.parametrize(("rows", "dims"), [(1000, 32), (250, 10)])
def test_the_share_outside_is_that_of_new_rows(rows, dims):
    data, new = np.split(np.random.default_rng(0).normal(size=(rows + 4000, dims)), [rows])
    sizes = {"num_frequencies": 2048, "ball_steps": 200, "batch_size": 256, "generator_steps": 0}
    model = quick(scale=4 / math.sqrt(2 * dims), **sizes).fit(data)
    assert model.diagnostics["share_outside"] == pytest.approx(0.02, abs=0.005)
    # The radius of the training rows would leave a third of them outside, or more.
    assert (model.score(new) > 0).mean() < 0.1


@pytest.mark.parametrize("settings", [{"code_dim": 2}, {"preset": "1d"}], ids=str)
def test_a_table_keeps_its_own_generator(settings):
    with pytest.raises(ValueError, match="leave out preset and code_dim"):
        quick(**settings).fit(ANIMALS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_users_generator_learns_in_the_datas_units(dtype):
    generator = own_generator(4).to(dtype)
    settings = {"noise": "uniform", "noise_dim": 4, "generator_steps": 400, "batch_size": 128}
    model = quick(generator=generator, lr=0.02, num_frequencies=512, **settings).fit(DATA)
    assert model.generator is generator
    np.testing.assert_allclose(model.sample(2000).mean(0), DATA.mean(0), atol=0.15)
    np.testing.assert_allclose(model.sample(2000).std(0), DATA.std(0), atol=0.1)


def test_the_hinge_pulls_samples_into_the_ball():
    def outside(weight):
        sizes = {"generator_steps": 300, "num_frequencies": 1000, "batch_size": 128}
        model = quick(hinge_weight=weight, **sizes).fit(DATA)
        return np.maximum(model.score(model.sample(2000, seed=0)), 0).mean()

    assert outside(10) < outside(0) / 4


def test_fitting_under_no_grad_and_autocast():
    with torch.no_grad(), torch.autocast("cpu"):
        samples = quick().fit(DATA).sample(9, seed=0)
    assert np.array_equal(samples, quick().fit(DATA).sample(9, seed=0))


def test_the_reference_back_end_trains_the_same_model():
    with genfast.backend("reference"):
        samples = quick().fit(DATA).sample(9, seed=0)
    np.testing.assert_allclose(samples, quick().fit(DATA).sample(9, seed=0), atol=1e-2)


def test_a_free_scale_collapses_and_warns():
    with pytest.warns(RuntimeWarning, match="Σ is collapsing"):
        model = quick(learn_scale=True, scale=0.5, ball_steps=400).fit(DATA)
    assert model.diagnostics["scale_ratio"] < 0.8


def test_rows_too_far_for_float32_are_outside():
    model = quick(num_frequencies=4096, ball_steps=100).fit(DATA)
    assert (model.score([[1e39, 0], [0, -1e300]]) > 0).all()


def test_divergence_on_the_last_step_raises():
    with pytest.raises(FloatingPointError, match="lower learning rate"):
        quick(lr=1e30, generator_steps=1).fit(DATA)


def test_masked_and_sparse_data_are_refused():
    with pytest.raises(ValueError, match="masked"):
        quick().fit(np.ma.masked_greater(DATA, 0.9))
    with pytest.raises(ValueError, match="sparse"):
        quick().fit(torch.eye(3).to_sparse())


def test_fitting_in_inference_mode():
    with torch.inference_mode():
        model = quick().fit(torch.tensor(DATA))
    np.testing.assert_array_equal(model.sample(5, seed=0), quick().fit(DATA).sample(5, seed=0))


def test_theorems():
    theta = kernel_error_bound(10, 10_000, 2)
    assert 2**7 * (10 / theta) ** 2 * math.exp(-10_000 * theta**2 / 16) == pytest.approx(0.05)
    assert quick(scale=0.01).fit(DATA).diagnostics["theorem_3_holds"]
    assert not quick().fit(DATA).diagnostics["theorem_3_holds"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([[1, 2], [3, np.nan]], "NaN or infinite values in 1 of its 2 rows, first in row 1"),
        (np.empty((0, 2)), "empty"),
        ([["a"], ["b"]], "not text"),
        ([[1, 2], [3]], "not a rectangular"),
        ([[1j], [2j]], "complex"),
        ([[1, 2]], "two different rows"),
        (np.ones((9, 2)), "two different rows"),
        (np.float32([[3e38], [-3e38]]), "too large"),
    ],
)
def test_bad_data_is_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        quick().fit(data)


@pytest.mark.parametrize(
    "bad",
    [{"nu": 0}, {"noise": "pink"}, {"batch_size": 1}, {"hinge_weight": -1}, {"lr": math.nan}],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        genfast.GEN(**bad)


@pytest.mark.parametrize(
    ("generator", "cause"),
    [
        (torch.nn.Linear(16, 3), r"to \(2, 3\), but the data needs \(2, 2\)"),
        (torch.nn.Linear(5, 2), "noise_dim"),
        (torch.nn.Identity(), "no parameters"),
    ],
)
def test_an_unsuitable_generator_is_named(generator, cause):
    with pytest.raises(ValueError, match=cause):
        quick(generator=generator).fit(DATA)


def test_a_diverging_generator_stops_the_fit():
    with pytest.raises(FloatingPointError, match="NaN or infinite at step"):
        quick(lr=1e30).fit(DATA)


def test_using_a_model_before_fitting():
    with pytest.raises(RuntimeError, match="not fitted"):
        quick().sample(1)


def test_in_a_pipeline_and_a_search():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), quick()),
        {"gen__nu": [0.05, 0.5]},
        scoring=lambda pipeline, X: (pipeline[-1].score(pipeline[0].transform(X)) <= 0).mean(),
        cv=2,
        error_score="raise",
    )
    assert search.fit(DATA).best_params_ == {"gen__nu": 0.05}
