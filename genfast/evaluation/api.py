"""`genfast.evaluate`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from genfast._utils.fork import prepare_threads

from .report import Report


def evaluate(
    samples: Any,
    real: Any,
    train: Any = None,
    *,
    target: Hashable | None = None,
    labels: Sequence[Any] | None = None,
    kinds: Mapping[Any, str] | None = None,
    rules: Iterable[str] | None = None,
    seed: int | None = 0,
) -> Report:
    """Measures how well samples resemble real rows, and whether they copy the training rows.

    Each number stands beside what real held-out rows score. The checks are not a privacy guarantee.

    Args:
        samples: the generated rows: a pandas, polars or Arrow table, an array or a tensor.
        real: real rows that the model was not trained on, with the same columns or shape.
        train: the training rows. Without them, one half of `real` is compared with the other, and
            copies and distance are not measured.
        target: the column to predict for the utility: its name, or its index in an array.
        labels: for the accuracy on images and arrays: the labels of `samples`, those of `real`, and
            perhaps those of `train`.
        kinds: the kinds of a table's columns, such as `model.kinds`. By default they are inferred,
            and what may be an identifier is only checked for real values.
        rules: the rules of a table to check, such as `model.rules`. By default they are found in
            `train`, or else in one half of `real`.
        seed: chooses the subsamples and the folds. None chooses new ones each time.

    Returns:
        A report to print, or to write as a page with `report.to_html(path)`. Its numbers are
            attributes, such as `report.detection`, and `report.held_out` has the same attributes
            for the real rows.

    Examples:
        >>> import numpy as np
        >>> train, real = np.random.default_rng(0).normal(size=(2, 100, 3))
        >>> report = evaluate(train[:50], real, train)
        >>> report.copies, report.held_out.copies
        (1.0, 0.0)
    """
    prepare_threads()
    from .measure import measure

    return measure(
        samples, real, train, target=target, labels=labels, kinds=kinds, rules=rules, seed=seed
    )
