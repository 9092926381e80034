"""What the words in a column's name and in its values mean."""

import re
import unicodedata
from typing import Literal

import numpy as np

from ..words import COMMON, KEYS, MEASURES, NAMES, NOTES, PEOPLE, RECORDS, THINGS

Topic = Literal["person", "key", "key of a thing", "note", "thing", "measure", "unknown"]

_NUMBER_WORDS = ("number", "num", "no", "nr", "nummer", "numero", "code")
_NAME_WORDS = ("name", "nombre", "nom", "nome")
_PREPOSITIONS = ("of", "as", "since", "to", "on", "by", "with", "from", "for", "in", "at")
_HOLDERS = PEOPLE | KEYS | RECORDS
_ORDINARY = COMMON | THINGS | PEOPLE | RECORDS
_JOINED = re.compile(r"(.{3,}?)s?(id|name|number|nummer|num|no|nr)")
_ORDINARY_ENDING = re.compile(r".{3}(ing|[st]ion|ment|ness|ity|ics|ical|logy|[ae]nce|ive|ed|ly)$")


def words_of(text: object) -> list[str]:
    """In lower case and without accents. A capital within a word begins a new one."""
    letters = unicodedata.normalize("NFKD", str(text)[:200])
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", plain))
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def topic_of(name: object) -> Topic:
    """What a column of this name holds. The last word decides, so customer_type is a thing."""
    words = words_of(name)
    if words[-2:] == ["address", "line"]:
        return "key"
    if words and (joined := _JOINED.fullmatch(words[-1])) and joined[1] in _HOLDERS | THINGS:
        words[-1:] = joined.groups()
    # As in id_cliente.
    if words and words[0] in ("id", "numero", *_NAME_WORDS):
        words = [*words[1:], words[0]]
    before, last = ["", "", *words][-2:]
    if before in ("per", "total", "n") or _is_a_measure_of(words):
        return "measure"
    is_a_things = before in THINGS and before not in PEOPLE
    if last in KEYS or (last in _NUMBER_WORDS and before in _HOLDERS):
        return "key of a thing" if is_a_things else "key"
    if last in PEOPLE and not (is_a_things and last in _NAME_WORDS):
        return "person"
    if last in NOTES and not (is_a_things and last in ("description", "text")):
        return "note"
    singulars = {*words, *(word.removesuffix("s") for word in words)}
    if singulars & MEASURES and last not in _NUMBER_WORDS:
        return "measure"
    if singulars & THINGS:
        return "thing"
    # As in employee_id_old, patient_name_full or 社員番号.
    is_key = singulars & PEOPLE and singulars & {"id", *_NAME_WORDS}
    return "key" if is_key or last.endswith(("番号", "编号", "번호", "номер")) else "unknown"


def _is_a_measure_of(words: list[str]) -> bool:
    """As in age_of_driver or days_since_contact, but not in created_by_user."""
    if len(words) < 3 or words[-2] not in _PREPOSITIONS:
        return False
    heads = {form for word in words[:-2] for form in (word, word.removesuffix("s"))}
    return bool(heads & (MEASURES - {"created", "updated"}))


def names_a_serial(name: object) -> bool:
    """Whether it ends as patient_id and EmpNo do."""
    return "".join(words_of(name)).endswith(("id", *_NUMBER_WORDS))


def names_in(word: str) -> int:
    """How many people's names. A user name may join two, or one and an initial."""
    if word in NAMES:
        return 1
    if len(word) < 6 or word in _ORDINARY:
        return 0
    if any(word[:cut] in NAMES and word[cut:] in NAMES for cut in range(3, len(word) - 2)):
        return 2
    return int(word[1:] in NAMES)


def common_share(values: list[list[str]]) -> float:
    """Of the values, each given as its words, those with an ordinary word."""
    return float(np.mean([any(map(_is_ordinary, words)) for words in values]))


def _is_ordinary(word: str) -> bool:
    return word in _ORDINARY or (word not in NAMES and bool(_ORDINARY_ENDING.search(word)))
