"""Takes each measure twice: of the samples, and of real rows in their place."""

import itertools
import pkgutil
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from genfast._utils.checks import require_seed
from genfast.data.frames import is_table
from genfast.io.image_layout import as_pixels

from . import classifier, distributions, neighbors, trees
from .lines import listed, printable
from .report import Report
from .row_sets import Array, RowSets, of_arrays
from .scores import Details, Scores

_Name = TypeVar("_Name")

# These bound the time and the memory that a measure takes.
_MOST_COMPARED, _MOST_LEARNED, _MOST_IMAGES, _LEAST_ROWS = 20_000, 50_000, 5000, 32
_MOST_CELLS, _MOST_PIXELS = 1 << 21, 1 << 23
_LEAST_QUERIES, _MOST_QUERIES, _MOST_PRODUCTS = 100, 5000, 1 << 35
_COST_OF_A_PAIR = 50  # of rows, in products, beside one for each column
# The share of rows on both sides that moves detection by about 0.01.
_MOST_SHARED = 0.02
_NEAR_COPY = 0.5  # of the held-out rows' distance to the training rows
_NOISY_ROWS, _IMAGES_SHOWN = 200, 12


def most_rows(width: int, has_columns: bool) -> int:
    """The most samples that any measure uses."""
    if has_columns:
        return max(_LEAST_ROWS, min(_MOST_LEARNED, _MOST_CELLS // width))
    return max(_LEAST_ROWS, min(_MOST_IMAGES, _MOST_PIXELS // width))


def measure(
    samples: Any,
    real: Any,
    train: Any,
    *,
    target: Hashable | None,
    rules: Iterable[Any] | None,
    seed: int | None,
    kinds: Mapping[Any, str] | None = None,
    schema: Any = None,
    labels: Sequence[Any] | None = None,
) -> Report:
    """`genfast.evaluate`, which can also take a model's own schema and rules."""
    require_seed(seed)
    rng = np.random.default_rng(seed)
    given = {"samples": samples, "real": real} | ({} if train is None else {"train": train})
    inputs = _inputs(given, schema, kinds, rules, rng)
    place = None if target is None else _place_of(target, inputs)
    most = most_rows(inputs.width, bool(inputs.columns))
    sets = inputs.samples, inputs.known, inputs.held_out
    samples, known, held_out = (each.draw(most, rng) for each in sets)
    count = min(len(samples), len(known), len(held_out), _MOST_COMPARED)
    details = Details(_summary(inputs, train is not None, count), inputs.columns)
    scores, tree_seed = (Scores(), Scores()), int(rng.integers(1 << 31))

    # These measures are symmetric. So held-out rows score against other real rows what those do
    # against them, and both numbers can share their second set.
    compared = samples[:count], known[:count]
    is_category = inputs.is_category if inputs.columns else None
    for each, rows in zip(scores, compared, strict=True):
        each.detection = trees.detection(rows, held_out[:count], is_category, tree_seed)
    if inputs.columns:
        _compare_columns(scores, compared, held_out[:count], inputs)
        details.cells = samples, held_out
    if place is not None:
        learned = min(len(samples), len(known))
        for each, rows in zip(scores, (samples[:learned], known[:learned]), strict=True):
            each.utility = trees.utility(rows, held_out, inputs.is_category, place, tree_seed)
        has_classes = trees.has_classes(held_out[:, place], inputs.is_category[place])
        details.target, details.utility_metric = target, "ROC AUC" if has_classes else "R²"
    if labels is not None:
        _classify(scores, [*given.values()], labels, tree_seed)
    if inputs.rules:
        _count_broken_rules(scores, inputs)
    if train is not None:
        _search_training_rows(scores, (samples, held_out), known, inputs, details)
    for side, each in enumerate(scores):
        each.copied_values = {name: both[side] for name, both in inputs.copied_values.items()}
    notes = _notes(scores, count, train is not None, target is not None)
    details.private_rules = inputs.private_rules
    overlaps = _overlaps(scores, (samples, known, held_out), inputs, train is not None)
    details.alerts = [*overlaps, *_leaks(scores[0])]
    notes = [*details.alerts, *notes]
    return Report(**vars(scores[0]), held_out=scores[1], notes=notes, _details=details)


def _inputs(
    given: dict[str, Any],
    schema: Any,
    kinds: Mapping[Any, str] | None,
    rules: Iterable[Any] | None,
    rng: np.random.Generator,
) -> RowSets:
    tables = [name for name, data in given.items() if is_table(data)]
    if len(tables) == len(given):
        # The code for tables lies above this package, and is loaded only when there is one.
        of_tables = pkgutil.resolve_name("genfast.tables.evaluation:row_sets")
        return of_tables(given, schema, kinds, rules, rng)
    if tables:
        other = next(name for name in given if name not in tables)
        raise ValueError(f"{tables[0]} is a table, but {other} is not; give all in the same form")
    if rules or kinds:
        raise ValueError("kinds and rules are for tables, and these are arrays")
    return of_arrays(given, rng)


def _place_of(target: Hashable, inputs: RowSets) -> int:
    names = [column.name for column in inputs.columns]
    if len(names) < 2:
        raise ValueError("a target needs a table or a narrow array, with other columns beside it")
    if target not in names:
        raise ValueError(
            f"the target {target!r} is not among the measured columns: {listed(names)}"
        )
    return names.index(target)


def _compare_columns(
    scores: Sequence[Scores], sets: Sequence[Array], held_out: Array, inputs: RowSets
) -> None:
    names, is_category = [column.name for column in inputs.columns], inputs.is_category
    errors = [[*map(distributions.column_error, rows.T, held_out.T, is_category)] for rows in sets]
    for each, found in zip(scores, _worst_first(names, errors), strict=True):
        each.columns, each.column_error = found, float(np.mean([*found.values()]))
    if pairs := [*itertools.combinations(names, 2)]:
        pair_errors = distributions.pair_errors(sets, held_out, is_category)
        for each, by_pair in zip(scores, _worst_first(pairs, pair_errors), strict=True):
            each.pairs, each.pair_error = by_pair, float(np.mean([*by_pair.values()]))


def _classify(scores: Sequence[Scores], sets: list[Any], labels: Sequence[Any], seed: int) -> None:
    if is_table(sets[0]):
        raise ValueError("labels are for images and arrays; name a table's column as the target")
    if len(labels) not in (2, 3) or labels[0] is None or labels[1] is None:
        raise ValueError("labels must be those of samples and of real, and perhaps those of train")
    samples, real, *train = (
        each for each in zip(sets, labels, strict=False) if each[1] is not None
    )
    found = classifier.accuracies(samples, real, train[0] if train else None, seed)
    scores[0].accuracy, scores[1].accuracy = found


def _count_broken_rules(scores: Sequence[Scores], inputs: RowSets) -> None:
    broken = [~np.stack(holds) for holds in zip(*inputs.rules.values(), strict=True)]
    shares = _worst_first([*inputs.rules], [each.mean(1) for each in broken])
    for each, by_rule, by_row in zip(scores, shares, broken, strict=True):
        each.rules, each.broken_rules = by_rule, float(by_row.any(0).mean())


def _worst_first(keys: Sequence[_Name], errors: Sequence[Any]) -> list[dict[_Name, float]]:
    """Both sets' errors, ordered by how far the samples' exceed the real rows'."""
    order = np.argsort(np.subtract(errors[1], errors[0]), kind="stable").tolist()
    return [{keys[place]: float(each[place]) for place in order} for each in errors]


def _search_training_rows(
    scores: Sequence[Scores], sets: Sequence[Array], known: Array, inputs: RowSets, details: Details
) -> None:
    copies = np.split(neighbors.is_copy(np.concatenate(sets), inputs.known), [len(sets[0])])
    # A subsample of the training rows would miss most copies, so it is the queries that are few.
    cost = inputs.known.size * (inputs.width + _COST_OF_A_PAIR)
    affordable = max(_LEAST_QUERIES, _MOST_PRODUCTS // cost)
    parts = [rows[: min(affordable, _MOST_QUERIES)] for rows in sets]
    queries, count = np.concatenate(parts), len(parts[0])
    metric = neighbors.Metric.of(known, inputs.is_category, inputs.image_shape is None)
    nearest = neighbors.nearest(queries, inputs.known, metric)
    details.distances = np.split(metric.between(queries, nearest), [count])
    for side, each in enumerate(scores):
        each.copies = float(copies[side].mean())
        each.distance = float(np.median(details.distances[side]))
    if shape := inputs.image_shape:
        closest, some = np.argsort(details.distances[0]), np.arange(count)
        is_new = details.distances[0] > _NEAR_COPY * np.median(details.distances[1])
        low, high = known.min(), known.max()
        details.closest_images, details.random_images = (
            [as_pixels(rows[shown].reshape(-1, *shape), low, high) for rows in (queries, nearest)]
            for shown in (closest[:_IMAGES_SHOWN], some[:_IMAGES_SHOWN])
        )
        if len(new := sets[0][:count][is_new][:_IMAGES_SHOWN]):
            details.new_images = [as_pixels(new.reshape(-1, *shape), low, high)]


def _overlaps(
    scores: Sequence[Scores], sets: Sequence[Array], inputs: RowSets, has_train: bool
) -> list[str]:
    """A row on both sides misleads the trees, so such comparisons lose detection and utility."""
    samples, known, held_out = sets
    messages = []

    def add(each: Scores, share: float, finding: str, remedy: str) -> None:
        message = finding.format(share)
        if share >= _MOST_SHARED:
            each.detection = each.utility = None
            message += ", so their detection and utility would mislead and are left out"
        messages.append(f"{message}. {remedy}")

    if neighbors.shares_rows(samples, held_out if has_train else np.concatenate(sets[1:])):
        is_shared = neighbors.is_copy(samples, inputs.held_out)
        if not has_train:
            is_shared |= neighbors.is_copy(samples, inputs.known)
        finding = "samples and real share rows: {:.1%} of the samples are also real rows"
        remedy = "Give real rows that the samples were neither taken nor learned from."
        add(scores[0], is_shared.mean(), finding, remedy)
    if has_train and neighbors.shares_rows(held_out, known):
        finding = "train and real share rows: {:.1%} of the held-out rows are also training rows"
        remedy = "Set the held-out rows aside before training."
        add(scores[1], scores[1].copies or 0, finding, remedy)
    return messages


def _leaks(samples: Scores) -> list[str]:
    if not (names := [name for name, share in samples.copied_values.items() if share]):
        return []
    columns = ", ".join(printable(repr(name), 60) for name in names)
    return [
        f"The samples hold real values of {columns}, which may be identifiers or free text. Unless "
        "these are ordinary data, share neither the samples nor their model."
    ]


def _summary(inputs: RowSets, has_train: bool, count: int) -> str:
    samples, held_out, known = inputs.samples.size, inputs.held_out.size, inputs.known.size
    if has_train:
        rows = f"{held_out:,} held-out rows and {known:,} training rows"
    else:
        rows = f"{held_out + known:,} real rows, split in halves"
    return f"{samples:,} samples, beside {rows}. Each comparison has {count:,} rows a side."


def _notes(scores: Sequence[Scores], count: int, has_train: bool, has_target: bool) -> list[str]:
    notes = []
    if count < _NOISY_ROWS:
        notes.append("With so few rows, the numbers are noisy and hide all but large differences.")
    if has_target and None in (scores[0].utility, scores[1].utility):
        notes.append("Utility needs a target that is filled, and varies in the held-out rows.")
    if not has_train:
        notes.append("Copies and distance need the training rows: give train, or --train.")
    return notes
