"""The arithmetic and the comparisons that rules are written in.

Python parses the text, and nothing runs it: it becomes a tree of the operations listed here. A
truth value is 1 or 0, or NaN where an empty cell leaves it open.
"""

import ast
import functools
import keyword
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..columns import Category, Cells, Column, Ordered
from ..columns.times.calendar import to_clock
from ..schema import Schema

# Arithmetic in float64 is off by less than this share of a result, and in float32 by the second.
_ROUNDING, _ROUNDING_WITHOUT_STEP = 1e-12, 1e-6
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`(?:[^`]|``)*`"""
_KEYWORDS = "empty", "fixes", "then"
CALENDAR = "year", "quarter", "month", "day", "weekday", "hour"


class Expression(NamedTuple):
    """`operation` is "column", "constant" or a key of _OPERATIONS. `value` is what it needs."""

    operation: str
    parts: tuple["Expression", ...] = ()
    value: Any = None

    def __call__(self, cells: Cells) -> Cells:
        if self.operation == "column":
            return cells[:, self.value]
        if self.operation == "constant":
            return np.full(len(cells), self.value)
        settings = () if self.value is None else (self.value,)
        with np.errstate(all="ignore"):
            return _OPERATIONS[self.operation](*(part(cells) for part in self.parts), *settings)

    @property
    def places(self) -> frozenset[int]:
        """Of the columns that it reads."""
        own = [self.value] if self.operation == "column" else []
        return frozenset(own).union(*(part.places for part in self.parts))


def sortable(cells: Cells) -> Cells:
    """Empty cells become infinite, so that they sort and compare."""
    return np.where(np.isnan(cells), np.inf, cells)


def _compared(test: Callable[..., Any]) -> Callable[..., Cells]:
    """Sides that are closer than rounding explains count as equal."""

    def compare(left: Cells, right: Cells, slack: tuple[float, float]) -> Cells:
        gap, (absolute, relative) = left - right, slack
        is_near = np.abs(gap) <= absolute + relative * np.abs(left)
        return np.where(np.isnan(gap), np.nan, test(np.where(is_near, 0, gap), 0))

    return compare


def _calendar(seconds: Cells, zone: str | None = None, *, part: str) -> Cells:
    clock, is_filled = seconds.copy(), np.isfinite(seconds)
    clock[is_filled] = to_clock(seconds[is_filled], zone)
    dates = pd.DatetimeIndex(np.floor(clock).astype("M8[s]"))
    return getattr(dates, "day_of_week" if part == "weekday" else part).to_numpy(float)


def _all(*truths: Cells) -> Cells:
    return np.where(np.any(np.equal(truths, 0), 0), 0, np.min(truths, 0))


_ARITHMETIC: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mult": np.multiply}
_ARITHMETIC |= {"Div": np.divide, "Pow": np.power, "USub": np.negative, "UAdd": np.positive}
_TESTS = {"Eq": np.equal, "NotEq": np.not_equal, "Lt": np.less, "LtE": np.less_equal}
_TESTS |= {"Gt": np.greater, "GtE": np.greater_equal}
_FUNCTIONS: dict[str, Callable[..., Cells]] = {
    "sum": lambda *terms: np.nansum(terms, 0),
    "min": lambda *terms: np.min(terms, 0),
    "max": lambda *terms: np.max(terms, 0),
    "abs": np.abs,
    "floor": lambda cells: np.floor(cells.round(9)),
    "ceil": lambda cells: np.ceil(cells.round(9)),
    "log": np.log,
    **{part: functools.partial(_calendar, part=part) for part in CALENDAR},
}
_OPERATIONS: dict[str, Callable[..., Cells]] = {
    **_ARITHMETIC,
    **_FUNCTIONS,
    **{name: _compared(test) for name, test in _TESTS.items()},
    "Not": lambda truth: 1 - truth,
    "And": _all,
    "Or": lambda *truths: 1 - _all(*(1 - truth for truth in truths)),
    "In": lambda cells, listed: np.isin(sortable(cells), listed).astype(float),
    "recoded": lambda cells, codes: np.take(
        [*codes, np.nan], np.nan_to_num(cells, nan=-1).astype(int)
    ),
}
TRUTHS = {*_TESTS, "Not", "And", "Or", "In"}


def is_amount(column: Column) -> bool:
    """A flag counts as 0 or 1."""
    return column.is_ordered or (isinstance(column, Category) and _is_flag(column))


def _is_flag(column: Category) -> bool:
    return [str(value).lower() for value in column.values] == ["false", "true"]


def name_of(column: Column) -> str:
    """As a rule writes it."""
    name = str(column.name)
    is_plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    return name if is_plain and name not in _KEYWORDS else f"`{name.replace('`', '``')}`"


def literal(column: Column, cell: float) -> str:
    """As a rule writes it."""
    if np.isnan(cell):
        return "empty"
    if isinstance(column, Category) and isinstance(column.values[int(cell)], bool):
        return column.show(cell)
    return (
        repr(float(cell)).removesuffix(".0")
        if column.kind in ("number", "count")
        else repr(column.show(cell))
    )


def split(text: str, word: str) -> list[str]:
    """At the first `word` that is not in quotes."""
    for found in re.finditer(rf"{_QUOTED}|(\b{word}\b)", text):
        if found[1]:
            return [text[: found.start()], text[found.end() :]]
    return [text]


def parse(text: str, schema: Schema) -> list[Expression]:
    """The expressions that commas separate."""
    quoted: dict[str, str] = {}

    def hidden(found: re.Match[str]) -> str:
        if found[0][0] != "`":
            return found[0]
        quoted[name := f"_quoted_{len(quoted)}"] = found[0][1:-1].replace("``", "`")
        return name

    try:
        tree = ast.parse(re.sub(_QUOTED, hidden, text.strip()), mode="eval").body
        nodes = tree.elts if isinstance(tree, ast.Tuple) else [tree]
        return [_Translator(schema, quoted).of(node) for node in nodes]
    except (SyntaxError, RecursionError, OverflowError):
        raise ValueError(
            "write it like `a <= b`, `total == a + b`, `city fixes land` or `if plan == 'free' "
            "then fee is empty`, with backticks around a name that has blanks or signs"
        ) from None


