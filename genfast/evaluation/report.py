"""What `genfast.evaluate` returns."""

import os
from dataclasses import dataclass
from pathlib import Path

from .scores import Details, Scores


@dataclass(repr=False, eq=False, kw_only=True)
class Report(Scores):
    """The samples' scores. `held_out` has those of real rows, and `notes` any remarks."""

    held_out: Scores
    notes: list[str]
    _details: Details

    def __repr__(self) -> str:
        from .text import as_text

        return as_text(self, self.held_out, self.notes, self._details)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the report and its plots as one page, which has no scripts and loads nothing."""
        from genfast.io.atomic import replacing

        from .page import as_html

        page = as_html(self, self.held_out, self.notes, self._details)
        with replacing(Path(path)) as file:
            file.write(page.encode())
