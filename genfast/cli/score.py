"""`genfast score`."""

import sys

from . import interrupts, options, run_folder
from .model_data import Source


@interrupts.handled()
def score(
    run: options.Run,
    data: options.Data,
    key: options.Key = None,
    drop: options.Drop = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    separator: options.Separator = None,
    device: options.Device = None,
) -> None:
    """Print distance² - R² for each row as CSV. Positive is outside the ball."""
    import pandas as pd

    from genfast.tables.files import frames as tables

    model = run_folder.open_model(run, device)
    rows, places = Source(str(data), key, drop or [], encoding, header, separator).read_for(model)
    scores = model.score(rows)
    columns = {"score": scores, "outside": (scores > 0).astype(int), **places}
    # As objects, since a file's name may hold bytes that are not text.
    columns |= {"file": pd.Series(places["file"], dtype=object)} if "file" in places else {}
    sys.stdout.writelines(tables.lines(pd.DataFrame(columns)))
