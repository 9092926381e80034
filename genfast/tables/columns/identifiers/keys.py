"""Tells keys, names and free text from categories and measurements.

The evidence is a column's name, the look of its values, and whether it pairs up with a key. Where
it leaves both readings plausible, the column is a key.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..category import MOST_CATEGORIES, Category
from ..distinct import Cells, Codes, Distinct, sample_of
from ..grid import EXACT_INTEGERS
from ..number_format import matches
from ..words import FAMILY_NAMES
from .invented import Identifier, Text
from .meanings import Topic, common_share, names_a_serial, names_in, topic_of, words_of

# With no more different values than this, a column needs a key's name or look to be one.
FEW = 20
# Fewer different values than this show no pattern.
_SEVERAL = 5
# The most rows for each value of a key such as store_id. With more, it serves as a category.
_MOST_REPEATS = 20
# The share of values with an ordinary word from which they are no names.
_MANY_COMMON = 0.25
# The digits from which numbers of one length may be keys, and from which they are no amounts.
_LONG, _VERY_LONG = 7, 9
# Unix times are from 1990 to 2040, in seconds or finer.
_YEARS, _UNIX = (1500, 2200), (6.3e8, 2.2e9)
_DATE_DIGITS = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d\d){0,3})?"
# Such as 10000-19999, 2019-2020 or Q1 2020.
_RANGE = r"\D?[\d,.]*0[01]? ?(?:-|–|to|,) ?\D?[\d,.]+\D*|(?:\D*\d?\D+)?(?:19|20)\d\d(?:\D+\d{0,4})?"
_LONG_CODE = r"(?:\D*\d){7}.*|(?i:[0-9a-f:-]{12,})"
# Such as 038.9 or E11.9.
_SHORT_CODE = r"\d{1,3}|\pL\d\d?|\pL?\d{1,3}(?:\.\d{1,2})+"
_PLATE_OR_ADDRESS = (
    r"[^\p{Ll}]{2,}\d[^\p{Ll}]{3,}|[^\p{Ll}]{4,}\d\d|\d+,? \p{Lu}\pL+ \p{Lu}.*|.{9,} \d+\b.*"
)
# Such as zor.van, quil84 or 7f3a9c2e.
_USER_OR_TOKEN = r"\p{Ll}+\.\p{Ll}{3,}\d*|\p{Ll}{4,}\d\d+|\w*\d\pL+\d\w{3,}|\w{3,}\pL\d+\pL\w*"
# One such value is enough.
_CONTACT = "|".join(
    [
        r"\S@\S+\.\pL\pL|^@\w\w",  # e-mail addresses and handles
        r"://|www\.|\w\.(?:com|org|net)/\w",
        r"\b\d{2,3}(?:\.\d{1,3}){3}\b|(?i:\b[0-9a-f]{4}:[0-9a-f]{0,4}:[0-9a-f:]{3})",  # IP
        r"(?i:[0-9a-f]{8}-[0-9a-f]{4}-)",  # UUIDs
        r"(?:^\+|\b0)[1-9](?:[ ()/-]{0,2}\d){8}|\b\d{3}\)?[ .-]\d{2,3}[ .-]\d{4}\b",  # telephones
        r"(?:^|[^\d.])\d{7,}(?:[1-9]\d|\d[1-9])\b",  # accounts
        r"\d\d \p{Lu}.* (?i:street|st|road|rd|avenue|ave|lane|drive|blvd)\b",  # addresses
        r"(?i:(?:stra(?:ss|ß)e|str\.|weg|straat|gatan) \d|\d,? rue |^(?:calle|rua|via) .* \d)",
        r"\pL \d+\pL?,? \d{4,5} \p{Lu}\p{Ll}|, [A-Z]{2} \d{5}\b",
    ]
)
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"


def integer_key(distinct: Distinct, numbers: Cells) -> Identifier | None:
    """Whole numbers are kept if their name or their spread is that of a measurement."""
    count, topic, low = len(distinct), topic_of(distinct.name), numbers.min()
    is_named = topic in ("person", "key")
    if topic == "key of a thing":
        is_named = count > FEW and distinct.rows <= _MOST_REPEATS * count
    if topic == "measure" or (not is_named and _are_times(distinct, numbers)):
        return None
    if count == distinct.rows > FEW and np.median(np.diff(np.sort(numbers))) == 1:
        is_rising = low > 0 and (np.diff(distinct.spread(numbers)) > 0).all()
        return Identifier.of(distinct, numbers_rows=bool(is_named or is_rising or low in (0, 1)))
    # A few small numbers under such a name are flags or counts, as in has_phone.
    is_serial = count >= _SEVERAL and names_a_serial(distinct.name)
    if is_named and (is_serial or count > FEW or np.median(numbers) >= 100):
        return Identifier.of(distinct)
    is_key = _look_like_keys(numbers, _repeats(distinct), may_be_short=topic == "unknown")
    return Identifier.of(distinct) if is_key else None


def text_key(distinct: Distinct) -> Identifier | None:
    """Text is a category if its values repeat, and may be neither people's nor their words."""
    # Single letters name nobody.
    if _fullmatch(distinct.texts, r"[A-Za-z]?[#+-]?").all():
        return None
    topic, sample = topic_of(distinct.name), sample_of(distinct.texts)
    if _has_contacts(distinct, sample):
        return _made_up(distinct)
    words = [words_of(text) for text in sample]
    if _are_names(sample, words, topic) or _is_prose(distinct, sample, topic):
        return Text.of(distinct)
    return _made_up(distinct) if _has_a_keys_values(distinct, sample, words, topic) else None


