import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from genfast.data import frames


def test_only_frames_are_tables():
    assert frames.is_table(pd.DataFrame())
    assert frames.is_table(pa.table({"a": [1]}))
    assert not any(map(frames.is_table, [np.eye(2), pd.Series([1]), {"a": [1]}, None]))
    with pytest.raises(TypeError, match="pandas or polars DataFrame or an Arrow Table"):
        frames.as_pandas({"a": [1]})


def test_large_integers_stay_exact_beside_an_empty_cell():
    polars = pytest.importorskip("polars")
    for table in pa.table, polars.DataFrame:
        assert frames.as_pandas(table({"a": [2**60 + 1, None]})).a[0] == 2**60 + 1


def test_no_table_library_is_imported():
    script = (
        f"import runpy, sys; assert not runpy.run_path({frames.__file__!r})['is_table']([]);"
        "assert not {'pandas', 'pyarrow', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
