"""Candidates for rules about amounts: sums, products and other equations, and orders."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..columns import Category, Cells, Ordered
from ..linear import Relation, complete_parts, relations, rounded
from ..schema import Schema
from .expressions import is_amount, name_of, parse
from .nested import formulas_for
from .rule_set import RuleSet

# Rounding a coarse column leaves this share of its variance unexplained, at most.
_MOST_UNEXPLAINED = 0.02
_DIGITS, _MOST_SOLVED, _ROWS_SCREENED = (1, 2, 3, 4, 6, 9), 3, 200

Writer = Callable[[Sequence[str], Cells, float, int], str]


def equations(schema: Schema, cells: Cells, rules: RuleSet) -> Iterator[str]:
    """For each relation, the likeliest forms come first, until `rules` has taken one."""
    has_gaps = np.asarray(np.isnan(cells).any(0))
    steps = np.array([getattr(column, "step", 0) for column in schema.columns])
    sizes = np.nan_to_num(np.abs(cells)).mean(0) + 1e-300
    # Empty cells may count as 0 in a sum, or leave it open.
    ways: list[tuple[Writer, Cells, Cells]] = [(_sum, cells, steps)]
    if has_gaps.any():
        ways.insert(0, (_sum_of_filled, np.nan_to_num(cells), steps))
    ways.append((_product, np.log(np.where(cells > 0, cells, np.nan)), steps / sizes))
    names = [*map(name_of, schema.columns)]

    def free() -> list[int]:
        amounts = (place for place, column in enumerate(schema.columns) if is_amount(column))
        return [place for place in amounts if place not in rules.computing]

    for write, amounts, grains in ways:
        for rows, places in complete_parts(amounts, free()):
            part = amounts[rows]
            for found in relations(part, places, _MOST_UNEXPLAINED, lambda p: p in rules.computing):
                known = len(rules)
                for each in _solved_for_each(found, grains):
                    if write is not _sum_of_filled or has_gaps[each.sources].any():
                        forms = _forms(each, part, write, names)
                        yield from (text for text in forms if len(rules) == known)
    formulas = formulas_for(schema, cells, next(complete_parts(cells, free()))[1])
    for target, formula in sorted(formulas, key=lambda pair: (steps / sizes)[pair[0]]):
        pair = np.column_stack([cells[:, target], parse(formula, schema)[0](cells)])
        pair = pair[np.isfinite(pair).all(1)]
        for found in relations(pair, [0, 1], _MOST_UNEXPLAINED):
            solved = Relation(0, [1], found.weights ** (1 if found.target == 0 else -1))
            forms = _forms(solved, pair, _sum, [names[target], formula])
            yield from (text for text in forms if target not in rules.computing)


def _solved_for_each(relation: Relation, steps: Cells) -> list[Relation]:
    """The column with the finest step is most likely the result, and so is a sum of the others."""
    places, weights = [relation.target, *relation.sources], np.r_[-1, relation.weights]
    grains = rounded(np.abs(weights) * steps[places], 2)
    solved = [
        Relation(place, places[:at] + places[at + 1 :], np.delete(weights, at) / -weights[at])
        for at, place in enumerate(places)
    ]
    order = np.lexsort((np.array([(each.weights < 0).sum() for each in solved]), grains))
    return [solved[at] for at in order if at == 0 or at in order[:_MOST_SOLVED]]


def _forms(relation: Relation, amounts: Cells, write: Writer, names: list[str]) -> Iterator[str]:
    """With the roundest weights that fit about as well as the best ones."""
    sources = [names[place] for place in relation.sources]
    limit = 1.5 * relation.residuals(amounts).std() + 1e-9 * amounts[:, relation.target].std()
    for digits in _DIGITS:
        # A weight such as 1/60 has a round inverse.
        for weights in rounded(relation.weights, digits), 1 / rounded(1 / relation.weights, digits):
            if (rest := relation._replace(weights=weights).residuals(amounts)).std() <= limit:
                bare = write(sources, weights, 0.0, digits)
                sides = [bare, f"floor({bare})", f"ceil({bare})"]
                sides += (write(sources, weights, float(rest.mean()), each) for each in _DIGITS)
                yield from (f"{names[relation.target]} == {side}" for side in dict.fromkeys(sides))
                return


def _constant(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):.12g}"


def _term(name: str, weight: float) -> str:
    size = abs(weight)
    plain, inverse = f"{size:.9g}", f"{1 / size:.9g}"
    text = f"{name} / {inverse}" if len(inverse) + 4 < len(plain) else f"{plain} * {name}"
    return f"{'-' if weight < 0 else '+'} {name if size == 1 else text}"


def _sum(names: Sequence[str], weights: Cells, constant: float, digits: int) -> str:
    terms = [*map(_term, names, weights)]
    if constant:
        terms.append(f"{'-' if constant < 0 else '+'} {_constant(abs(constant), digits)}")
    text = " ".join(sorted(terms, key=lambda term: term[0])).removeprefix("+ ")
    return text[1:-1] if [text] == [*names] and text[0] == "(" else text


def _sum_of_filled(names: Sequence[str], weights: Cells, constant: float, digits: int) -> str:
    terms = [_term(*pair).removeprefix("+ ") for pair in zip(names, weights, strict=True)]
    if constant:
        terms.append(_constant(constant, digits))
    return f"sum({', '.join(terms)})"


def _product(names: Sequence[str], weights: Cells, constant: float, digits: int) -> str:
    factors = [
        f"{'/' if weight < 0 else '*'} {name}"
        + ("" if abs(weight) == 1 else f" ** {abs(weight):.9g}")
        for name, weight in zip(names, weights, strict=True)
    ]
    text = " ".join([_constant(np.exp(constant), digits), *sorted(factors)])
    return text.removeprefix("1 * ")


def comparisons(schema: Schema, cells: Cells) -> Iterator[str]:
    """Orders that no two others imply, and categories that never agree."""
    columns, width = schema.columns, cells.shape[1]
    names, is_below = [*map(name_of, columns)], np.zeros((width, width), bool)
    for (low, first), (high, second) in itertools.permutations(enumerate(columns), 2):
        is_alike = first.kind == second.kind or {first.kind, second.kind} == {"number", "count"}
        if is_alike and isinstance(first, Ordered):
            a, b = cells[:, low], cells[:, high]
            is_screened = not (a[:_ROWS_SCREENED] > b[:_ROWS_SCREENED]).any()
            is_below[low, high] = is_screened and (a < b).sum() > 0 and not (a > b).any()
        elif low < high and isinstance(first, Category) and isinstance(second, Category):
            head = cells[:_ROWS_SCREENED]
            may_differ = first.values != second.values or (head[:, low] != head[:, high]).all()
            if may_differ and len(set(first.values) & set(second.values)) > 2:
                yield f"{names[low]} != {names[high]}"
    # An empty cell between two columns would leave their order open.
    through = is_below & ~np.isnan(cells).any(0)
    implied = through.astype(np.float32) @ is_below.astype(np.float32) > 0
    for low, high in np.argwhere(is_below & ~implied):
        if np.nanmax(cells[:, low]) >= np.nanmin(cells[:, high]):
            sign = "<=" if (cells[:, low] == cells[:, high]).any() else "<"
            yield f"{names[low]} {sign} {names[high]}"
