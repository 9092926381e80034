"""Each contender fits raw rows, with any tuning that it needs, and returns its predictor."""

import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gpytorch
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from genfast.sklearn import FourierGPRegressor

Array = NDArray[Any]
# The mean, and a new observation's deviation if the model has one.
Predictor = Callable[[Array], tuple[Array, Array | None]]
Contender = Callable[[Array, Array], Predictor]

_ROWS_FOR_TUNING = 4000


def ours(X: Array, y: Array, **settings: Any) -> Predictor:
    return partial(
        FourierGPRegressor(random_state=0, **settings).fit(X, y).predict, return_std=True
    )


def trees(X: Array, y: Array, **settings: Any) -> Predictor:
    model = HistGradientBoostingRegressor(early_stopping=True, random_state=0, **settings).fit(X, y)
    return lambda new: (model.predict(new), None)


def _standardized(fit: Callable[..., Predictor]) -> Callable[..., Predictor]:
    def wrapped(X: Array, y: Array, **settings: Any) -> Predictor:
        scaler, center, unit = StandardScaler().fit(X := X.astype(np.float64)), y.mean(), y.std()
        predict = fit(scaler.transform(X), (y.astype(np.float64) - center) / unit, **settings)

        def in_units(new: Array) -> tuple[Array, Array | None]:
            mean, std = predict(scaler.transform(new.astype(np.float64)))
            return mean * unit + center, None if std is None else std * unit

        return in_units

    return wrapped


@_standardized
def nystroem(X: Array, y: Array, components: int) -> Predictor:
    """The bandwidth and the ridge come from leave-one-out errors of a smaller model."""
    some, trials = np.random.default_rng(0).permutation(len(X))[:_ROWS_FOR_TUNING], []
    for gamma in 2.0 ** np.arange(-5, 3) / X.shape[1]:
        small = Nystroem(gamma=gamma, n_components=min(components, 800), random_state=0)
        ridge = RidgeCV(np.logspace(-6, 1, 8)).fit(small.fit_transform(X[some]), y[some])
        trials.append((ridge.best_score_, gamma, ridge.alpha_))
    _, gamma, alpha = max(trials)
    features = Nystroem(gamma=gamma, n_components=min(components, len(X)), random_state=0)
    model = make_pipeline(features, Ridge(alpha, copy_X=False)).fit(X, y)
    return lambda new: (model.predict(new), None)


@_standardized
def xgpr(X: Array, y: Array, components: int) -> Predictor:
    """Its Matérn kernel has one length scale, which it tunes with fewer features."""
    import xGPR

    model = xGPR.xGPRegression(1024, 512, "Matern", "cpu", {"matern_nu": 2.5}, verbose=False)
    some = np.random.default_rng(0).permutation(len(X))[:_ROWS_FOR_TUNING]
    model.tune_hyperparams_crude(xGPR.build_regression_dataset(X[some], y[some]), max_bayes_iter=12)
    model.num_rffs = components
    model.fit(xGPR.build_regression_dataset(X, y), mode="exact")

    def predict(new: Array) -> tuple[Array, None]:
        return model.predict(np.ascontiguousarray(new)), None

    return predict


class _SVGP(gpytorch.models.ApproximateGP):  # type: ignore[misc]
    def __init__(self, points: torch.Tensor) -> None:
        posterior = gpytorch.variational.TrilNaturalVariationalDistribution(len(points))
        super().__init__(gpytorch.variational.VariationalStrategy(self, points, posterior))
        matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=points.shape[1])
        matern.lengthscale = points.shape[1] ** 0.5
        self.kernel = gpytorch.kernels.ScaleKernel(matern)

    def forward(self, x: torch.Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


@_standardized
def svgp(X: Array, y: Array, points: int, seconds: float) -> Predictor:
    """A length scale for each column, learned inducing points, and natural gradients."""
    started, (x, targets) = time.perf_counter(), (torch.tensor(a).float() for a in (X, y))
    torch.manual_seed(0)
    clusters = MiniBatchKMeans(min(points, len(X) // 2), n_init=1, max_iter=3, random_state=0)
    model = _SVGP(torch.tensor(clusters.fit(X).cluster_centers_).float())
    likelihood = gpytorch.likelihoods.GaussianLikelihood().initialize(noise=0.1)
    bound = gpytorch.mlls.VariationalELBO(likelihood, model, len(X))
    natural = gpytorch.optim.NGD(model.variational_parameters(), len(X), lr=0.2)
    adam = torch.optim.Adam([*model.hyperparameters(), *likelihood.parameters()], 0.1)
    rates = {natural: 0.2, adam: 0.1}
    batches = (rows for _ in itertools.count() for rows in torch.randperm(len(X)).split(1024))
    while (share := (time.perf_counter() - started) / seconds) < 1:
        rows = next(batches)
        (-bound(model(x[rows]), targets[rows])).backward()
        for optimizer, rate in rates.items():
            optimizer.param_groups[0]["lr"] = rate * min(1, 1 + math.cos(math.pi * share))
            optimizer.step()
            optimizer.zero_grad()

    @torch.no_grad()
    def predict(new: Array) -> tuple[Array, Array]:
        found = likelihood(model.eval()(torch.tensor(new).float()))
        return found.mean.numpy(), found.stddev.numpy()

    return predict


# For each model, a quick setting and a thorough one.
CONTENDERS: dict[str, dict[str, Contender]] = {
    "genfast": {"frequency_steps=0": partial(ours, frequency_steps=0), "defaults": ours},
    "boosted trees": {
        "31 leaves": partial(trees, max_iter=1000),
        "127 leaves": partial(trees, max_iter=3000, max_leaf_nodes=127, learning_rate=0.05),
    },
    "GPyTorch SVGP": {
        "256 points": partial(svgp, points=256, seconds=10),
        "512 points": partial(svgp, points=512, seconds=45),
    },
    "xGPR": {f"{n:,} features": partial(xgpr, components=n) for n in (1024, 4096)},
    "Nystroem, Ridge": {f"{n:,} points": partial(nystroem, components=n) for n in (500, 3000)},
}
