import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from genfast.data import frames
from tests.support.programs import ROOT, run_python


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


def test_no_code_for_tables_is_imported_without_one(tmp_path):
    script = """
        import sys
        import numpy as np
        from genfast.cli import app

        for name, seed in ("data", 0), ("new", 1):
            np.save(name, np.random.default_rng(seed).normal(size=(200, 2)))
        quick = "--num-frequencies=64 --ball-steps=2 --generator-steps=2 --device=cpu"
        app(f"train data.npy -o run {quick}".split(), standalone_mode=False)
        app("sample run -o samples.npy".split(), standalone_mode=False)
        assert not {"pandas", "pyarrow", "polars"} & set(sys.modules)
        app("evaluate run new.npy".split(), standalone_mode=False)
        assert "genfast.tables" not in sys.modules
    """
    run_python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
