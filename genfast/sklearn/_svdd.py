"""The enclosing ball as an outlier detector."""

import copy
import math
import warnings
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from genfast._utils.checks import require_amount, require_choice, require_count, require_share
from genfast._utils.memory import require_memory
from genfast._utils.pickling import VersionedPickle
from genfast._utils.tensors import viewed
from genfast.frequencies.bandwidth import adaptive_gamma
from genfast.frequencies.spectra import Spectrum
from genfast.nn._ball_solver import best_radius_sq

from ._conjugate_gradients import Points, Solver, Vector
from ._density import density_gamma, density_scores, origin_and_units, reach_sq, rescaled
from ._guards import (
    checked_weights,
    claimed_shape,
    require_directions,
    require_output,
    unchanged_on_failure,
)

_FLOATS = [np.float64, np.float32]
_NORMS = {"rbf": 2, "laplacian": 1}
_ROWS_COMPARED = 1000
_NUMBERS_AT_ONCE = 1 << 22
# A fit keeps a few dense copies of sparse rows, and frequencies as wide as they are.
_MOST_FROM_SPARSE = 1 << 27
# Up to this many columns, quasi-random frequencies have the smaller kernel error.
_FEW = 8
# The rules for units and gamma pass over rows with less than this share of a usual weight.
_LEAST_WEIGHT = 1e-3
# We warn if the boundary scores fewer than this many deviations of the features' noise.
_LEAST_MARGIN = 2
# In lengthscales. Rows this far off are all alike, and the phases of farther ones would overflow.
_FARTHEST = 1e20
# Folds are held out in turn, until so many of their rows would be false alarms.
_FOLDS, _ENOUGH_ALARMS = 10, 400
# A common row has over so many copies, or times a usual weight.
_COMMON = 4
# The default of both nu and false_alarm_rate.
_SHARE = 0.1
# A density has smaller scores than a ball, so it takes more features, unless they are wide.
_COMPONENTS, _DENSITY_COMPONENTS, _WIDE = 4096, 16384, 512
# A lone row gives itself over this share of its score. In a large table, noise exceeds that part.
_OWN_SHARE, _LARGE_TABLE = 0.1, 20_000
# One row among more than this hardly affects the columns' units.
_ENOUGH_FOR_UNITS = 1000


