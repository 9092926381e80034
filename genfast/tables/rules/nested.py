"""Finds columns that follow from a short formula, by trying every one on a few rows."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..columns import Cells
from ..schema import Schema
from .expressions import name_of, parse

_ROWS, _LEAST_ROWS, _LEAST_VALUES, _TRIED = 48, 24, 8, 3
# The numbers of amounts up to which formulas have one operation, and two levels of them.
_MOST_COLUMNS, _MOST_NESTED = 60, 14
_LEAST_CORRELATION = 0.9995

_Forms = dict[str, Callable[..., Cells]]
_UNARY: _Forms = {"(1 - {})": lambda x: 1 - x, "(1 + {})": lambda x: 1 + x, "log({})": np.log}
_UNARY |= {"(100 - {})": lambda x: 100 - x, "(100 + {})": lambda x: 100 + x}
_BINARY: _Forms = {"({} + {})": np.add, "({} - {})": np.subtract, "({} * {})": np.multiply}
_BINARY |= {"({} / {})": np.divide}
_EXTREMES: _Forms = {"max({}, {})": np.maximum, "min({}, {})": np.minimum}
_EXTREMES |= {"abs({} - {})": lambda x, y: np.abs(x - y)}


class _Candidate(NamedTuple):
    text: str
    values: Cells
    places: int  # a bit for each column that it reads


def formulas_for(schema: Schema, cells: Cells, places: list[int]) -> Iterator[tuple[int, str]]:
    """A column, and a formula of which it may be a linear function. The shortest come first."""
    cells = cells[~np.isnan(cells[:, places]).any(1)][:_ROWS]
    if len(cells) < _LEAST_ROWS or not 1 < len(places) <= _MOST_COLUMNS:
        return
    names = [name_of(schema.columns[place]) for place in places]
    dated = [schema.columns[place].kind == "date" for place in places]
    texts = [
        f"year({name})" if is_date else name for name, is_date in zip(names, dated, strict=True)
    ]
    leaves = [
        _Candidate(text, parse(text, schema)[0](cells), 1 << at) for at, text in enumerate(texts)
    ]
    varied = [at for at, p in enumerate(places) if len(np.unique(cells[:, p])) >= _LEAST_VALUES]
    with np.errstate(all="ignore"):
        found = _search(leaves, varied, _normalized(cells[:, places].T[varied]))
    for at, formulas in zip(varied, found, strict=True):
        yield from ((places[at], formula) for formula in formulas)


def _search(leaves: list[_Candidate], varied: list[int], targets: Cells) -> list[list[str]]:
    terms = leaves + [
        _Candidate(form.format(x.text), apply(x.values), x.places)
        for (form, apply), x in itertools.product(_UNARY.items(), leaves)
    ]
    terms += [
        _Candidate(form.format(x.text, y.text), apply(x.values, y.values), x.places | y.places)
        for form, apply in (_BINARY | _EXTREMES).items()
        for x, y in (itertools.permutations if "/" in form else itertools.combinations)(leaves, 2)
    ]
    terms = [term for term in terms if np.isfinite(term.values).all()]
    values, reads = np.array([t.values for t in terms]), np.array([t.places for t in terms])
    bits, found = 1 << np.array(varied, np.int64), [list[tuple[float, str]]() for _ in varied]

    def note(form: str, first: _Candidate | None, results: Cells) -> None:
        misses = 1 - np.abs(_normalized(results) @ targets.T)
        is_free = ((reads | (first.places if first else 0))[:, None] & bits) == 0
        for term, target in np.argwhere(is_free & (misses < 1 - _LEAST_CORRELATION)):
            text = form.format(*[first.text] if first else [], terms[term].text)
            # A longer formula must fit clearly better.
            found[target].append(((misses[term, target] + 1e-12) * len(text), text))

    note("{}", None, values)
    for first, (form, apply) in itertools.product(terms, _BINARY.items()):
        if len(leaves) <= _MOST_NESTED:
            note(form, first, apply(first.values, values))
    return [[text for _, text in sorted(each)[:_TRIED]] for each in found]


def _normalized(rows: Cells) -> Cells:
    centred = rows - rows.mean(1, keepdims=True)
    return centred / np.sqrt(np.einsum("ij,ij->i", centred, centred))[:, None]
