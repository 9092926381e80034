"""Reads a command's data: to train on, or for a model that is already trained."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from genfast import data as recipes
from genfast.gen.model import GEN
from genfast.gen.private.public import TABLES_REFUSED
from genfast.io import images

from . import formats, run_folder


@dataclass(frozen=True)
class Source:
    """Where data is, and the options that it is read with."""

    path: str
    key: str | None
    drop: list[str]
    encoding: str | None
    header: int | None
    separator: str | None
    # These are only for training. `kinds` are as --kind takes them.
    image_size: int | None = None
    labels: bool = False
    kinds: Sequence[str] = ()
    channels: int | None = None

    def read(self) -> tuple[Any, Any]:
        """The rows to train on, and their labels or None."""
        path = Path(self.path)
        if self.labels and formats.is_table(path):
            raise ValueError(
                "a table needs no --labels: train without it, and then choose any column's value "
                "with `genfast sample --given COLUMN=VALUE`"
            )
        rows, places = self._read()
        if recipes.is_table(rows):
            from genfast.tables.files import csv_values

            rows = csv_values.for_training(rows, self.kinds_in(rows))
        return rows, formats.read_labels(path, self.key, len(rows), places) if self.labels else None

    def read_privately(self) -> tuple[Any, Any]:
        """As `read`, but no file changes how another is read, and none is named in a warning."""
        path = Path(self.path)
        if formats.is_table(path):
            raise ValueError(TABLES_REFUSED)
        with warnings.catch_warnings(action="ignore"):
            if not path.is_dir():
                return self.read()
            skip = run_folder.is_part_of_a_run
            names, pixels = images.read_separately(path, self.image_size, self.channels, skip)
        return pixels, _own_folders(names) if self.labels else None

    def labels_for(self, model: GEN, places: dict[str, Any], rows: int) -> Any:
        """Those that lie with the rows that `read_for` gave, or None."""
        if model.epsilon is not None and "file" in places:
            return labels if any(labels := _own_folders(places["file"])) else None
        try:
            return formats.read_labels(Path(self.path), self.key, rows, places)
        except ValueError:
            return None

    def kinds_in(self, table: Any) -> dict[Any, str]:
        from genfast.tables.options import by_column

        return by_column(self.kinds, "--kind", table.columns)

    def read_for(self, model: GEN) -> tuple[Any, dict[str, Any]]:
        """Rows in the model's own units, and where in the file or folder each is."""
        recipe, is_folder = model._require_fitted().recipe, Path(self.path).is_dir()
        rows, places = self._read(
            shape=recipe.standardizer.shape,
            levels=recipe.file_levels() if is_folder else None,
            known=[*recipe.text_columns, *(recipe.column_names or ())],
        )
        if is_folder:
            black, white = recipe.pixel_range()
            rows = rows.round() if recipe.as_bytes else black + (white - black) * rows / 255
        elif recipes.is_table(rows):
            from genfast.tables.files import csv_values

            trained = recipe.schema.columns if recipe.schema else ()
            rows = csv_values.for_model(rows, recipe.text_columns, trained)
        return rows, places

    def _read(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        options |= {"encoding": self.encoding, "header": self.header, "separator": self.separator}
        path, skip = Path(self.path), run_folder.is_part_of_a_run
        return formats.read(path, self.key, self.drop, self.image_size, skip=skip, **options)

    def describe(self, run: Path) -> dict[str, Any]:
        """The path is relative, so that a run and its data can move together."""
        return asdict(replace(self, path=os.path.relpath(Path(self.path).resolve(), run.resolve())))

    @classmethod
    def of_run(cls, run: Path) -> Self:
        source = cls(**json.loads((run / run_folder.SETTINGS).read_bytes())["source"])
        return replace(source, path=str(run / source.path))


def _own_folders(names: Sequence[str]) -> list[str | None]:
    return [PurePosixPath(name).parent.name or None for name in names]


def training_data(run: Path, model: GEN) -> tuple[Any, Any]:
    """The rows and labels, if they are still where the run found them, and unchanged."""
    if (checksum := model._require_fitted().source_checksum) is None:
        return None, None
    try:
        with warnings.catch_warnings(action="ignore"):  # training has shown them
            rows, y = Source.of_run(run if run.is_dir() else run.parent).read()
    except (OSError, ValueError, KeyError, TypeError):
        return None, None
    return (rows, y) if recipes.checksum(rows, y) == checksum else (None, None)
