"""The enclosing ball as an outlier detector."""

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
from genfast._utils.interrupts import interruptibly
from genfast._utils.memory import require_memory
from genfast._utils.tensors import viewed
from genfast.frequencies.bandwidth import adaptive_gamma
from genfast.frequencies.spectra import Spectrum
from genfast.solvers.ball import best_radius_sq
from genfast.solvers.conjugate_gradients import Points, Solver, Vector

from ._guards import (
    MANY_NUMBERS,
    checked_weights,
    claimed_shape,
    least_itemsize,
    require_output,
    unchanged_on_failure,
)

_FLOATS = [np.float64, np.float32]
_NORMS = {"rbf": 2, "laplacian": 1}
_ROWS_COMPARED = 1000
_NUMBERS_AT_ONCE = 1 << 22
# Sorting more rows than this would keep Ctrl-C waiting.
_MANY_TO_SORT = 1 << 18
# A fit keeps a few dense copies of sparse rows, and frequencies as wide as they are.
_MOST_FROM_SPARSE = 1 << 27
# Up to this many columns, quasi-random frequencies have the smaller kernel error.
_FEW = 8
# gamma="adaptive" passes over rows with less than this share of a usual weight.
_LEAST_WEIGHT = 1e-3
# We warn if the boundary scores fewer than this many deviations of the features' noise.
_LEAST_MARGIN = 2
# In lengthscales. Rows this far off are all alike, and the phases of farther ones would overflow.
_FARTHEST = 1e20
# Folds are held out in turn, until so many of their rows would be false alarms.
_FOLDS, _ENOUGH_ALARMS = 10, 400
# A common row has over so many times a usual weight.
_COMMON = 4


