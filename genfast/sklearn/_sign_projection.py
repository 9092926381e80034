"""The sign projection as a transformer."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from genfast._utils.checks import require_amount, require_choice, require_count
from genfast._utils.pickling import VersionedPickle
from genfast._utils.tensors import viewed
from genfast.functional._signs import SIGNS

from ._guards import claimed_shape, require_output, unchanged_on_failure
from ._planes.facets import MOST_DIMS
from ._planes.placement import in_type_of, random_planes
from ._planes.shapes import shape_planes

_FLOATS = [np.float64, np.float32]


class SignProjection(VersionedPickle, TransformerMixin, BaseEstimator):
    """Appends to each row its side, ±1, of many planes, so that a linear model can draw a curve.

    Maps X of shape (n_samples, n_features) to (n_samples, n_features + k), for k planes.

    Args:
        n_planes: how many random planes, or the most that shapes may give. Classes share them
            evenly, and a shape with too many facets keeps its largest.
        method: "random" planes; the facets of each class's convex "hull"; or those of its "alpha"
            shape, which follows hollows and holes. Without `y`, all rows are one class.
        through_origin: for random planes, which otherwise pass through random rows. The paper's
            do, but such signs cannot see a row's length.
        alpha: for α-shapes, 1 / the radius of the smallest hollow, in the data's units. 0 gives
            the hull, and "auto" chooses for each shape from the spacing of its rows.
        subspace_dim: a class that spans more dimensions than this gets its shapes in subspaces of
            this many. "auto" is exact up to 3 dimensions, and uses 2 beyond or for a shape with
            too many facets. None is always exact, and refuses such a shape.
        random_state: makes the planes repeatable.

    Attributes:
        normals_: (k, n_features_in_), of unit length. A shape's point outward: -1 is inside.
        offsets_: (k,). A row's sign is +1 where row @ normal + offset ≥ 0.
        plane_classes_: (k,), each facet's class. None for random planes.
        plane_alphas_: (k,), each facet's α. None for random planes.

    Examples:
        >>> cube = [[i, j, k] for i in (0, 1) for j in (0, 1) for k in (0, 1)]
        >>> SignProjection(method="hull").fit(cube).transform([[0.5, 0.5, 0.5]])
        array([[ 0.5,  0.5,  0.5, -1. , -1. , -1. , -1. , -1. , -1. ]])
    """

    def __init__(
        self,
        *,
        n_planes: int = 256,
        method: Literal["random", "hull", "alpha"] = "random",
        through_origin: bool = False,
        alpha: float | Literal["auto"] = "auto",
        subspace_dim: int | Literal["auto"] | None = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_planes = n_planes
        self.method = method
        self.through_origin = through_origin
        self.alpha = alpha
        self.subspace_dim = subspace_dim
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Chooses the planes. Random ones ignore `y`."""
        self._check_settings()
        with unchanged_on_failure(self):
            if y is None or self.method == "random":
                rows, labels = validate_data(self, X, dtype=_FLOATS), None
            else:
                rows, labels = validate_data(self, X, y, dtype=_FLOATS)
            planes = self._planes(rows, labels)
            self.normals_, self.offsets_, self.plane_classes_, self.plane_alphas_ = planes
        return self

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike | None = None, **fit_params: Any
    ) -> NDArray[np.floating]:
        """`fit`, then `transform`."""
        self._check_settings()
        least_planes = int(self.n_planes) if self.method == "random" else 1
        require_output(X, claimed_shape(X)[1] + least_planes)
        return super().fit_transform(X, y, **fit_params)

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """[X, signs], in float32 for float32 input and otherwise in float64."""
        check_is_fitted(self, "normals_")
        require_output(X, sum(self.normals_.shape))
        rows = validate_data(self, X, dtype=_FLOATS, reset=False)
        x, normals, offsets = map(viewed, (rows, self.normals_, self.offsets_))
        return SIGNS(x, normals, offsets, "appended").numpy()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The input's names, then signprojection0, signprojection1 and so on."""
        check_is_fitted(self, "normals_")
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        # Numbering passes over the names that an earlier projection gave.
        taken = set(names)
        candidates = (f"signprojection{i}" for i in range(len(names) + len(self.normals_)))
        new = [name for name in candidates if name not in taken][: len(self.normals_)]
        return np.array([*names, *new], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _planes(self, rows: NDArray[np.floating], labels: NDArray[Any] | None) -> tuple[Any, ...]:
        rng = check_random_state(self.random_state)
        if self.method == "random":
            normals, offsets = random_planes(rows, self.n_planes, self.through_origin, rng)
            return *in_type_of(rows, normals, offsets), None, None
        alpha = 0 if self.method == "hull" else None if self.alpha == "auto" else self.alpha
        normals, offsets, classes, alphas = shape_planes(
            rows, *_classes(labels, len(rows)), self.n_planes, alpha, self.subspace_dim, rng
        )
        return *in_type_of(rows, normals, offsets), classes, alphas

    def _check_settings(self) -> None:
        require_count("n_planes", self.n_planes)
        require_choice("method", self.method, ("random", "hull", "alpha"))
        require_choice("through_origin", self.through_origin, (True, False))
        if self.alpha != "auto":
            require_amount("alpha, unless 'auto',", self.alpha, zero_allowed=True)
        if self.subspace_dim is not None and self.subspace_dim != "auto":
            require_count("subspace_dim, unless 'auto' or None,", self.subspace_dim)
            if self.subspace_dim > MOST_DIMS:
                raise ValueError(
                    f"subspace_dim must be at most {MOST_DIMS}, not {self.subspace_dim}"
                )


def _classes(labels: NDArray[Any] | None, count: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each row's place among them."""
    if labels is None:
        return np.zeros(1, dtype=int), np.zeros(count, dtype=np.intp)
    if labels.dtype != object or not isinstance(labels[0], str):
        check_classification_targets(labels)
        return np.unique(labels, return_inverse=True)
    # A sort of all the strings would be slow.
    places = {name: place for place, name in enumerate(sorted(set(labels)))}
    indices = np.fromiter((places[name] for name in labels), np.intp, count)
    check_classification_targets(indices)
    return np.array(list(places), dtype=object), indices
