"""Decides the kind of a column from its values."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .category import MOST_CATEGORIES, Category
from .column import Column
from .distinct import Cells, Distinct, Name, sample_of
from .errors import ColumnError
from .identifiers.invented import Identifier, Text
from .identifiers.keys import FEW, integer_key, text_key
from .number import Count, Number, rounded_values
from .number_format import EXAMPLES, NumberFormat, matches
from .storage import Storage
from .times.date import Date
from .times.date_format import DateFormat
from .times.duration import Duration
from .times.duration_format import DurationFormat

KINDS: dict[str, type[Column]] = {
    cls.kind: cls for cls in (Number, Count, Category, Date, Duration, Identifier, Text)
}
# Among more numbers than this, a little text is a fault. Among fewer, as in 1, 2, 3+, it is not.
_MOST_LABELS = 10
# With more different texts than this, or this share, a column is text that has some numbers in it.
_MOST_STRAYS, _STRAY_SHARE = 3, 0.05
_CODE_NAME = re.compile(r"(?i)(code|version|icd|dx|diag|diagnosis)[-_ ]?\d*$")
_DURATION_NAME = re.compile("(?i)duration|elapsed|length|runtime|(?<![a-z])(lap|pace|wait)")


def infer(distinct: Distinct, kind: str | None = None) -> Column:
    """The column of the `kind` that the user asked for, or else of the one that fits."""
    if kind is not None:
        return _declared(distinct, kind)
    if distinct.content == "complex":
        raise ColumnError("holds complex values, not real numbers or text")
    values = distinct.without_markers()
    if not len(values) or _is_categorical(values):
        return _key(values) or Category.of(distinct)
    if values.content == "number":
        return _from_numbers(values, Number.of(values), values.values.to_numpy(float))
    if values.content == "date":
        return Date.of(values)
    if values.content == "duration":
        return Duration.of(values)
    column = _from_text(values) if values.content == "text" or len(values) > FEW else None
    return column or _key(values) or Category.of(distinct)


def _declared(distinct: Distinct, spelled: str) -> Column:
    kind, _, pattern = str(spelled).partition(":")
    kind, values = kind.strip().lower(), distinct.without_markers()
    if kind not in KINDS or (pattern and kind not in ("date", "number", "count")):
        raise ColumnError(
            f"cannot be of the kind {spelled!r}; the kinds are {', '.join(KINDS)}", "category"
        )
    if kind == "category":
        return Category.of(distinct)
    if kind in ("identifier", "text"):
        return (Text if kind == "text" else Identifier).of(distinct)
    if not len(values):
        raise ColumnError(f"is empty, so it cannot be a {kind}", "category")
    if kind == "date":
        read = None if values.content == kind else DateFormat.of(values, pattern)
        return Date.of(values, read, is_declared=True)
    if kind == "duration":
        return Duration.of(
            values, None if values.content == kind else DurationFormat.of(values.texts)
        )
    return _declared_number(values, kind, pattern)


def _declared_number(distinct: Distinct, kind: str, form: str) -> Number:
    marks = {example: mark for mark, example in EXAMPLES.items()}
    if form not in ("", *marks, "rounded"):
        kinds = (f"{kind}:{known}" for known in (*marks, "rounded"))
        raise ColumnError(f"cannot be of the kind '{kind}:{form}'", *kinds)
    is_typed = distinct.content == "number"
    read = None if is_typed else NumberFormat.of(distinct.texts, marks.get(form))
    number = Number.of(distinct, read)
    if form != "rounded":
        numbers = read[1] if read else distinct.values.to_numpy(float)
        _require_exact(distinct, rounded_values(distinct, number, numbers))
    return Count.like(number) if kind == "count" or (form and number.is_whole) else number


def _require_exact(distinct: Distinct, is_rounded: NDArray[np.bool_]) -> None:
    if is_rounded.any():
        raise ColumnError(
            f"holds {distinct.first(is_rounded)}, but whole numbers from 2**53 on can only be "
            "learned rounded to 16 digits",
            "number:rounded",
            "identifier",
        )


def _is_categorical(distinct: Distinct) -> bool:
    """Whether its dtype says so. A file's text may come in such a dtype only to save memory."""
    is_declared = str(distinct.source.dtype).startswith(("category", "dictionary"))
    if not is_declared or len(distinct) > MOST_CATEGORIES:
        return False
    if distinct.content != "text" or Storage.of(distinct).ordered:
        return True
    has_markers = distinct.rows < distinct.source.count()
    return len(distinct) <= FEW and not has_markers and distinct.texts.str.isdigit().all()


