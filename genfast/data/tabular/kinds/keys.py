"""Tells keys, names and free text from categories and measurements."""

import re

import numpy as np

from .category import MOST_CATEGORIES
from .distinct import Cells, Distinct, Name, sample_of
from .invented import Identifier, Text

# With no more different values than this, a column needs a key's name or look to be one.
FEW = 20
# The least different values in any key, and the most rows for each in one known only by its name.
_LEAST_KEYS, _MOST_REPEATS = 5, 20
# The digits from which numbers of one length are doubtful, are keys if they repeat, and always are.
_LONG, _LONG_IF_REPEATED, _TOO_LONG = 7, 9, 12
# Unix times are from 1990 to 2040, in seconds or finer.
_YEARS, _UNIX = (1500, 2200), (6.3e8, 2.2e9)
_KEY_NAME = re.compile(
    r"\b(id|key|uuid|guid|account|acct|ssn|iban|passport|phone|telephone|mobile|email|mrn"
    r"|(user|customer|order|patient)id)( (number|num|no|nr))?$|^id "
    r"|\b(card|customer|invoice|order|patient|policy|serial|ticket|member) (number|num|no|nr)$"
)
_PERSON_NAME = re.compile(
    r"^((full|first|last|given|family|sur|user|customer|client|patient|employee) ?)?name$|address$"
)
_MEASURE_NAME = re.compile(
    r"\b(year|time|timestamp|date|epoch|day|age|price|cost|amount|total|revenue|sales|income"
    r"|salary|balance|budget|value|population|pop|gdp|count|size|bytes|weight|area|volume)s?\b"
)
_LONG_CODE = r"\S+@\S+\.\w+|(?:\D*\d){7}.*|(?i:[0-9a-f-]{12,})"


def integer_key(distinct: Distinct, numbers: Cells) -> Identifier | None:
    """Whole numbers are kept unless they are clearly keys, with a warning if they might be."""
    count, rows, words = len(distinct), distinct.rows, _words(distinct.name)
    low, high, is_named = numbers.min(), numbers.max(), bool(_KEY_NAME.search(words))
    is_measure = _MEASURE_NAME.search(words) or _YEARS[0] <= low <= high <= _YEARS[1]
    if count < _LEAST_KEYS or (is_measure and not is_named):
        return None
    digits = np.log10(np.abs(numbers).clip(1)).astype(int) + 1
    # Keys have one length, and amounts range over several or are rounded.
    is_even = (digits == digits.max()).mean() > 0.8 and low >= 0
    is_long = (is_even and digits.max() >= _LONG) or digits.min() >= _TOO_LONG
    is_long &= (numbers % 10 == 0).mean() < 0.5
    is_many, repeats = count > FEW, np.median(distinct.counts) > 1
    is_key = is_named and (is_long or (is_many and rows <= _MOST_REPEATS * count))
    is_doubtful = is_long or (is_named and is_many)
    if not is_named and any(_UNIX[0] * u < low and high < _UNIX[1] * u for u in (1, 1e3, 1e6, 1e9)):
        is_doubtful = is_long and repeats
    elif is_many:
        if count == rows and np.median(np.diff(np.sort(numbers))) == 1:
            is_rising = low > 0 and (np.diff(distinct.spread(numbers)) > 0).all()
            if is_named or is_rising or low in (0, 1):
                return Identifier.of(distinct, numbers_rows=True)
            is_doubtful = True
        is_key |= is_long and digits.max() >= (_LONG_IF_REPEATED if repeats else _TOO_LONG)
    if is_key:
        return Identifier.of(distinct)
    if is_doubtful:
        distinct.note(
            "might hold identifiers, but is learned as numbers, so samples can hold real ones",
            "identifier",
        )
    return None


def text_key(distinct: Distinct) -> Identifier | None:
    """Text is a category if its values repeat, and have neither a key's name nor its look."""
    count, rows, words = len(distinct), distinct.rows, _words(distinct.name)
    if count < _LEAST_KEYS:
        return None
    sample = sample_of(distinct.texts)
    is_named = bool(_KEY_NAME.search(words) or _PERSON_NAME.search(words))
    is_long = sample.str.fullmatch(_LONG_CODE).mean() > 0.8 and sample.str.count(" ").mean() < 4
    # Ranges such as 10000-19999 have many digits too.
    is_long = is_long and sample.str.fullmatch(r"[\[($]?[\d,.]+000 ?(?:-|to|,) ?.*").mean() < 0.5
    spaces = sample.str.count(r"\s").mean()
    if count <= FEW:
        is_wordy = spaces >= (0.8 if count > FEW / 2 else 3)
        is_key = (is_named and is_long) or (count == rows and (is_named or is_long or is_wordy))
    elif count <= MOST_CATEGORIES:
        is_postcode = count < rows and not is_named and sample.str.fullmatch(r"\d{1,6}").all()
        is_rare = count > rows / 2 and not is_postcode
        is_key = is_long or is_rare or (is_named and rows <= _MOST_REPEATS * count)
    else:
        is_key = is_named or is_long or spaces >= 3 or np.median(distinct.counts) <= 2
    if is_key:
        has_digits = sample.str.contains(r"\d").mean() > 0.8
        return (Text if spaces >= (3 if has_digits else 0.5) else Identifier).of(distinct)
    if is_long or (is_named and count > FEW):
        distinct.note(
            "might hold identifiers, but is learned as categories, so samples hold real ones",
            "identifier",
        )
    return None


def _words(name: Name) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower()
