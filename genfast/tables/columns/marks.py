"""Decides whether 1,500 and 1.500 are thousands, in a column whose own values do not show it."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from .distinct import Distinct
from .errors import options
from .number_format import EXAMPLES, decimal_marks, matches

# The marks that a file's separator puts in doubt. Under any other, it is the comma.
_DOUBTED_UNDER = {",": "", ";": ".,"}


def with_marks(frame: pd.DataFrame, kinds: Mapping[Any, str]) -> dict[Any, str]:
    """`kinds`, with those that other columns settle."""
    # A file's reader has decided already, while it still saw the marks of all columns.
    if (names := frame.attrs.get("decimal_commas")) is None:
        names = decimal_commas(frame, kinds)
    return {**kinds} | dict.fromkeys(names, f"number:{EXAMPLES[',']}")


def decimal_commas(
    frame: pd.DataFrame, kinds: Mapping[Any, str], separator: str = ","
) -> list[Any]:
    """The columns in which 1,500 is 1.5. `separator` is that of the frame's file."""
    settled = [name for name, kind in kinds.items() if not is_bare_number(kind)]
    with_commas, doubts = settle(frame, settled, separator)
    if doubts:
        formats = [f"number:{example}" for example in EXAMPLES.values()]
        raise ValueError("\n".join(f"{d}. {options(n, *formats)}" for n, d in doubts.items()))
    return with_commas


def is_bare_number(kind: str) -> bool:
    return str(kind).strip().lower() in ("number", "count")


def settle(
    frame: pd.DataFrame, settled: Collection[Any], separator: str, expects_decimals: bool = False
) -> tuple[list[Any], dict[Any, str]]:
    """The columns in which 1,500 is 1.5, and a message for each that could be read either way.

    In all others a point is decimal and a comma is not, since nothing speaks against it.
    """
    shown, unsure = set(), []
    for name, series in frame.items():
        if (distinct := _text_with_marks(series, name)) is None:
            continue
        marks = decimal_marks(distinct.texts)
        if len(marks) == 1:
            shown.add(marks)
            # Whatever writes 0,125 gives its decimals the look of thousands.
            expects_decimals |= marks == "," and bool(matches(distinct.texts, r",\d{3}$").all())
        elif marks and name not in settled:
            unsure.append(distinct)
    doubted = "" if shown else _DOUBTED_UNDER.get(separator, ",")
    with_commas, doubts = [], {}
    for distinct in unsure:
        texts = distinct.texts
        if expects_decimals and shown == {","} and matches(texts, "^[-+−,0-9]+$").all():
            with_commas.append(distinct.name)
        elif _is_doubtful(texts, ".," if "," in shown else doubted):
            example = distinct.first(matches(texts, r"\d[.,]\d"))
            doubts[distinct.name] = (
                f"the column {distinct.name!r} holds {example}, which could have a decimal mark "
                "or a thousands separator"
            )
    return with_commas, doubts


def _text_with_marks(series: pd.Series, name: Any) -> Distinct | None:
    if series.dtype.kind not in "OU":
        return None
    try:
        distinct = Distinct.of(series, name)
    except ValueError:
        # Reading the column will say what is wrong with it.
        return None
    is_text = distinct.content in ("text", "mixed")
    if not is_text or not matches(distinct.texts, r"\d[.,]\d").any():
        return None
    return distinct.without_markers()


def _is_doubtful(texts: pd.Series, marks: str) -> bool:
    # These currencies are written with decimal points.
    if matches(texts, r"[$£¥₹]\d+,").any():
        return False
    # Whatever writes 1.500 for 1.5 would write 950.000 for 950.
    if matches(texts, r"\.\d\d0\b").any() and matches(texts, r"^\D*\d{3}\D*$").any():
        return True
    return any(matches(texts, rf"\d[{mark}]\d").any() for mark in marks)
