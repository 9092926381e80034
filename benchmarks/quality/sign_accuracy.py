"""Held-out accuracy of linear classifiers on raw rows, and with the signs of each kind of plane.

Concentric circles are always run. Each --data adds a data set: an .npz file with arrays x and y, or
a folder with a folder of images for each class. A second path, or train and test folders, give
the held-out rows; otherwise they are a random quarter.
"""

import argparse
import statistics
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Perceptron, SGDClassifier
from sklearn.svm import LinearSVC

from benchmarks.harness.tables import markdown
from genfast.sklearn import SignProjection

from . import labelled_data, sign_pictures
from .labelled_data import Split

SCHEMES: dict[str, dict[str, Any]] = {
    "origin": {"through_origin": True},
    "random": {},
    "hull": {"method": "hull"},
    "α-shape": {"method": "alpha"},
}
_CIRCLE_NOISES, _ADDED_NOISES = (0.04, 0.08, 0.16), (0.1, 0.3)
_PLANES_IN_2D, _PLANES_FOR_IMAGES = (16, 64, 256), (256, 1024, 4096)
_SEEDS_IN_2D = 5
_EPOCHS = 10


def classifiers(rows: np.ndarray, seed: int) -> dict[str, Any]:
    """No setting is tuned on held-out rows. For images, the SVM is solved by averaged SGD, because
    liblinear would need several copies of the features."""
    if rows.shape[1] == 2:
        return {"Perceptron": Perceptron(random_state=seed), "SVM": LinearSVC(random_state=seed)}
    shared = {"max_iter": _EPOCHS, "tol": None, "n_jobs": -1, "random_state": seed}
    return {
        "Perceptron": Perceptron(**shared),
        "SVM": SGDClassifier(
            learning_rate="constant", eta0=1.0, alpha=1e-7, average=True, **shared
        ),
    }


def accuracies(data: Split, projection: SignProjection | None, seed: int) -> dict[str, float]:
    x, held_out = data.x, data.held_out_x
    if projection is not None:
        x, held_out = projection.fit_transform(x, data.y), projection.transform(held_out)
    if data.x.shape[1] > 2:
        # Rows of about unit length, so that one step size serves every width.
        x, held_out = (rows / np.float32(x.shape[1] ** 0.5) for rows in (x, held_out))
    return {
        name: model.fit(x, data.y).score(held_out, data.held_out_y)
        for name, model in classifiers(data.x, seed).items()
    }


def compare(name: str, data: Split, budgets: list[int] | None) -> Iterator[dict[str, Any]]:
    """A record for each scheme, number of planes and classifier: the median over seeds."""
    flat = data.x.shape[1] == 2
    budgets = budgets or list(_PLANES_IN_2D if flat else _PLANES_FOR_IMAGES)
    for scheme, budget in [("raw", 0), *((s, b) for s in SCHEMES for b in budgets)]:
        print(f"{name}: {scheme}, {budget} planes", file=sys.stderr, flush=True)
        scores, used = [], 0
        for seed in range(_SEEDS_IN_2D if flat else 1):
            projection = None
            if budget:
                projection = SignProjection(n_planes=budget, random_state=seed, **SCHEMES[scheme])
            scores.append(accuracies(data, projection, seed))
            used = len(projection.normals_) if projection else 0
        for classifier in scores[0]:
            accuracy = statistics.median(score[classifier] for score in scores)
            setting = {"data": name, "scheme": scheme, "budget": budget, "planes": used}
            yield {**setting, "classifier": classifier, "accuracy": accuracy}


def table(records: list[dict[str, Any]]) -> str:
    """Each cell is Perceptron / SVM, with the number of planes where a shape has fewer."""
    lines: dict[tuple[str, int], dict[str, str]] = {}
    for first, second in zip(records[::2], records[1::2], strict=True):
        name, budget, planes = first["data"], first["budget"], first["planes"]
        cell = f"{first['accuracy']:.3f} / {second['accuracy']:.3f}"
        if not budget:
            start = {"data": name, "planes": "", "raw": cell}
            continue
        line = lines.setdefault((name, budget), {**start, "planes": str(budget)})
        line[first["scheme"]] = cell + f" ({planes})" * (planes < budget)
        start = dict.fromkeys(start, "")
    return markdown(list(lines.values()))


def data_sets(given: list[list[str]], side: int) -> dict[str, Split]:
    sets = {}
    for noise in _CIRCLE_NOISES:
        draws = (make_circles(4000, noise=noise, factor=0.5, random_state=seed) for seed in (0, 1))
        sets[f"circles, noise {noise}"] = labelled_data.split(*draws)
    for name, *paths in given:
        if not 1 <= len(paths) <= 2:
            raise ValueError("--data takes a name and one or two paths")
        data = sets[name] = labelled_data.read([Path(path) for path in paths], side)
        for noise in _ADDED_NOISES if data.x.shape[1] == 2 else ():
            rng = np.random.default_rng(0)
            x, held_out = (
                rows + noise * rng.standard_normal(rows.shape, np.float32)
                for rows in (data.x, data.held_out_x)
            )
            sets[f"{name} + noise {noise}"] = data._replace(x=x, held_out_x=held_out)
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the table and the pictures go")
    parser.add_argument("--data", nargs="+", action="append", default=[], metavar=("NAME", "PATH"))
    parser.add_argument("--planes", nargs="+", type=int, help="the numbers of planes to try")
    parser.add_argument("--side", type=int, default=32, help="pixels that images are resized to")
    options = parser.parse_args()
    if options.side < 4 or min(options.planes or [1]) < 1:
        parser.error("--side must be at least 4, and --planes at least 1")
    try:
        sets = data_sets(options.data, options.side)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ConvergenceWarning)

    drawn = {f"circles, noise {_CIRCLE_NOISES[1]}", *(name for name, *_ in options.data)}
    flat = {name: data for name, data in sets.items() if name in drawn and data.x.shape[1] == 2}
    sign_pictures.regions(flat, SCHEMES).savefig(options.folder / "regions.png")
    records: list[dict[str, Any]] = []
    for name, data in sets.items():
        records += compare(name, data, options.planes)
        (options.folder / "accuracy.md").write_text(table(records) + "\n", encoding="utf-8")
    sign_pictures.curves(records).savefig(options.folder / "accuracy.png")
    print(table(records))


if __name__ == "__main__":
    main()
