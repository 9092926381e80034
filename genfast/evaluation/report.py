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

    def to_html(self, path: str | os.PathLike[str], *, show_real: bool = False) -> None:
        """Writes the report and its plots as one page, which has no scripts and loads nothing.

        Args:
            path: the file to write.
            show_real: whether the page may show training images, identifiers, and the rare and
                extreme values of real rows.
        """
        from genfast.io.atomic import replacing

        from .page import as_html

        page = as_html(self, self.held_out, self.notes, self._details, show_real)
        with replacing(Path(path)) as file:
            file.write(page.encode())
