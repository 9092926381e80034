"""Reads data for a model that is already trained: new data, or what it was trained on."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from genfast import data as recipes
from genfast.gen.model import GEN

from . import formats, run_folder


@dataclass(frozen=True)
class Source:
    """Where training data is, and the options that it is read with."""

    path: str
    key: str | None
    drop: list[str]
    image_size: int | None
    labels: bool
    encoding: str | None
    header: int | None
    separator: str | None
    # As --kind takes them.
    kinds: Sequence[str] = ()

    def read(self) -> tuple[Any, Any]:
        """The rows, and their labels or None."""
        path = Path(self.path)
        if self.labels and formats.is_table(path):
            raise ValueError(
                "a table needs no --labels: train without it, and then choose any column's value "
                "with `genfast sample --given COLUMN=VALUE`"
            )
        rows, places = formats.read(
            path,
            self.key,
            self.drop,
            self.image_size,
            skip=run_folder.is_part_of_a_run,
            encoding=self.encoding,
            header=self.header,
            separator=self.separator,
        )
        if formats.is_table(path):
            from genfast.tables.files import csv_values
            from genfast.tables.options import by_column

            rows = csv_values.for_training(rows, by_column(self.kinds, "--kind", rows.columns))
        return rows, formats.read_labels(path, self.key, len(rows), places) if self.labels else None

    def describe(self, run: Path) -> dict[str, Any]:
        """The path is relative, so that a run and its data can move together."""
        return asdict(replace(self, path=os.path.relpath(Path(self.path).resolve(), run.resolve())))

    @classmethod
    def of_run(cls, run: Path) -> Self:
        source = cls(**json.loads((run / run_folder.SETTINGS).read_bytes())["source"])
        return replace(source, path=str(run / source.path))


def training_rows(run: Path, model: GEN) -> Any:
    """None, unless they are still where the run found them, and unchanged."""
    try:
        with warnings.catch_warnings(action="ignore"):  # training has shown them
            rows, y = Source.of_run(run if run.is_dir() else run.parent).read()
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return rows if recipes.checksum(rows, y) == model._require_fitted().source_checksum else None


def read_for(
    model: GEN,
    path: Path,
    key: str | None,
    drop: list[str] | None,
    encoding: str | None,
    header: int | None,
    separator: str | None,
) -> tuple[Any, dict[str, Any]]:
    """Rows in the model's own units, and where in `path` each is."""
    recipe = model._require_fitted().recipe
    rows, places = formats.read(
        path,
        key,
        drop or (),
        shape=recipe.standardizer.shape,
        levels=recipe.file_levels() if path.is_dir() else None,
        known=[*recipe.text_columns, *(recipe.column_names or ())],
        skip=run_folder.is_part_of_a_run,
        encoding=encoding,
        header=header,
        separator=separator,
    )
    if path.is_dir():
        black, white = recipe.pixel_range()
        rows = rows.round() if recipe.as_bytes else black + (white - black) * rows / 255
    elif formats.is_table(path):
        from genfast.tables.files import csv_values

        trained = recipe.schema.columns if recipe.schema else ()
        rows = csv_values.for_model(rows, recipe.text_columns, trained)
    return rows, places
