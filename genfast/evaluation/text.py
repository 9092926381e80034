"""A report as plain text."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from . import lines
from .scores import Details, Scores

_WIDTH, _MOST_LINES, _MOST_RULES = 88, 5, 20


def as_text(samples: Scores, held_out: Scores, notes: Sequence[str], details: Details) -> str:
    text = io.StringIO()
    console = Console(
        file=text, width=_WIDTH, color_system=None, force_jupyter=False, markup=False, emoji=False
    )
    console.print(details.summary, end="\n\n")
    for alert in details.alerts:
        console.print(alert, end="\n\n")
    if overview := lines.overview(samples, held_out, details):
        console.print(_table("Measure", overview), "")
    sections = lines.sections(samples, held_out, details, _MOST_LINES, _MOST_RULES)
    for title, entries, left_out in sections:
        more = [lines.Line(f"and {left_out:,} more", "", "")] if left_out else []
        console.print(_table(title, entries + more), "")
    console.print(*lines.remarks(notes, details), lines.NO_GUARANTEE, sep="\n")
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _table(title: str, entries: Sequence[lines.Line]) -> Table:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("samples", "held-out"))
    name, meaning = Column(title, overflow="fold"), Column(overflow="fold")
    table = Table(name, *numbers, meaning, box=None, pad_edge=False)
    for entry in entries:
        table.add_row(f"  {entry.name}", *entry[1:])
    return table
