"""`genfast score`."""

import sys

from genfast.io import formats

from . import options, run_folder


def score(
    run: options.Run,
    data: options.Data,
    key: options.Key = None,
    drop: options.Drop = None,
    device: options.Device = None,
) -> None:
    """Print distance² - R² for each row as CSV. Positive is outside the ball."""
    import pandas as pd

    from genfast.io import tables

    model = run_folder.open_model(run, device)
    recipe, skip = model._require_fitted().recipe, run_folder.is_part_of_a_run
    black, white = recipe.pixel_range() if data.is_dir() else (0, 255)
    shape, text = recipe.standardizer.shape, recipe.text_columns
    rows, places = formats.read(data, key, drop or (), shape=shape, text=text, skip=skip)
    if data.is_dir() and not recipe.as_bytes:
        rows = black + (white - black) * rows / 255
    scores = model.score(rows)
    columns = {"score": scores, "outside": (scores > 0).astype(int), **places}
    sys.stdout.write(tables.as_text(pd.DataFrame(columns)))