class _Translator(NamedTuple):
    schema: Schema
    quoted: dict[str, str]

    def of(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return Expression("column", value=self.schema.place_of(self.quoted.get(name, name)))
            case ast.Constant(int() | float() as number):
                return Expression("constant", value=float(number))
            case ast.UnaryOp(ast.Not(), operand):
                return Expression("Not", (self._truth(operand),))
            case ast.BoolOp(op, values):
                return Expression(type(op).__name__, tuple(map(self._truth, values)))
            case ast.UnaryOp(op, operand) if type(op).__name__ in _ARITHMETIC:
                return Expression(type(op).__name__, (self._amount(operand),))
            case ast.BinOp(left, op, right) if type(op).__name__ in _ARITHMETIC:
                return Expression(type(op).__name__, (self._amount(left), self._amount(right)))
            case ast.Call(ast.Name(name), [_, *more] as args, []) if name in _FUNCTIONS:
                if not more or name in ("sum", "min", "max"):
                    parts = tuple(map(self._amount, args))
                    column = self._column(parts[0]) if name in CALENDAR else None
                    return Expression(name, parts, getattr(column, "zone", None))
            case ast.Compare(left, ops, rights):
                tests = tuple(map(self._compare, [left, *rights], ops, rights))
                return Expression("And", tests) if len(tests) > 1 else tests[0]
        raise SyntaxError

    def _truth(self, node: ast.expr) -> Expression:
        if (found := self.of(node)).operation not in TRUTHS:
            raise SyntaxError
        return found

    def _amount(self, node: ast.expr) -> Expression:
        if (column := self._column(found := self.of(node))) and not is_amount(column):
            raise ValueError(f"{column.name!r} is not an amount, but a {column.summary()}")
        return found

    def _column(self, expression: Expression) -> Column | None:
        return self.schema.columns[expression.value] if expression.operation == "column" else None

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Expression:
        is_equality = isinstance(op, ast.Eq | ast.NotEq)
        if is_equality and _is_name(right) and not _is_name(left):
            left, right = right, left
        column = self._column(subject := self.of(left))
        if column and is_amount(column) and isinstance(right, ast.BinOp | ast.Call):
            return self._weighed(subject, op, right)
        if isinstance(op, ast.In | ast.NotIn):
            listed = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
            test = self._among(subject, listed)
        elif isinstance(op, ast.Is | ast.IsNot) or (
            is_equality
            and (_is_empty(right) or (isinstance(column, Category) and not _is_name(right)))
        ):
            test = self._among(subject, [right])
        elif isinstance(column, Category) and is_equality:
            return Expression(type(op).__name__, (subject, self._recoded(right, column)), (0, 0))
        else:
            return self._weighed(self._amount(left), op, right)
        return Expression("Not", (test,)) if "Not" in type(op).__name__ else test

    def _weighed(self, subject: Expression, op: ast.cmpop, right: ast.expr) -> Expression:
        column, slack = self._column(subject), (0.0, 0.0)
        if isinstance(right, ast.Constant) and isinstance(right.value, str):
            other = Expression("constant", value=self._cell(column, right))
        elif (other := self._amount(right)).parts or subject.parts:
            slack = 0.0, _ROUNDING
        if isinstance(column, Ordered) and isinstance(op, ast.Eq) and other.places:
            # The column holds the result, rounded to its own step or precision.
            is_exact = column.step and column.grid.precision == "float64"
            slack = column.step / 2, _ROUNDING if is_exact else _ROUNDING_WITHOUT_STEP
        return Expression(type(op).__name__, (subject, other), slack)

    def _among(self, subject: Expression, nodes: list[ast.expr]) -> Expression:
        cells = [self._cell(self._column(subject), node) for node in nodes]
        return Expression("In", (subject,), tuple(sortable(np.array(cells)).tolist()))

    def _cell(self, column: Column | None, node: ast.expr) -> float:
        if _is_empty(node):
            return np.nan
        try:
            value = ast.literal_eval(node)
            return column.parse(value) if column else float(value)
        except (ValueError, TypeError):
            if column and isinstance(node, ast.Constant):
                raise
            raise SyntaxError from None

    def _recoded(self, node: ast.expr, like: Category) -> Expression:
        if not isinstance(column := self._column(found := self.of(node)), Category):
            raise ValueError(f"{like.name!r} is a category, so it can only equal another one")
        places = {value: place for place, value in enumerate(like.values)}
        return Expression("recoded", (found,), tuple(places.get(v, -2) for v in column.values))


def _is_name(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and not _is_empty(node)


def _is_empty(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "empty"
