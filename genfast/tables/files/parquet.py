"""Reads and writes Parquet files, whose columns keep their types."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from genfast._utils.memory import require_memory
from genfast.io.atomic import replacing

_ROWS_MEASURED = 256


def read(path: Path) -> pd.DataFrame:
    """Arrow-backed columns, indexed by the row's number from 1."""
    with path.open("rb") as opened:
        try:
            file = pq.ParquetFile(opened)
            rows = file.metadata.num_rows
            # The recorded sizes are those of the encoded values, which can be far smaller.
            if first := next(file.iter_batches(_ROWS_MEASURED), None):
                require_memory(_bytes_per_row(first) * rows, f"reading {path}")
            table = file.read()
        except MemoryError:
            raise
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"it is damaged, cut short or no Parquet file ({error})") from None
    if not rows:
        raise ValueError("it has no rows")
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError("two columns have the same name; rename one")
    # pandas stores an index that has no name as a column named so.
    names = [name for name in table.column_names if not re.fullmatch(r"__index_level_\d+__", name)]
    columns = {name: pd.arrays.ArrowExtensionArray(table[name]) for name in names}
    return pd.DataFrame(columns, pd.RangeIndex(1, rows + 1), copy=False)


def _bytes_per_row(batch: pa.RecordBatch) -> int:
    # A dictionary is shared by all the rows.
    arrays = (each.indices if pa.types.is_dictionary(each.type) else each for each in batch.columns)
    return int(sum(array.nbytes for array in arrays) // batch.num_rows)


def write(path: Path, frame: pd.DataFrame) -> None:
    arrays = [_as_array(column) for _, column in frame.items()]
    with replacing(path) as file:
        pq.write_table(pa.table(arrays, names=[str(name) for name in frame.columns]), file)


def _as_array(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column)
    except (pa.ArrowException, TypeError, OverflowError):
        # Parquet has no type for it, as for numbers mixed with text.
        return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string())
