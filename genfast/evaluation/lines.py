"""The wording of a report, which the printed text and the page share."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .scores import Details, Scores

NO_GUARANTEE = (
    "These checks are not a privacy guarantee. Samples that pass them can still reveal facts about "
    "the training rows."
)


class Line(NamedTuple):
    name: str
    samples: str
    held_out: str
    meaning: str = ""


class Section(NamedTuple):
    title: str
    lines: list[Line]
    left_out: int


def printable(value: object, longest: int = 200) -> str:
    """Users' text, in which control and formatting characters are spelled out."""
    text = str(value)[: longest + 1]
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def listed(names: Collection[Any], most: int = 20) -> str:
    """The first of some columns' names, for a message."""
    text = ", ".join(map(repr, itertools.islice(names, most)))
    return text if len(names) <= most else f"{text} and {len(names) - most} more"


def overview(samples: Scores, held_out: Scores, details: Details) -> list[Line]:
    learned = f"{details.utility_metric} for {printable(details.target, 40)}; higher is better"
    measures = [
        ("column_error", _number, "mean gap between distributions; 0 is none"),
        ("pair_error", _number, "mean gap between relations; 0 is none"),
        ("detection", _number, "ROC AUC of telling them from real; 0.5 is chance"),
        ("utility", _number, learned),
        ("accuracy", _share, "of a classifier that learned from them"),
        ("broken_rules", _share, "rows that break at least one rule"),
        ("copies", _share, "rows that equal a training row"),
        ("distance", _distance, "median, to the nearest training row"),
    ]
    lines = []
    for name, show, meaning in measures:
        both = [getattr(each, name) for each in (samples, held_out)]
        if both != [None, None]:
            ours, theirs = ("-" if value is None else show(value) for value in both)
            lines.append(Line(name.replace("_", " "), ours, theirs, meaning))
    return lines


def sections(
    samples: Scores, held_out: Scores, details: Details, most: int, most_rules: int
) -> Iterator[Section]:
    """The lists that have any entries. Each is cut to its first lines, which are the worst."""

    def rule_name(text: str) -> str:
        return (
            "(a rule that names an identifier)"
            if text in details.private_rules
            else printable(text)
        )

    parts: list[tuple[str, str, Callable[[Any], str], Callable[[float], str], int | None]] = [
        ("columns", "Columns, worst first", printable, _number, most),
        ("pairs", "Pairs, worst first", pair_name, _number, most),
        ("rules", "Rows that break each rule", rule_name, _share, most_rules),
        ("copied_values", "Real identifiers and texts", printable, _share, None),
    ]
    for name, title, label, show, limit in parts:
        ours: Mapping[Any, float] = getattr(samples, name)
        theirs, keys = getattr(held_out, name), itertools.islice(ours, limit)
        if lines := [Line(label(key), show(ours[key]), show(theirs[key])) for key in keys]:
            yield Section(title, lines, len(ours) - len(lines))


def remarks(notes: Sequence[str], details: Details) -> list[str]:
    """The notes that follow the numbers."""
    return [note for note in notes if note not in details.alerts]


def pair_name(names: Any) -> str:
    return " × ".join(printable(name, 60) for name in names)


def _number(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1000 else f"{value:.1e}"


def _distance(value: float) -> str:
    return f"{value:#.3g}".rstrip(".")


def _share(value: float) -> str:
    """Only none at all reads as 0%."""
    return "0%" if not value else "<0.01%" if value < 1e-4 else f"{value:.2%}"
