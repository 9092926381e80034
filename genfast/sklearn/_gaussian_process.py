"""Gaussian processes that learn their kernel."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from genfast._utils.checks import require_count
from genfast._utils.memory import require_memory
from genfast._utils.pickling import VersionedPickle
from genfast._utils.progress import Progress
from genfast._utils.tensors import Device, without_autocast

from ._gp.calibration import Link
from ._gp.fit import Fit, FitOptions, fit
from ._gp.outliers import gross_errors
from ._gp.rows import Array, TrainingRows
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

    def _rows_and_seed(
        self, X: Array, Y: Array, weights: ArrayLike | None
    ) -> tuple[TrainingRows, int]:
        rng = check_random_state(self.random_state)
        rows = TrainingRows.of(X, Y, checked_weights(weights, len(X)), rng)
        if len(rows) < 2:
            raise ValueError("a Gaussian process needs two different rows, but got 1 sample")
        return rows, int(rng.randint(2**31))

    def _fit(self, rows: TrainingRows, seed: int) -> Fit:
        how = self._device(), Progress(bool(self.verbose)), isinstance(self, ClassifierMixin)
        seeded = torch.Generator("cpu").manual_seed(seed)
        return fit(rows, FitOptions(self._frequencies(), self.frequency_steps, *how), seeded)

    def _keep(self, fits: list[Fit], order: Array) -> None:
        self._posterior = Posteriors([each.posterior for each in fits], order)
        self.length_scale_ = np.min([each.length_scales for each in fits], 0)
        self.learned_frequencies_ = any(each.has_learned_frequencies for each in fits)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if posterior := state.get("_posterior"):
            state["_posterior"] = posterior.as_state()
        if link := state.get("_link"):
            state["_link"] = link._asdict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if posterior := vars(self).get("_posterior"):
            self._posterior = Posteriors.from_state(posterior)
        if link := vars(self).get("_link"):
            self._link = Link(**link)

    def _checked(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "length_scale_")
        require_output(X, len(self._posterior.noise_std))
        return _numeric(validate_data(self, X, reset=False))


def _numeric(X: Array) -> Array:
    """Lists of mixed types get past scikit-learn as objects."""
    _refuse_times("X", X)
    return X if X.dtype.kind in "biuf" else check_array(X, dtype=np.float64, input_name="X")


def _refuse_times(name: str, values: Array) -> None:
    """Their ticks would mean something else in another resolution."""
    if values.dtype.kind in "Mm":
        raise ValueError(f"{name} holds {values.dtype}; convert it to numbers, such as days")


def _require_few(count: int, what: str) -> None:
    if count > _MOST_OUTPUTS:
        raise ValueError(f"y has {count:,} {what}, and the limit is {_MOST_OUTPUTS:,}")


class FourierGPRegressor(MultiOutputMixin, RegressorMixin, _FourierGP):
    """Gaussian-process regression with a learned kernel, in time linear in the rows.

    X has shape (n_samples, n_features), and needs no scaling. The fit learns a length scale and a
    monotone warping for each column, and the noise. It also trains the features' frequencies, and
    keeps them if held-out rows show a gain. The features of all rows are never materialised.
    Gross errors in y, which neither the inputs nor the neighbouring rows explain, are left out. Up
    to eight targets get a model each, and more share one with those of similar noise.

    On up to three columns, as for a map or a time series, it also tries kriging: it learns how
    rough the target is at each scale, and takes as many frequencies as that needs.

    Args:
        n_components: the number of features, rounded up to even. None takes 2,048, or fewer for
            under 256 rows, and also allows kriging, which chooses its own number. Beyond 4,096,
            conjugate gradients replace the direct solve.
        frequency_steps: the most steps that train the frequencies. None chooses up to 10,000 from
            the data's size, and 0 keeps the random frequencies, which is several times faster.
        device: where to fit and predict: "cpu", which None means, or a CUDA device. Kriging
            runs on the CPU.
        verbose: show progress bars.
        random_state: makes the result repeatable.

    Attributes:
        length_scale_: (n_features,), in each column's own units, averaged over all but its tails.
            It is long for a column that matters little, and infinite for one that is constant up
            to rounding. With several models, it is the shortest of theirs.
        noise_std_: the deviation of an observation where the mean is certain; one for each target.
        n_components_: the number of features. With several models, it is the largest of theirs.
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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """y has shape (n_samples,) or (n_samples, n_targets). A weight divides its row's noise."""
        with self._fitting(X):
            x, targets = validate_data(self, X, y, multi_output=True)
            _refuse_times("y", targets)
            targets = check_array(targets, dtype=np.float64, ensure_2d=False, input_name="y")
            columns = targets.reshape(len(targets), -1)
            _require_few(columns.shape[1], "targets")
            rows, seed = self._rows_and_seed(_numeric(x), columns, sample_weight)
            groups, fits, outliers = groups_of(rows), [], []
            for part in map(rows.with_targets, groups):
                is_gross = gross_errors(part)
                fits.append(self._fit(part[~is_gross], seed))
                outliers.append(part.places[is_gross])
            self._keep(fits, np.concatenate(groups).argsort())
            self.noise_std_ = self._posterior.noise_std.reshape(targets.shape[1:])[()]
            self.outliers_ = np.unique(np.concatenate(outliers))
        return self

    @property
    def n_components_(self) -> int:
        check_is_fitted(self, "length_scale_")
        return max(2 * len(part.freq) for part in self._posterior.parts)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The mean, shaped like y. With `return_std`, also the deviation of a new observation,
        noise included, which is calibrated so that mean ± 1.96 std covers 95% of them."""
        x, shape = self._checked(X), (-1, *np.shape(self.noise_std_))
        mean = self._posterior.mean(x, self._device()).reshape(shape)
        return (mean, self._posterior.std(x, self._device()).reshape(shape)) if return_std else mean


class FourierGPClassifier(ClassifierMixin, _FourierGP):
    """A Gaussian-process classifier with a learned kernel and calibrated probabilities.

    It regresses one-hot labels as `FourierGPRegressor` would, and has the same arguments. The
    predictions for rows that were left out then decide how its scores become probabilities.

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
            x, labels = validate_data(self, X, y)
            check_classification_targets(labels)
            self.classes_, places = np.unique(labels, return_inverse=True)
            weights, count = checked_weights(sample_weight, len(x)), len(self.classes_)
            if np.ptp(places[weights > 0]) == 0:
                raise ValueError("y needs two classes that have weight, but has only 1 class")
            _require_few(count, "classes")
            require_memory(len(x) * count, f"{count} classes for {len(x)} rows")
            one_hot = places[:, None] == np.arange(count)
            rows, seed = self._rows_and_seed(_numeric(x), one_hot, weights)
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
        x = self._checked(X)
        return self._link.log_probabilities(self._posterior.mean(x, self._device()))

    def predict(self, X: ArrayLike) -> Array:
        """(n_samples,): the most probable class."""
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]
