"""Gaussian processes that learn their kernel."""

import contextlib
import copy
import dataclasses
import numbers
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from genfast._utils.checks import require_count
from genfast._utils.memory import require_memory
from genfast._utils.pickling import VersionedPickle
from genfast._utils.progress import Progress
from genfast._utils.tensors import Device, without_autocast

from ._gp.calibration import Link
from ._gp.columns import STAND_INS, Columns, as_table
from ._gp.fit import Fit, fit
from ._gp.paths import Paths
from ._gp.reader import FitOptions
from ._gp.rows import Array, TrainingRows, usual_weight
from ._gp.targets import Posteriors, groups_of
from ._guards import (
    checked_weights,
    claimed_shape,
    require_directions,
    require_output,
    unchanged_on_failure,
)

_MOST_OUTPUTS = 1000


class _FourierGP(VersionedPickle, BaseEstimator):
    def __init__(
        self,
        *,
        n_components: int | None = None,
        frequency_steps: int | None = None,
        device: Device = None,
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.frequency_steps = frequency_steps
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @contextlib.contextmanager
    def _fitting(self, X: ArrayLike) -> Iterator[None]:
        """Checks what it can before X is read, and sets the caller's torch modes aside."""
        if self.n_components is not None:
            require_count("n_components, unless None,", self.n_components)
        if self.frequency_steps is not None:
            require_count("frequency_steps, unless None,", self.frequency_steps, least=0)
        require_output(X, dims := claimed_shape(X)[1])
        require_directions(f"n_components={self.n_components}", self._frequencies() or 0, dims)
        with (
            unchanged_on_failure(self),
            torch.inference_mode(False),
            torch.enable_grad(),
            without_autocast(self._device()),
        ):
            yield

    def _frequencies(self) -> int | None:
        return None if self.n_components is None else (int(self.n_components) + 1) // 2

    def _device(self) -> torch.device:
        device = torch.device("cpu" if self.device is None else self.device)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or a CUDA device, not {self.device!r}")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(f"device={self.device!r}, but torch finds no such GPU; use 'cpu'")
        return device

    def _read(self, X: ArrayLike, y: ArrayLike, **rules: Any) -> tuple[Array, Array]:
        validate_data(self, table := as_table(X), y, skip_check_array=True)
        self._columns, x = Columns.of(table)
        x, y = check_X_y(x, y, dtype=None, ensure_all_finite=False, estimator=self, **rules)
        return self._columns.completed(x), np.asarray(y)

    def _rows_and_seed(
        self, X: Array, Y: Array, weights: ArrayLike | None
    ) -> tuple[TrainingRows, int]:
        rng = check_random_state(self.random_state)
        rows = TrainingRows.of(X, Y, checked_weights(weights, len(X)), self._columns.levels, rng)
        if len(rows) < 2:
            raise ValueError("a Gaussian process needs two different rows, but got 1 sample")
        return rows, int(rng.randint(2**31))

    def _fit(self, rows: TrainingRows, seed: int, noise_std: float | None = None) -> Fit:
        options = FitOptions(
            frequencies=self._frequencies(),
            frequency_steps=self.frequency_steps,
            noise_std=noise_std,
            device=self._device(),
            progress=Progress(bool(self.verbose)),
            is_classifier=isinstance(self, ClassifierMixin),
            given_columns=self.n_features_in_,
        )
        return fit(rows, options, torch.Generator("cpu").manual_seed(seed))

    def _keep(self, fits: list[Fit], order: Array) -> None:
        self._posterior = Posteriors([each.posterior for each in fits], order)
        self.length_scale_ = np.min([each.length_scales for each in fits], 0)[: self.n_features_in_]
        self.learned_frequencies_ = any(each.has_learned_frequencies for each in fits)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if posterior := state.get("_posterior"):
            state["_posterior"] = posterior.as_state()
        if columns := state.get("_columns"):
            state["_columns"] = dataclasses.asdict(columns)
        if link := state.get("_link"):
            state["_link"] = link._asdict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if posterior := vars(self).get("_posterior"):
            self._posterior = Posteriors.from_state(posterior)
        if columns := vars(self).get("_columns"):
            self._columns = Columns(**columns)
        if link := vars(self).get("_link"):
            self._link = Link(**link)

    def _numbers(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "length_scale_")
        require_output(X, len(self._posterior.noise_std))
        table = self._columns.matched(as_table(X))
        validate_data(self, table, reset=False, skip_check_array=True)
        return self._columns.numbers(table)

    def _with_stand_ins(self, x: Array, function: Callable[[Array, torch.device], Array]) -> Array:
        """The function's rows for each stand-in, along a new axis in front of them."""
        every = np.concatenate([self._columns.completed(x, turn) for turn in range(STAND_INS)])
        found = function(every, self._device())
        return found.reshape(*found.shape[:-2], STAND_INS, len(x), -1)

    def _mean(self, x: Array) -> Array:
        mean = self._posterior.mean(self._columns.completed(x), self._device())
        if len(unknown := self._columns.unknown(x)):
            mean[unknown] = self._with_stand_ins(x[unknown], self._posterior.mean).mean(0)
        return mean


def _require_few(count: int, what: str) -> None:
    if count > _MOST_OUTPUTS:
        raise ValueError(f"y has {count:,} {what}, and the limit is {_MOST_OUTPUTS:,}")


class FourierGPRegressor(MultiOutputMixin, RegressorMixin, _FourierGP):
    """Gaussian-process regression with a learned kernel, in time linear in the rows.

    X is an array, or a pandas or polars frame, with any mix of numbers, text, categories, booleans,
    dates and empty cells. It needs no scaling. The fit learns each column's length scale and
    warping, how rough the target is, a linear trend, and how the noise depends on the row. Gross
    errors in y, which neither the inputs nor the neighbouring rows explain, are left out. Up to
    eight targets get a model each, and more share one with those of similar noise.

    Up to 2,000 rows are solved exactly. More take random or trained features, which are never
    materialised. On up to three columns, as for a map or a time series, it also tries kriging.

    Args:
        n_components: the number of features, rounded up to even. None lets the fit choose it, or
            an exact solve, or kriging. Beyond 4,096, conjugate gradients replace the direct solve.
        frequency_steps: the most steps that train the frequencies. None chooses up to 10,000 from
            the data's size, and 0 keeps the random frequencies.
        noise_std: the noise's standard deviation in y's units, for a row of weight 1, or 0 for
            exact data. None learns it. Stating it rules out kriging.
        device: where to fit and predict: "cpu", which None means, or a CUDA device. Kriging
            runs on the CPU.
        verbose: show progress bars.
        random_state: makes the result repeatable.

    Attributes:
        length_scale_: (n_features,), in each column's own units, averaged over all but its tails.
            Times count in days, and two categories as 1 apart. It is long for a column that matters
            little or only adds to the target, and infinite for one that is constant up to rounding.
            With several models, it is the shortest of theirs.
        noise_std_: the deviation of a usual row's noise; one for each target.
        n_components_: the number of features, or 0 for an exact solve. With several models, it is
            the largest of theirs.
        learned_frequencies_: whether the trained frequencies were kept, for any target.
        outliers_: the indices of the rows that were left out as gross errors, for any target.

    Examples:
        >>> import numpy as np
        >>> X = np.linspace(0, 6, 50)[:, None]
        >>> model = FourierGPRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
        >>> mean, std = model.predict([[1.5]], return_std=True)
        >>> mean.round(1)
        array([1.])
    """

    def __init__(
        self,
        *,
        n_components: int | None = None,
        frequency_steps: int | None = None,
        noise_std: float | None = None,
        device: Device = None,
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            n_components=n_components,
            frequency_steps=frequency_steps,
            device=device,
            verbose=verbose,
            random_state=random_state,
        )
        self.noise_std = noise_std

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """y has shape (n_samples,) or (n_samples, n_targets). A weight divides its row's noise."""
        noise = self.noise_std
        if noise is not None and not (isinstance(noise, numbers.Real) and 0 <= noise < np.inf):
            raise ValueError(f"noise_std must be None or a number from 0 up, not {noise!r}")
        with self._fitting(X):
            x, targets = self._read(X, y, multi_output=True)
            # Their ticks would mean something else in another resolution.
            if targets.dtype.kind in "Mm":
                raise ValueError(f"y holds {targets.dtype}; convert it to numbers, such as days")
            targets = check_array(targets, dtype=np.float64, ensure_2d=False, input_name="y")
            columns = targets.reshape(len(targets), -1)
            _require_few(columns.shape[1], "targets")
            rows, seed = self._rows_and_seed(x, columns, sample_weight)
            groups = groups_of(rows, noise is not None)
            if noise:
                noise /= usual_weight(checked_weights(sample_weight, len(x))) ** 0.5
            fits = [self._fit(rows.with_targets(group), seed, noise) for group in groups]
            self._keep(fits, np.concatenate(groups).argsort())
            self.noise_std_ = self._posterior.noise_std.reshape(targets.shape[1:])[()]
            self.outliers_ = np.unique(np.concatenate([each.outliers for each in fits]))
        return self

    @property
    def n_components_(self) -> int:
        check_is_fitted(self, "length_scale_")
        return max(part.feature_count for part in self._posterior.parts)

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        with_noise: bool = True,
    ) -> Any:
        """The mean, shaped like y.

        Args:
            X: the rows. A frame's columns are matched by name.
            return_std: also return the standard deviation of a new observation, which is
                calibrated so that mean ± 1.96 std covers 95% of them.
            return_cov: or return their covariance, of shape (n_samples, n_samples), with a last
                axis for the targets if y has one.
            with_noise: False gives those of the function itself, as `sample_y` draws it.
        """
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        x, shape = self._numbers(X), np.shape(self.noise_std_)
        if return_cov:
            require_memory(32 * len(x) ** 2 * np.size(self.noise_std_), "their covariance")
        mean = self._mean(x).reshape(len(x), *shape)
        if not (return_std or return_cov):
            return mean
        whole = self._columns.completed(x)
        function, noise = deviations = self._posterior.deviations(whole, self._device())
        if return_cov:
            cov = self._posterior.correlations(whole, self._device()) * function * function[:, None]
        if len(unknown := self._columns.unknown(x)):
            means = self._with_stand_ins(x[unknown], self._posterior.mean)
            each = self._with_stand_ins(x[unknown], self._posterior.deviations)
            each[0] = np.hypot(each[0], means - means.mean(0))
            deviations[:, unknown] = np.hypot.reduce(each, 1) / STAND_INS**0.5
            if return_cov:
                cov[unknown], cov[:, unknown] = 0, 0
        std = np.hypot(function, noise) if with_noise else function
        if return_std:
            return mean, std.reshape(len(x), *shape)
        cov[np.diag_indices(len(x))] = std**2
        return mean, cov.reshape(len(x), len(x), *shape)

    def sample_paths(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> torch.nn.Module:
        """Draws of the function, without noise, as a module that can be called anywhere.

        It maps a tensor of shape (N, n_features) to one of shape (N, n_samples), or (N, n_targets,
        n_samples), with a gradient for its input. It also takes whatever `predict` takes.

        Examples:
            >>> X = np.linspace(0, 6, 20)[:, None]
            >>> paths = FourierGPRegressor().fit(X, np.sin(X[:, 0])).sample_paths(5)
            >>> paths(torch.zeros(3, 1)).shape
            torch.Size([3, 5])
        """
        check_is_fitted(self, "length_scale_")
        require_count("n_samples", n_samples)
        shape, rng = (*np.shape(self.noise_std_), n_samples), check_random_state(random_state)
        sizes = (max(p.feature_count, 1024) for p in self._posterior.parts)
        require_memory(32 * int(np.prod(shape)) * max(sizes), f"n_samples={n_samples}")
        seeded = torch.Generator("cpu").manual_seed(int(rng.randint(2**31)))
        with torch.inference_mode(False), without_autocast(torch.device("cpu")):
            # A later fit must not change how the paths read their rows.
            return Paths(self._posterior, self._columns, copy.copy(self)._numbers, shape, seeded)

    def sample_y(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = 0,
    ) -> Array:
        """The values of `sample_paths` at X: (len(X), n_samples), or (len(X), n_targets,
        n_samples). As in scikit-learn, the default `random_state` always gives the same draws."""
        paths = self.sample_paths(n_samples, random_state)
        require_output(X, 4 * n_samples * np.size(self.noise_std_))
        return paths(as_table(X)).numpy()


class FourierGPClassifier(ClassifierMixin, _FourierGP):
    """A Gaussian-process classifier with a learned kernel and calibrated probabilities.

    It regresses one-hot labels as `FourierGPRegressor` would, and takes the same tables and
    arguments, except `noise_std`. The predictions for rows that were left out then decide how its
    scores become probabilities.

    Attributes:
        classes_: the labels, in the order of the columns of `predict_proba`.
        length_scale_: (n_features,), as in `FourierGPRegressor`.
        learned_frequencies_: whether the trained frequencies were kept.

    Examples:
        >>> import numpy as np
        >>> X = np.linspace(-3, 3, 50)[:, None]
        >>> y = np.where(abs(X[:, 0]) < 1, "near", "far")
        >>> FourierGPClassifier(random_state=0).fit(X, y).predict([[0], [2]]).tolist()
        ['near', 'far']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """y has shape (n_samples,), and from 2 to 1,000 classes. A row's weight multiplies its
        chance in the probabilities, as in weighted logistic regression."""
        with self._fitting(X):
            x, labels = self._read(X, y)
            check_classification_targets(labels)
            self.classes_, places = np.unique(labels, return_inverse=True)
            weights, count = checked_weights(sample_weight, len(x)), len(self.classes_)
            if np.ptp(places[weights > 0]) == 0:
                raise ValueError("y needs two classes that have weight, but has only 1 class")
            _require_few(count, "classes")
            require_memory(len(x) * count, f"{count} classes for {len(x)} rows")
            one_hot = places[:, None] == np.arange(count)
            rows, seed = self._rows_and_seed(x, one_hot, weights)
            found = self._fit(rows.by_class(), seed)
            self._keep([found], np.arange(count))
            assert found.unseen is not None
            self._link = Link.fitted(found.unseen, found.judged.y, found.judged.votes)
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """(n_samples, n_classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """(n_samples, n_classes)."""
        scores = self._mean(self._numbers(X))
        return self._link.log_probabilities(scores)

    def predict(self, X: ArrayLike) -> Array:
        """(n_samples,): the most probable class."""
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]
