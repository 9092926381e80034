"""`genfast score`."""

import sys

from genfast.io import formats

from . import interrupts, options, run_folder


@interrupts.handled()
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
    levels = recipe.file_levels() if data.is_dir() else None
    shape, text = recipe.standardizer.shape, recipe.text_columns
    rows, places = formats.read(
        data, key, drop or (), shape=shape, levels=levels, text=text, skip=skip
    )
    if data.is_dir():
        black, white = recipe.pixel_range()
        rows = rows.round() if recipe.as_bytes else black + (white - black) * rows / 255
    scores = model.score(rows)
    columns = {"score": scores, "outside": (scores > 0).astype(int), **places}
    # A file's name may hold bytes that are not text.
    encoding = sys.stdout.encoding or "utf-8"
    if "file" in places:
        names = (name.encode(encoding, "backslashreplace") for name in places["file"])
        columns["file"] = [name.decode(encoding) for name in names]
    sys.stdout.writelines(tables.lines(pd.DataFrame(columns)))
