"""Points, and SignProjection estimators fitted to them."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import make_circles

from genfast.sklearn import SignProjection

METHODS = "random", "hull", "alpha"
each_method = pytest.mark.parametrize("method", METHODS)
each_shape = pytest.mark.parametrize("method", METHODS[1:])
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def grid(side, dims):
    return np.array(list(itertools.product(range(side), repeat=dims)), dtype=float)


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def fit(x, y=None, **settings):
    return SignProjection(random_state=0, **settings).fit(x, y)


def signs(model, x):
    return model.transform(x)[:, model.n_features_in_ :]


def circles(seed):
    return make_circles(2000, noise=0.08, factor=0.5, random_state=seed)