class SVDD(OutlierMixin, BaseEstimator):
    """Support vector data description: the smallest ball around the data's random features.

    It converges to OneClassSVM with the RBF kernel as `n_components` grows, and has its
    conventions. X has shape (n_samples, n_features). Time is linear in the rows, and their
    features are never materialised.

    Args:
        nu: the share of the training rows to leave outside. If they include anomalies, use
            `nu=1, kernel="laplacian", n_components=32768` after a RobustScaler, and give a
            `false_alarm_rate` for `predict`.
        false_alarm_rate: the share of new normal rows that `predict` is to flag. It moves only the
            threshold, which then comes from cross-validation, at the cost of up to ten more fits.
            None leaves the threshold at the ball's surface, where more than `nu` fall outside.
        kernel: "rbf" is exp(-gamma ‖x - y‖²), and "laplacian" is exp(-gamma ‖x - y‖₁).
        gamma: "scale" and "auto" are scikit-learn's rules. "adaptive" makes the exponent -6 at the
            median distance, or up to -1 if that keeps the boundary clear of the features' noise.
        n_components: the number of features, rounded up to even: cosines and sines come in pairs.
        tol: stop when a round moves the scores by less than this share of their spread.
        max_iter: the most steps on all rows, or -1 for no limit.
        verbose: print a line for each round.
        random_state: makes the features, and so the result, repeatable.

    Attributes:
        gamma_: the gamma used.
        offset_: (1,). decision_function is score_samples - offset_.
        n_iter_: the steps taken on all rows.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(1000, 3))
        >>> SVDD(random_state=0).fit(X).predict([[0, 0, 0], [4, 4, 4]])
        array([ 1, -1])
    """

    # For estimators that were pickled without them.
    false_alarm_rate: float | None = None
    kernel: Literal["rbf", "laplacian"] = "rbf"
    _is_laplacian = False

    def __init__(
        self,
        *,
        nu: float = 0.1,
        false_alarm_rate: float | None = None,
        kernel: Literal["rbf", "laplacian"] = "rbf",
        gamma: float | Literal["adaptive", "scale", "auto"] = "adaptive",
        n_components: int = 4096,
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
        count = (int(self.n_components) + 1) // 2
        _require_room(X, count)
        with unchanged_on_failure(self):
            solver = self._fit(X, sample_weight, count)
        if not solver.converged:
            message = f"SVDD did not converge in {self.max_iter} steps; raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if np.square(solver.center).sum() * 2 * count < _LEAST_MARGIN**2:
            warnings.warn(
                f"gamma={self.gamma_:.3g} is too large for n_components={self.n_components}: "
                "scores near the boundary are mostly noise. Lower gamma, or raise n_components.",
                stacklevel=2,
            )
        return self

    def score_samples(self, X: ArrayLike) -> Vector:
        """(n_samples,): Σ α k(row, training row), as in OneClassSVM. Low is abnormal."""
        check_is_fitted(self, "offset_")
        require_output(claimed_shape(X)[0], 1, 8)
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

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, count: int) -> Solver:
        given = _dense(validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, order="C"))
        given_weights = checked_weights(sample_weight, len(given))
        rng = check_random_state(self.random_state)

        def survey() -> tuple[NDArray[Any], Vector, float, Vector]:
            rows, weights = _distinct(given, given_weights, rng)
            # The kernel sees differences alone, and float32 would lose them under a large offset.
            origin = np.median(rows[:_ROWS_COMPARED].astype(np.float64), axis=0)
            return rows, weights, self._chosen_gamma(given, rows, weights), origin

        is_large = given.size > MANY_NUMBERS or len(given) > _MANY_TO_SORT
        rows, weights, self.gamma_, self._origin = interruptibly(survey, may_be_long=is_large)
        seeded = torch.Generator().manual_seed(int(rng.randint(2**31)))
        self._is_laplacian = self.kernel == "laplacian"
        spectrum = Spectrum(
            "laplacian" if self._is_laplacian else "gaussian",
            sampling="quasi-random" if rows.shape[1] <= _FEW else "orthogonal",
        )
        self._freq = spectrum.draw(count, rows.shape[1], seeded).numpy()

        solver = self._solver()
        for self._dtype in np.float32, np.float64:
            solver.solve(self._points(rows, self._dtype), weights)
            if not solver.lacks_digits:
                break
        self.n_iter_ = solver.steps
        # OneClassSVM's α add up to this gain, not to 1.
        self._center, self._gain = solver.center, self.nu * weights.sum()
        self._report(f"{len(rows)} rows: placing the boundary")
        if (share := self.false_alarm_rate) is None:
            share, scores, scored = self.nu, self._scores(rows), weights
        else:
            scores, scored = self._new_scores(rows, weights, share)
        level = interruptibly(lambda: _level(scores, scored, share), may_be_long=is_large)
        self.offset_ = np.array([level])
        return solver

    def _solver(self) -> Solver:
        most_steps = 2**62 if self.max_iter == -1 else self.max_iter
        return Solver(self.nu, self.tol, most_steps, self._report)

    def _new_scores(
        self, rows: NDArray[Any], weights: Vector, rate: float
    ) -> tuple[Vector, Vector]:
        """Scores like those of new rows, and their weights. Most come from cross-validation.

        A row that is far commoner than the others will come again, so its surplus is not held out.
        """
        if len(rows) < 2:
            raise ValueError("false_alarm_rate needs two different rows, but X has 1 sample")
        if (len(rows) + 1) * rate < 1:
            warnings.warn(
                f"false_alarm_rate={rate} needs at least {math.ceil(1 / rate) - 1} different rows; "
                f"with {len(rows)}, expect a rate of about {1 / (len(rows) + 1):.2g}",
                stacklevel=4,
            )
        points, solver, scores = self._points(rows, self._dtype), self._solver(), []
        usual = np.minimum(weights, _COMMON * np.quantile(weights, 0.9, method="lower"))
        for fold in gen_batches(len(rows), -(-len(rows) // _FOLDS)):
            if fold.start * rate >= _ENOUGH_ALARMS:
                break
            left = weights.copy()
            left[fold] -= usual[fold]
            solver.solve(points[torch.from_numpy(np.flatnonzero(left))], left[left > 0])
            scores.append(points[fold].scores(solver.center))
        found = np.concatenate(scores) * self._gain
        scored = usual[: len(found)]
        if (is_common := weights > usual).any():
            surplus = (weights - usual)[is_common] * (scored.sum() / usual.sum())
            return np.r_[found, self._scores(rows[is_common])], np.r_[scored, surplus]
        return found, scored

    def _scores(self, rows: Any) -> Vector:
        dtype = np.promote_types(rows.dtype, self._dtype)
        parts = (self._points(_dense(rows[some]), dtype) for some in _batches(rows))
        return np.concatenate([part.scores(self._center) for part in parts]) * self._gain

    def _points(self, rows: NDArray[Any], dtype: Any) -> Points:
        scaled = np.empty(rows.shape, dtype)
        scale = self.gamma_ if self._is_laplacian else math.sqrt(2 * self.gamma_)
        for some in _batches(rows):
            with np.errstate(over="ignore"):
                part = (rows[some] - self._origin) * scale
            scaled[some] = part.clip(-_FARTHEST, _FARTHEST)
        return Points(viewed(scaled), viewed(self._freq, dtype))

    def _chosen_gamma(self, given: NDArray[Any], distinct: NDArray[Any], weights: Vector) -> float:
        if self.gamma == "adaptive":
            heavy = weights >= _LEAST_WEIGHT * np.quantile(weights, 0.9, method="lower")
            rows = distinct if heavy.all() else distinct[heavy]
            gamma = adaptive_gamma(rows, _ROWS_COMPARED, self.n_components, _NORMS[self.kernel])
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
        require_share("nu", self.nu)
        require_choice("kernel", self.kernel, tuple(_NORMS))
        if self.false_alarm_rate is not None:
            require_share("false_alarm_rate, unless None,", self.false_alarm_rate)
        if not (isinstance(self.gamma, str) and self.gamma in ("adaptive", "scale", "auto")):
            name = "gamma, unless 'adaptive', 'scale' or 'auto',"
            require_amount(name, self.gamma, zero_allowed=True)
        require_count("n_components", self.n_components)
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
    # Finding the distinct rows takes two copies of them.
    copies = 2 + sparse.issparse(X)
    require_memory(copies * rows * dims * least_itemsize(X), f"fitting X of shape {rows, dims}")
    # The solver holds the frequencies in float32, and three vectors of features in float64.
    require_memory(count * (4 * dims + 3 * 16), f"n_components={2 * count} for {dims} columns")


def _dense(rows: Any) -> NDArray[Any]:
    return rows.toarray() if sparse.issparse(rows) else rows


def _batches(rows: Any) -> list[slice]:
    return list(gen_batches(rows.shape[0], max(1, _NUMBERS_AT_ONCE // rows.shape[1])))


def _distinct(
    rows: NDArray[Any], weights: Vector, rng: np.random.RandomState
) -> tuple[NDArray[Any], Vector]:
    """Each row that has weight once, in a random order that does not depend on the given one."""
    rows = rows + 0.0  # -0 and 0 are one number
    as_bytes = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    totals = np.bincount(groups, weights)
    order = rng.permutation(np.flatnonzero(totals))
    return rows[firsts[order]], totals[order]


def _level(scores: Vector, weights: Vector, nu: float) -> float:
    """The score below which the share `nu` of the weight lies. Distances fall as scores rise."""
    level = -float(best_radius_sq(viewed(-scores), nu, viewed(weights)))
    # With no row outside, the lowest must stay inside whatever its rounding.
    all_in = len(scores) == 1 or weights[scores.argmin()] >= nu * weights.sum() + weights.min() / 2
    return level - 5e-5 * np.abs(scores).max() * all_in
