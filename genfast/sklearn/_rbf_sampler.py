"""scikit-learn's RBFSampler, with its transform on the fused kernels."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import kernel_approximation
from sklearn.utils.validation import check_is_fitted, validate_data

from genfast import functional as F
from genfast._utils.memory import require_memory
from genfast._utils.pickling import VersionedPickle
from genfast._utils.tensors import viewed, without_autocast

from ._guards import (
    claimed_count,
    claimed_shape,
    require_directions,
    require_output,
    unchanged_on_failure,
)

# With fewer rows, packing the weights for the kernel costs more than the product.
_LEAST_FUSED_ROWS = 16
# The share of stored entries from which a dense product is faster than SciPy's sparse one.
_LEAST_DENSITY = 0.05


class RBFSampler(VersionedPickle, kernel_approximation.RBFSampler):
    """A faster RBFSampler, with scikit-learn's attributes and output.

    Maps X of shape (n_samples, n_features) to (n_samples, n_components). Its arguments are also
    scikit-learn's: `gamma=1.0`, `n_components=100` and `random_state=None`.

    Examples:
        >>> RBFSampler(n_components=500, random_state=0).fit_transform([[0, 0], [1, 1]]).shape
        (2, 500)
    """

    random_weights_: NDArray[np.floating]

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Draws the weights that scikit-learn's does."""
        dims, width = claimed_shape(X)[1], claimed_count(self.n_components)
        require_directions(f"n_components={width}", width, dims)
        with unchanged_on_failure(self):
            super().fit(X, y)
            if not _stays_sparse(X, self.n_components):
                # The kernel reads a frequency at a time.
                self.random_weights_ = np.asfortranarray(self.random_weights_)
        return self

    def fit_transform(
        self, X: ArrayLike, y: object = None, **fit_params: Any
    ) -> NDArray[np.floating]:
        """`fit`, then `transform`."""
        require_output(X, claimed_count(self.n_components))
        return super().fit_transform(X, y, **fit_params)

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """(n_samples, n_components): √(2 / n_components) cos(X @ weights + offsets)."""
        check_is_fitted(self, "random_weights_")
        weights, width = self.random_weights_, len(self.random_offset_)
        require_output(X, width)
        rows = validate_data(self, X, accept_sparse="csr", reset=False)
        dtype = np.float32 if np.result_type(rows.dtype, weights) == np.float32 else np.float64
        offsets = viewed(self.random_offset_, dtype)
        count = rows.shape[0]
        if sparse.issparse(rows) and not _stays_sparse(rows, width):
            size = count * (rows.shape[1] + width) * offsets.itemsize
            require_memory(size, f"a dense copy of X, of shape {rows.shape}, and its output")
            rows = rows.toarray()
        if sparse.issparse(rows) or count < _LEAST_FUSED_ROWS:
            phases = viewed(_product(rows, weights), dtype)
            return phases.add_(offsets).cos_().mul_((2 / width) ** 0.5).numpy()
        x, freq = viewed(rows, dtype), viewed(weights.T, dtype)
        with without_autocast(x.device):
            return F.cosine_features(x, freq, 1.0, offsets).numpy()


def _product(rows: Any, weights: NDArray[np.floating]) -> NDArray[np.floating]:
    if not sparse.issparse(rows) or weights.flags.c_contiguous:
        return rows @ weights
    # SciPy would copy all of the weights into its own order.
    used = np.unique(rows.indices)
    return rows[:, used] @ weights[used]


def _stays_sparse(X: Any, width: int) -> bool:
    """A dense copy must be faster, and no larger than the output."""
    return sparse.issparse(X) and (
        X.shape[1] > width or X.nnz < _LEAST_DENSITY * X.shape[0] * X.shape[1]
    )
