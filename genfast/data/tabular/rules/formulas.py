"""Candidates for rules about amounts: sums, products and other equations, and orders."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..kinds import Category, Cells, Ordered
from ..linear import Relation, complete_parts, relations, rounded
from ..schema import Schema
from .expressions import name_of
from .rule_set import RuleSet

# Rounding a coarse column leaves this share of its variance unexplained, at most.
_MOST_UNEXPLAINED = 0.02
_DIGITS, _ROWS_SCREENED = (1, 2, 3, 4, 6, 9), 200

Writer = Callable[[Sequence[str], Cells, float, int], str]


def equations(schema: Schema, cells: Cells, rules: RuleSet) -> Iterator[str]:
    """For each relation, the simplest coefficients come first, until one form is accepted."""
    names, has_gaps = [*map(name_of, schema.columns)], np.isnan(cells).any(0)
    # Empty cells may count as 0 in a sum, or leave it open.
    ways: list[tuple[Writer, Cells]] = [(_sum_of_filled, np.nan_to_num(cells))] * bool(
        has_gaps.any()
    )
    ways += [(_sum, cells), (_product, np.log(np.where(cells > 0, cells, np.nan)))]
    for write, amounts in ways:
        free = [
            p for p, c in enumerate(schema.columns) if c.is_ordered and p not in rules.computing
        ]
        for rows, places in complete_parts(amounts, free):
            for relation in relations(part := amounts[rows], places, _MOST_UNEXPLAINED):
                is_plain = not has_gaps[relation.sources].any() or has_gaps[relation.target]
                if write is _sum_of_filled and is_plain:
                    continue
                for text in dict.fromkeys(_forms(relation, part, write, names)):
                    if relation.target not in rules.computing:
                        yield f"{names[relation.target]} == {text}"


def _forms(relation: Relation, amounts: Cells, write: Writer, names: list[str]) -> Iterator[str]:
    sources = [names[place] for place in relation.sources]
    for digits in _DIGITS:
        # A weight such as 1/60 has a round inverse.
        for weights in rounded(relation.weights, digits), 1 / rounded(1 / relation.weights, digits):
            rest = relation._replace(weights=weights).residuals(amounts)
            # Wrong weights leave much more, and their texts would use up the candidates.
            if (
                rest.std()
                <= 1.5 * relation.residuals(amounts).std() + 1e-9 * np.abs(rest).max() + 1e-12
            ):
                constant = float(rest.mean())
                yield write(sources, weights, 0.0, digits)
                yield from (write(sources, weights, constant, each) for each in _DIGITS)
                return


def _term(name: str, weight: float) -> str:
    size = abs(weight)
    plain, inverse = f"{size:.9g}", f"{1 / size:.9g}"
    text = f"{name} / {inverse}" if len(inverse) + 4 < len(plain) else f"{plain} * {name}"
    return f"{'-' if weight < 0 else '+'} {name if size == 1 else text}"


def _sum(names: Sequence[str], weights: Cells, constant: float, digits: int) -> str:
    terms = sorted(map(_term, names, weights), key=lambda term: term[0])
    terms += [f"{'-' if constant < 0 else '+'} {float(f'{abs(constant):.{digits}g}'):.12g}"] * bool(
        constant
    )
    return " ".join(terms).removeprefix("+ ")


def _sum_of_filled(names: Sequence[str], weights: Cells, constant: float, digits: int) -> str:
    terms = [_term(*pair).removeprefix("+ ") for pair in zip(names, weights, strict=True)]
    terms += [f"{float(f'{constant:.{digits}g}'):.12g}"] * bool(constant)
    return f"sum({', '.join(terms)})"


def _product(names: Sequence[str], weights: Cells, constant: float, digits: int) -> str:
    factors = [
        f"{'/' if weight < 0 else '*'} {name}" + f" ** {abs(weight):.9g}" * bool(abs(weight) != 1)
        for name, weight in zip(names, weights, strict=True)
    ]
    text = " ".join([f"{float(f'{np.exp(constant):.{digits}g}'):.12g}", *sorted(factors)])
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
        elif is_alike and isinstance(first, Category) and isinstance(second, Category):
            if low < high and len(set(first.values) & set(second.values)) > 2:
                head = cells[:_ROWS_SCREENED]
                if first.values != second.values or (head[:, low] != head[:, high]).all():
                    yield f"{names[low]} != {names[high]}"
    # An empty cell between two columns would leave their order open.
    through = is_below & ~np.isnan(cells).any(0)
    implied = through.astype(np.float32) @ is_below.astype(np.float32) > 0
    for low, high in np.argwhere(is_below & ~implied):
        if np.nanmax(cells[:, low]) >= np.nanmin(cells[:, high]):
            sign = "<=" if (cells[:, low] == cells[:, high]).any() else "<"
            yield f"{names[low]} {sign} {names[high]}"