def paired_key(distinct: Distinct, amounts: Cells | None, keys: list[Codes]) -> Identifier | None:
    """A column with a value of its own for each value of a repeated key is another such key."""
    if len(distinct) < _SEVERAL or topic_of(distinct.name) in ("thing", "measure"):
        return None
    if not any(_pair_up(distinct.codes, codes) for codes in keys):
        return None
    if amounts is not None:
        numbers = np.unique(amounts[~np.isnan(amounts)])
        # Among a few people, ages and heights differ by chance.
        is_small = len(numbers) <= FEW and np.median(numbers) < 1000
        return None if is_small or _are_round(numbers, 50) else Identifier.of(distinct)
    words = [words_of(text) for text in sample_of(distinct.texts)]
    return None if common_share(words) >= _MANY_COMMON else _made_up(distinct)


def without_declared_keys(column: Category) -> Category:
    """A categorical dtype can declare values that no row has, such as the people filtered out."""
    used, declared = set(column.values), column.storage.categories or []
    unused = [value for value in declared if value not in used]
    # Repeated, so that only their name and their look count.
    distinct = Distinct.of(pd.Series(unused * _MOST_REPEATS), column.name).without_markers()
    if not len(distinct) or column.storage.plain.startswith(("interval", "date", "period")):
        return column
    if distinct.values.dtype.kind in "iuf":
        key = integer_key(distinct, distinct.values.to_numpy(float))
    else:
        key = text_key(distinct)
    if not key:
        return column
    kept = [value for value in declared if value in used]
    return replace(column, storage=replace(column.storage, categories=kept))


def _made_up(distinct: Distinct) -> Identifier:
    """Codes keep their shape, and words become placeholders."""
    sample = sample_of(distinct.texts)
    spaces, has_digits = _count(sample, r"\s").mean(), matches(sample, r"\d").mean() > 0.8
    return (Text if spaces >= (3 if has_digits else 0.5) else Identifier).of(distinct)


def _repeats(distinct: Distinct) -> bool:
    return bool(distinct.rows >= 1.5 * len(distinct) and np.mean(distinct.counts > 1) > 0.4)


def _are_times(distinct: Distinct, numbers: Cells) -> bool:
    """Years, dates such as 201903, or Unix times, which seldom repeat."""
    low, high = numbers.min(), numbers.max()
    is_unix = any(_UNIX[0] * unit < low and high < _UNIX[1] * unit for unit in (1, 1e3, 1e6, 1e9))
    if _YEARS[0] <= low <= high <= _YEARS[1] or (is_unix and not _repeats(distinct)):
        return True
    return all(re.fullmatch(_DATE_DIGITS, f"{number:.0f}") for number in numbers)