def _key(distinct: Distinct) -> Column | None:
    if distinct.content != "number":
        return text_key(distinct) if distinct.content in ("text", "mixed", "bytes") else None
    numbers = distinct.values.to_numpy(float)
    is_whole = np.isfinite(numbers).all() and (numbers == numbers.round()).all()
    return integer_key(distinct, numbers) if len(numbers) and is_whole else None


def _from_numbers(distinct: Distinct, number: Number, numbers: Cells) -> Column:
    is_rounded = rounded_values(distinct, number, numbers)
    is_inexact = is_rounded.any()
    if not (number.is_whole or is_inexact):
        return number
    has_unit = number.format and number.format.templates[2] not in ("{}", "+{}")
    # Dates such as 20190323.
    if (
        not has_unit
        and len(distinct) > _MOST_LABELS
        and 19e6 < numbers.min() < numbers.max() < 21e6
    ):
        read = DateFormat.of(distinct, "%Y%m%d")
        if read and _is_complete(read):
            return Date.of(distinct, read)
    if not has_unit and (key := integer_key(distinct, numbers)):
        return key
    if is_inexact and len(distinct) <= FEW:
        return Category.of(distinct)
    _require_exact(distinct, is_rounded)
    return Count.like(number) if number.is_whole else number


def are_codes(texts: pd.Series, name: Name) -> bool:
    """Whether they only look like numbers, as 02134 and 038.9 do, or the versions 3.9 and 3.10."""
    if matches(texts, r"^0\d+([.,]\d+)?$").any():
        return True
    if not _CODE_NAME.search(str(name)) or not matches(texts, r"^\d+(\.\d+)?$").all():
        return False
    # With as many places in each, a number is written again as it was.
    return bool(texts.str.replace(r"^\d+", "", regex=True).str.len().nunique() > 1)


def _from_text(distinct: Distinct) -> Column | None:
    """Numbers, dates or durations, if that is what the text is."""
    texts = distinct.texts
    sample = sample_of(texts)
    if sample.str.contains(r"\d").mean() < 0.5 or are_codes(texts, distinct.name):
        return None
    is_numeric = np.isfinite(NumberFormat.of(sample)[1]).mean() >= 0.5
    numbers = NumberFormat.of(texts) if is_numeric else None
    if numbers and _is_complete(numbers):
        return _from_numbers(distinct, Number.of(distinct, numbers), numbers[1])
    dates = DateFormat.of(distinct)
    # 12:30 may be a time of day or a duration.
    is_lap = dates and dates[0].is_time_of_day and _DURATION_NAME.search(str(distinct.name))
    if dates and _is_complete(dates) and not is_lap:
        return Date.of(distinct, dates)
    durations = DurationFormat.of(texts)
    if durations and _is_complete(durations):
        # A few that follow no one format, such as "1 day" and "2 days", are labels.
        is_label = len(distinct) <= FEW and durations[0].write(durations[1]) != texts.tolist()
        return None if is_label else Duration.of(distinct, durations)
    if dates and _is_complete(dates):
        return Date.of(distinct, dates)
    reads = {"number": numbers, "date": dates, "duration": durations}
    strays = {kind: np.isnan(read[1]) for kind, read in reads.items() if read}
    if strays:
        kind = min(strays, key=lambda kind: strays[kind].sum())
        return _despite_strays(distinct, kind, strays[kind])
    return None


def _is_complete(read: tuple[object, Cells]) -> bool:
    return not np.isnan(read[1]).any()


def _despite_strays(distinct: Distinct, kind: str, strays: NDArray[np.bool_]) -> Column | None:
    """For a column of which all values but `strays` are of this kind."""
    is_mostly = distinct.counts[strays].sum() < distinct.rows / 2
    if not is_mostly or strays.sum() > max(_MOST_STRAYS, _STRAY_SHARE * len(distinct)):
        return None
    fault = f"holds {distinct.first(strays)}, which is not a {kind} like the others"
    if (~strays).sum() > _MOST_LABELS:
        raise ColumnError(
            f"{fault}. Correct it, or declare the kind {kind}, which takes such cells as empty",
            kind,
            "category" if len(distinct) <= MOST_CATEGORIES else "identifier",
        )
    if key := text_key(distinct):
        return key
    distinct.note(f"{fault}, so it is read as categories", kind)
    return Category.of(distinct)