class SVDD(VersionedPickle, OutlierMixin, BaseEstimator):
    """Support vector data description: a ball around the data's random features.

    By default it rescales the columns robustly, and the ball's centre is the mean of the features.
    The score is then a kernel density, which a few anomalies among the training rows hardly change.
    With a `gamma` it takes the columns as they are and finds the smallest ball, which converges to
    OneClassSVM as `n_components` grows. X has shape (n_samples, n_features). Time is linear in the
    rows, and their features are never materialised.

    Args:
        nu: the share of the training rows to leave outside, as in OneClassSVM. None is 0.1 for
            the centre, and leaves the threshold to `false_alarm_rate`.
        false_alarm_rate: the share of new normal rows that `predict` is to flag. It moves only the
            threshold, which then comes from rows that are held out. None is 0.1, unless `nu` is
            given.
        kernel: "rbf" is exp(-gamma ‖x - y‖²), and "laplacian" is exp(-gamma ‖x - y‖₁).
        gamma: None chooses it for the rescaled columns. "scale" and "auto" are scikit-learn's
            rules. "adaptive" makes the exponent -6 at the median distance, or up to -1 if that
            keeps the boundary clear of the features' noise.
        n_components: the number of features, rounded up to even: cosines and sines come in pairs.
            None is 16,384, or 4,096 with a `gamma` or over 512 columns.
        tol: with a `gamma`, stop when a round moves the scores by less than this share of their
            spread.
        max_iter: the most steps on all rows, or -1 for no limit.
        verbose: print a line for each round.
        random_state: makes the features, and so the result, repeatable.

    Attributes:
        gamma_: the gamma used. Unless one was given, it is for the rescaled columns.
        offset_: (1,). decision_function is score_samples - offset_.
        n_iter_: the steps taken on all rows.

    Examples:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(1000, 3))
        >>> SVDD(random_state=0).fit(X).predict([[0, 0, 0], [4, 4, 4]])
        array([ 1, -1])
    """

    def __init__(
        self,
        *,
        nu: float | None = None,
        false_alarm_rate: float | None = None,
        kernel: Literal["rbf", "laplacian"] = "rbf",
        gamma: float | Literal["adaptive", "scale", "auto"] | None = None,
        n_components: int | None = None,
        tol: float = 0.02,
        max_iter: int = 1000,
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.nu = nu
        self.false_alarm_rate = false_alarm_rate
        self.kernel = kernel
        self.gamma = gamma
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Finds the ball. A weight of 2 counts as two copies of a row; gamma="scale" ignores it."""
        self._check_settings()
        is_narrow_density = self.gamma is None and claimed_shape(X)[1] <= _WIDE
        width = self.n_components or (_DENSITY_COMPONENTS if is_narrow_density else _COMPONENTS)
        count = (int(width) + 1) // 2
        _require_room(X, count)
        with unchanged_on_failure(self):
            self._fit(X, sample_weight, count)
        if not self._converged:
            message = f"SVDD did not converge in {self.max_iter} steps; raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if np.square(self._center).sum() * 2 * count < _LEAST_MARGIN**2:
            warnings.warn(
                f"gamma={self.gamma_:.3g} is too large for n_components={width}: "
                "scores near the boundary are mostly noise. Lower gamma, or raise n_components.",
                stacklevel=2,
            )
        return self

    def score_samples(self, X: ArrayLike) -> Vector:
        """(n_samples,): Σ α k(row, training row), as in OneClassSVM. Low is abnormal."""
        check_is_fitted(self, "offset_")
        require_output(X, 1)
        return self._scores(validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False))

    def decision_function(self, X: ArrayLike) -> Vector:
        """(n_samples,): negative outside the ball."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """(n_samples,): 1 inside the ball, and -1 outside."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, count: int) -> None:
        given = _dense(validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, order="C"))
        given_weights = checked_weights(sample_weight, len(given))
        rng = check_random_state(self.random_state)

        self._is_density, norm = self.gamma is None, _NORMS[self.kernel]

        rows, weights, singles = _distinct(given, given_weights, rng)
        heavy = _heavy(rows, weights)
        if self._is_density:
            self._origin, self._units = origin_and_units(heavy)
            self.gamma_ = density_gamma(heavy, self._origin, self._units, 2 * count, norm)
        else:
            # The kernel sees differences alone, and float32 would lose them under a large offset.
            self._origin = np.median(rows[:_ROWS_COMPARED].astype(np.float64), axis=0)
            self.gamma_ = self._given_gamma(given, heavy, 2 * count)
        seeded = torch.Generator().manual_seed(int(rng.randint(2**31)))
        self._is_laplacian = self.kernel == "laplacian"
        spectrum = Spectrum(
            "laplacian" if self._is_laplacian else "gaussian",
            sampling="quasi-random" if rows.shape[1] <= _FEW else "orthogonal",
        )
        self._freq = spectrum.draw(count, rows.shape[1], seeded).numpy()
        # As in OneClassSVM, the α add up to this gain, not to 1.
        self._gain = weights.sum() * (1 if self._is_density else self.nu or _SHARE)
        kept = self._place_center(rows, weights, singles)

        self._report(f"{len(rows)} rows: placing the boundary")
        share = self.false_alarm_rate or self.nu or _SHARE
        is_in_sample = self.false_alarm_rate is None and (self.nu is not None or len(rows) == 1)
        if is_in_sample:
            scores, scored = self._scores(rows), weights
        else:
            scores, scored = self._new_scores(rows, weights, singles, kept, share)
        level = _level(scores, scored, share)
        if is_in_sample and self._is_density and (scores < level).any():
            # The rows inside are lifted by their own part of their scores, which new rows lack.
            level = min(level, 1.001 * scores[scores < level].max())
        if self._is_density:
            # Its scores are all positive, so a level of 0 would flag nothing.
            level = max(level, scores.min() / 2)
        self.offset_ = np.array([level])

    def _place_center(self, rows: NDArray[Any], weights: Vector, singles: Vector) -> Vector:
        """Returns the weights that a density has kept."""
        nu = self.nu or _SHARE
        if not self._is_density:
            most_steps = 2**62 if self.max_iter == -1 else self.max_iter
            solver = Solver(nu, self.tol, most_steps, self._report)
            for self._dtype in np.float32, np.float64:
                solver.solve(self._points(rows, self._dtype), weights)
                if not solver.lacks_digits:
                    break
            self._center, self.n_iter_ = solver.center, solver.steps
            self._converged = solver.converged
            return weights
        self._dtype, self.n_iter_, self._converged = np.float32, 1, True
        points, total = self._points(rows, self._dtype), weights.sum()
        self._center, self._reach = points.total(weights / total), reach_sq(points)
        if not 1 < len(rows) <= _LARGE_TABLE or nu == 1:
            return weights
        # A lone row would lift its own score over the threshold, so it loses its weight.
        densities, own = points.scores(self._center), singles / total
        scores = density_scores(points, densities - own, self._center, self._reach)
        is_outside = scores < _level(scores, weights, min(nu, 1 - nu))
        lost = singles * (is_outside & (own > _OWN_SHARE * densities))
        self._center = self._center - points.total(lost / total)
        return weights - lost

    def _new_scores(
        self, rows: NDArray[Any], weights: Vector, singles: Vector, kept: Vector, rate: float
    ) -> tuple[Vector, Vector]:
        """Scores like those of new rows, and their weights.

        A common row will come again, so only a single copy's weight is held out.
        """
        if len(rows) < 2:
            raise ValueError("false_alarm_rate needs two different rows, but X has 1 sample")
        if ((count := round((weights / singles).sum())) + 1) * rate < 1:
            warnings.warn(
                f"false_alarm_rate={rate} needs at least {math.ceil(1 / rate) - 1} different rows; "
                f"with {count}, expect a rate of about {1 / (count + 1):.2g}",
                stacklevel=4,
            )
        if self._is_density and len(rows) > _ENOUGH_FOR_UNITS:
            some = slice(max(_LARGE_TABLE // 2, math.ceil(_ENOUGH_ALARMS / rate)))
            own = (singles - (weights - kept))[some] / weights.sum()
            found = self._density(self._points(rows[some], self._dtype), own) * self._gain
        else:
            folds = gen_batches(len(rows), -(-len(rows) // _FOLDS))
            needed = [fold for fold in folds if fold.start * rate < _ENOUGH_ALARMS]
            found = np.concatenate([self._held_out(rows, weights, singles, f) for f in needed])
        scored = singles[: len(found)]
        if (is_common := weights > singles).any():
            surplus = (weights - singles)[is_common] * (scored.sum() / singles.sum())
            return np.r_[found, self._scores(rows[is_common])], np.r_[scored, surplus]
        return found, scored

    def _held_out(
        self, rows: NDArray[Any], weights: Vector, singles: Vector, fold: slice
    ) -> Vector:
        """The scores of a fold, by a fit to the other rows."""
        model, left = copy.copy(self), weights.copy()
        left[fold] -= singles[fold]
        others = left > 0
        if self._is_density:
            heavy = _heavy(rows[others], left[others])
            model._origin, model._units = origin_and_units(heavy)
            # Scores are comparable only if the kernel is as wide beside the rows' spread.
            spreads = [rescaled(heavy, m._origin, m._units).var(0).sum() for m in (self, model)]
            if all(spreads):
                model.gamma_ *= (spreads[0] / spreads[1]) ** (_NORMS[self.kernel] / 2)
        model._place_center(rows[others], left[others], np.minimum(singles, left)[others])
        return model._scores(rows[fold])

    def _scores(self, rows: Any) -> Vector:
        dtype = self._dtype if self._is_density else np.promote_types(rows.dtype, self._dtype)
        parts = (self._points(_dense(rows[some]), dtype) for some in _batches(rows))
        scores = [self._density(p) if self._is_density else p.scores(self._center) for p in parts]
        return np.concatenate(scores) * self._gain

    def _density(self, points: Points, own: Vector | float = 0.0) -> Vector:
        """The scores, less the rows' `own` part in the centre."""
        return density_scores(points, points.scores(self._center) - own, self._center, self._reach)

    def _points(self, rows: NDArray[Any], dtype: Any) -> Points:
        scaled = np.empty(rows.shape, dtype)
        scale = self.gamma_ if self._is_laplacian else math.sqrt(2 * self.gamma_)
        for some in _batches(rows):
            with np.errstate(over="ignore"):
                if self._is_density:
                    part = rescaled(rows[some], self._origin, self._units)
                else:
                    part = rows[some] - self._origin
                scaled[some] = (part * scale).clip(-_FARTHEST, _FARTHEST)
        return Points(viewed(scaled), viewed(self._freq, dtype))

    def _given_gamma(self, given: NDArray[Any], heavy: NDArray[Any], width: int) -> float:
        assert self.gamma is not None
        if self.gamma == "adaptive":
            gamma = adaptive_gamma(heavy, _ROWS_COMPARED, width, _NORMS[self.kernel])
        elif self.gamma == "scale":
            spread = given.var(dtype=np.float64) ** (_NORMS[self.kernel] / 2)
            gamma = 1 / (given.shape[1] * spread) if spread else 1.0
        else:
            return 1 / given.shape[1] if self.gamma == "auto" else float(self.gamma)
        if not 0 < gamma < math.inf:
            raise ValueError("X's squared distances are beyond float64's range; rescale it")
        return float(gamma)

    def _report(self, line: str) -> None:
        if self.verbose:
            print(f"[SVDD] {line}", flush=True)

    def _check_settings(self) -> None:
        if self.nu is not None:
            require_share("nu, unless None,", self.nu)
        require_choice("kernel", self.kernel, tuple(_NORMS))
        if self.false_alarm_rate is not None:
            require_share("false_alarm_rate, unless None,", self.false_alarm_rate)
        is_rule = isinstance(self.gamma, str) and self.gamma in ("adaptive", "scale", "auto")
        if self.gamma is not None and not is_rule:
            name = "gamma, unless None, 'adaptive', 'scale' or 'auto',"
            require_amount(name, self.gamma, zero_allowed=True)
        if self.n_components is not None:
            require_count("n_components, unless None,", self.n_components)
        require_amount("tol", self.tol)
        if self.max_iter != -1:
            require_count("max_iter, unless -1,", self.max_iter)


def _require_room(X: Any, count: int) -> None:
    """For a fit with `count` frequencies."""
    rows, dims = claimed_shape(X)
    if sparse.issparse(X) and max(rows, count) * dims > _MOST_FROM_SPARSE:
        raise ValueError(
            f"sparse X of shape {X.shape} is too large: its dense copy and its {count} "
            f"frequencies may each have {_MOST_FROM_SPARSE:,} numbers. Reduce its columns "
            "first, for example with TruncatedSVD"
        )
    require_memory(8 * rows * (dims + 1), f"fitting X of shape {rows, dims}")
    require_directions(f"n_components={2 * count}", count, dims)


def _dense(rows: Any) -> NDArray[Any]:
    return rows.toarray() if sparse.issparse(rows) else rows


def _batches(rows: Any) -> list[slice]:
    return list(gen_batches(rows.shape[0], max(1, _NUMBERS_AT_ONCE // rows.shape[1])))


def _distinct(
    rows: NDArray[Any], weights: Vector, rng: np.random.RandomState
) -> tuple[NDArray[Any], Vector, Vector]:
    """Each row that has weight once, in a random order that does not depend on the given one.

    With it come its total weight, and the part of that which stands for a single observation.
    """
    rows = rows + 0.0  # -0 and 0 are one number
    as_bytes = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    totals = np.bincount(groups, weights)
    order = rng.permutation(np.flatnonzero(totals))
    totals, copies = totals[order], np.bincount(groups[weights > 0])[order]
    singles = np.minimum(totals, _COMMON * np.quantile(totals, 0.9, method="lower"))
    return rows[firsts[order]], totals, np.where(copies > _COMMON, totals / copies, singles)


def _heavy(rows: NDArray[Any], weights: Vector) -> NDArray[Any]:
    is_heavy = weights >= _LEAST_WEIGHT * np.quantile(weights, 0.9, method="lower")
    return rows if is_heavy.all() else rows[is_heavy]


def _level(scores: Vector, weights: Vector, nu: float) -> float:
    """The score below which the share `nu` of the weight lies. Distances fall as scores rise."""
    level = -float(best_radius_sq(viewed(-scores), nu, viewed(weights)))
    # With no row outside, the lowest must stay inside whatever its rounding.
    all_in = len(scores) == 1 or weights[scores.argmin()] >= nu * weights.sum() + weights.min() / 2
    return level - 5e-5 * np.abs(scores).max() if all_in else level