def _look_like_keys(numbers: Cells, repeats: bool, may_be_short: bool) -> bool:
    """Keys have about one length. Amounts range over several, are rounded, or thin out."""
    digits = np.log10(np.abs(numbers).clip(1)).astype(int) + 1
    length = digits.max()
    usual = numbers[digits >= length - 1]
    if len(usual) < 0.8 * len(numbers):
        return False
    # Hashes may be negative, and have lost their last digits here.
    if np.abs(usual).min() >= EXACT_INTEGERS:
        return not _are_round(usual, 10**6, 2**20)
    if usual.min() < 0 or _are_round(usual, 100, 256):
        return False
    low, first, third, high = np.quantile(usual, [0, 0.25, 0.75, 1])
    # The middle half takes half of an even spread's range, and about a quarter of a bell's.
    thins_out = third - first < 0.33 * (high - low)
    is_even = np.mean(digits == length) > 0.8
    if length >= _LONG:
        if is_even and (repeats or length >= _VERY_LONG):
            return True
        return not thins_out and (len(usual) > FEW or repeats)
    is_short_key = may_be_short and length >= 4 and is_even and repeats and not thins_out
    if not is_short_key or len(usual) < 2 * _SEVERAL:
        return False
    # Measurements repeat only where they fill their range, and prices share their last digit.
    is_sparse, is_narrow = high - low > 10 * len(usual), high - low < low / 5
    return (is_sparse or is_narrow) and np.bincount(usual.astype(int) % 10).max() < len(usual) / 2


def _are_round(numbers: Cells, *units: int) -> bool:
    return any(np.mean(numbers % unit == 0) >= 0.5 for unit in units)


def _are_names(sample: pd.Series, words: list[list[str]], topic: Topic) -> bool:
    """Places and brands bear people's names too, so a column of things needs more of them."""
    found = np.array([sum(map(names_in, each)) for each in words])
    found += _fullmatch(sample, f"(?:{FAMILY_NAMES}) ?{_CJK}{{1,2}}")
    found += 2 * _fullmatch(sample, r"(?:Dr|Prof|Mrs?|Ms)\.? \p{Lu}.+")
    named, in_full = np.mean(found > 0), np.mean(found > 1)
    if topic in ("thing", "key of a thing"):
        return bool(in_full >= 0.3 or (named >= 0.7 and len(words) >= _SEVERAL))
    if in_full >= 0.02 or (named and topic == "person"):
        return True
    common = common_share(words)
    wholly = np.mean(found >= np.maximum(1, [*map(len, words)]))
    if named > common and (named >= 0.25 or wholly >= 0.08):
        return True
    if matches(sample, r"\d").mean() > 0.5:
        return False
    # Names that no list has: capitalised words, or those of a script without capitals.
    word = r"[\p{Lu}\p{Lo}][\pL\pM'’.-]*"
    if topic == "person" or (topic == "key" and len(words) > 2):
        is_capitalised = _fullmatch(sample, rf"{word}\pL.*").mean() > 0.5
        return bool(common <= 0.5 and (is_capitalised or len(words) >= _SEVERAL))
    two_words = _fullmatch(sample, rf"{word},?(?: \p{{Ll}}{{2,3}})*(?: {word}){{1,2}}")
    is_common = common >= (_MANY_COMMON if len(words) > FEW else 0.1)
    return bool(two_words.mean() >= 0.8 and len(words) >= _SEVERAL and not is_common)


def _is_prose(distinct: Distinct, sample: pd.Series, topic: Topic) -> bool:
    """A few long labels, such as a survey's answers, are shorter than sentences."""
    lengths = _count(sample, r"\pL\S*") + _count(sample, _CJK) // 2
    length, is_many = np.quantile(lengths, 0.6), len(distinct) > FEW
    has_stops = matches(sample, r"[.!;。](?: |$)").mean() > 0.5
    if topic == "thing":
        # The names of things have capitals, which sentences lack.
        lengths -= _count(sample, r"\s\p{Lu}")
        return bool((is_many or has_stops) and np.quantile(lengths, 0.6) >= 5)
    if topic == "note":
        return bool(is_many or length >= 3)
    return bool(length >= (4 if is_many or has_stops else 6))


