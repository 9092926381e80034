"""Error, coverage and time on fields and time series: real ones, and some that are simulated."""

import functools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib import cbook
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates

from benchmarks.harness.tables import markdown, verdict
from genfast.io import arrays

from .regression import measure
from .regressors import Array, Contender, Predictor, ours, trees

# The training rows and their targets, and then the test rows and theirs.
Split = tuple[Array, Array, Array, Array]

_TEST_ROWS, _SPLINE_NEIGHBORS = 10_000, 50
# The largest error in the target's units, and the most seconds and MiB.
_TARGETS = {"satellite": (1.53, 180, math.inf), "million": (math.inf, 300, 2048)}
_COVERAGES = 0.92, 0.98


def _split(X: Array, y: Array) -> Split:
    return X[_TEST_ROWS:], y[_TEST_ROWS:], X[:_TEST_ROWS], y[:_TEST_ROWS]


def matern_field(rows: int, dims: int, smoothness: float, length: float, noise: float) -> Split:
    """Of variance 1 in the unit cube. It is drawn on a fine lattice, and interpolated."""
    rng, side = np.random.default_rng(0), {2: 2048, 3: 128}[dims]
    axis = 2 * math.pi * np.fft.fftfreq(2 * side, 1 / side)
    squares = sum(each**2 for each in np.meshgrid(*[axis] * dims, sparse=True))
    spectrum = (2 * smoothness / length**2 + squares) ** -(smoothness + dims / 2)
    white = np.fft.fftn(rng.normal(size=spectrum.shape))
    field = np.fft.ifftn(white * np.sqrt(spectrum / spectrum.max())).real[(slice(side),) * dims]
    X = rng.random((rows + _TEST_ROWS, dims))
    values = map_coordinates(field / field.std(), (side - 1) * X.T, mode="mirror")
    return _split(X, values + rng.normal(0, noise, len(X)))


def cycles(rows: int, count: int, noise: float) -> Split:
    rng = np.random.default_rng(0)
    turns = count * rng.random(rows + _TEST_ROWS)
    values = np.sin(2 * np.pi * turns) + np.sin(2 * np.pi * turns / 7) / 2 + 2 * turns / count
    return _split(turns[:, None], values + rng.normal(0, noise, len(turns)))


def terrain(rows: int) -> Split:
    heights = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"]  # type: ignore[index]
    order = np.random.default_rng(0).permutation(heights.size)[: rows + _TEST_ROWS]
    places = np.indices(heights.shape).reshape(2, -1).T
    return _split(places[order].astype(float), heights.ravel()[order].astype(float))


DATA: dict[str, Callable[[], Split]] = {
    "terrain": functools.partial(terrain, 20_000),
    "rough": functools.partial(matern_field, 20_000, 2, 0.5, 0.1, 0.02),
    "smooth": functools.partial(matern_field, 20_000, 2, 4.5, 0.02, 0.1),
    "volume": functools.partial(matern_field, 30_000, 3, 1.5, 0.1, 0.05),
    "cycles": functools.partial(cycles, 20_000, 1000, 0.2),
    "million": functools.partial(matern_field, 1_000_000, 2, 0.5, 0.1, 0.05),
}


def splines(X: Array, y: Array) -> Predictor:
    """On each row's nearest neighbours. Held-out rows choose the kernel and the smoothing."""
    order, unit = np.random.default_rng(0).permutation(len(X)), X.std(0)
    held, rest = np.split(order, [min(1000, len(X) // 10)])
    # In units of the rows' spacing.
    unit = unit / len(X) ** (1 / X.shape[1])

    def fitted(rows: Array, kernel: str, smoothing: float) -> RBFInterpolator:
        return RBFInterpolator(X[rows] / unit, y[rows], _SPLINE_NEIGHBORS, smoothing, kernel)

    def error(choice: tuple[str, float]) -> float:
        return np.mean((fitted(rest, *choice)(X[held] / unit) - y[held]) ** 2)

    kernels = "linear", "thin_plate_spline", "cubic"
    model = fitted(order, *min(((k, 10.0**p) for k in kernels for p in range(-2, 5)), key=error))
    return lambda new: (model(new / unit), None)


CONTENDERS: dict[str, Contender] = {
    "genfast": ours,
    "2,048 features": functools.partial(ours, n_components=2048),
    "local splines": splines,
    "boosted trees": functools.partial(trees, max_leaf_nodes=127, max_iter=1000),
}


def _read(file: Path) -> Split:
    x, y, test = (arrays.read(file, key) for key in ("x", "y", "test"))
    return x[test == 0], y[test == 0].ravel(), x[test != 0], y[test != 0].ravel()


def kriging(files: Annotated[list[Path] | None, typer.Argument()] = None, only: str = "") -> None:
    """Fits each "data, model" that matches --only. A file has `x`, `y`, and a mask `test`."""
    lines = []
    for name, load in ({f.stem: functools.partial(_read, f) for f in files or []} | DATA).items():
        models = [model for model in CONTENDERS if re.search(only, f"{name}, {model}")]
        parts = load() if models else None
        lines += [_line(name, model, parts) for model in models if parts]
    print(markdown(lines))


def _line(name: str, model: str, parts: Split) -> dict[str, str]:
    found = measure(CONTENDERS[model], *parts)
    error, coverage = found["error"] * parts[1].std(), found["coverage"]
    line = {"data": name, "model": model, "error": f"{error:#.4g}"}
    line |= {"coverage": "" if coverage is None else f"{coverage:.3f}"}
    line |= {"seconds": f"{found['seconds']:.0f}", "MiB": f"{found['MiB']:.0f}"}
    if model == "genfast":
        most = _TARGETS.get(name, [math.inf] * 3)
        is_met = np.less_equal([error, found["seconds"], found["MiB"]], most).all()
        line["target"] = verdict("all", bool(is_met) and _COVERAGES[0] <= coverage <= _COVERAGES[1])
    return line