def _has_contacts(distinct: Distinct, sample: pd.Series) -> bool:
    """Or else long codes."""
    if matches(distinct.texts, _CONTACT).any():
        return True
    return bool(np.mean(_fullmatch(sample, _LONG_CODE) & ~_fullmatch(sample, _RANGE)) > 0.8)


def _has_a_keys_values(
    distinct: Distinct, sample: pd.Series, words: list[list[str]], topic: Topic
) -> bool:
    """By their number and how they repeat, where no value says what it is."""
    count, rows, stems = len(distinct), distinct.rows, {" ".join(each) for each in words}
    is_many, is_serial = count > FEW, matches(sample, r"\d{3}|(?:\d\d ){2}\d").mean() > 0.8
    # Labels such as "zone 12" or "EMP-12" say what they are, as a column's name does.
    is_numbered = len(stems) == 1 and count > 1
    if is_numbered and topic == "unknown":
        topic = topic_of(f"{min(stems)} number")
    is_common = not is_numbered and common_share(words) >= _MANY_COMMON
    is_named = topic in ("person", "key")
    is_coded = matches(sample, r"\d\d|\pL[\d.]\w").mean() > 0.5
    if is_named and (is_serial or is_many or ((count >= _SEVERAL or is_coded) and not is_common)):
        return True
    if count > MOST_CATEGORIES:
        return topic == "key of a thing" or bool(np.median(distinct.counts) <= 2)
    if count == rows >= _SEVERAL and (is_many or _count(sample, r"\s").mean() >= 3):
        return True
    is_postcode = topic == "thing" and _fullmatch(sample, r"\d{1,6}").all()
    if is_postcode or _fullmatch(sample, _SHORT_CODE).mean() > 0.8:
        return False
    if is_many and count > rows * (0.8 if topic == "thing" or is_common else 0.5):
        return True
    if topic == "key of a thing":
        return is_many and rows <= _MOST_REPEATS * count
    if topic != "unknown" or is_common or _fullmatch(sample, _RANGE).mean() > 0.5:
        return False
    if len(stems) > max(2, 0.8 * len(words)) and (
        _fullmatch(sample, _PLATE_OR_ADDRESS).mean() > 0.7
        or _fullmatch(sample, _USER_OR_TOKEN).mean() > 0.5
    ):
        return True
    if is_serial:
        return count >= 2 * _SEVERAL or bool(matches(sample, r"\d{6}|\pL.*\d{5}").mean() > 0.8)
    # Many single words may be surnames or user names, unless one of them has a third of the rows.
    is_word = _fullmatch(sample, r"\S+(?: \S+)?") & ~_fullmatch(sample, r"[[:ascii:]]{1,3}|[^\pL]*")
    is_flat = distinct.counts.max() < rows / 3
    return bool(is_many and not is_numbered and is_flat and is_word.mean() > 0.5)


def _pair_up(ours: Codes, theirs: Codes) -> bool:
    """Nearly one to one, since two people may share a name. Rows that repeat no key say nothing."""
    both = (ours >= 0) & (theirs >= 0)
    ours, theirs = ours[both], theirs[both]
    pairs = len(pd.unique(ours * (theirs.max(initial=0) + 1) + theirs))
    fewest = min(len(pd.unique(ours)), len(pd.unique(theirs)))
    return 0 < pairs <= 1.25 * fewest and len(ours) >= pairs + 2 * _SEVERAL


def _count(texts: pd.Series, pattern: str) -> Codes:
    """Arrow's expressions know the letters of each script, which Python's do not."""
    return np.asarray(pc.count_substring_regex(pa.array(texts), pattern))


def _fullmatch(texts: pd.Series, pattern: str) -> NDArray[np.bool_]:
    return matches(texts, f"^(?:{pattern})$")
