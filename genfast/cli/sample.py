"""`genfast sample`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from genfast.io import arrays, formats, images

from . import options, run_folder

_OUTPUT = Option(
    "--output",
    "-o",
    help="Where to write. Name a .npy or .npz file for an array, a .csv or .tsv file for a table, "
    "a .png file for a grid of images, or a folder for single images.",
)
_HOW_MANY = "How many to draw. Set it if you need more or fewer than 1,000 rows or 100 pictures."
_COUNT = Option("--count", "-n", min=0, help=_HOW_MANY)
_INSIDE = Option("--inside", help="Redraw samples outside the ball. Give it to remove strays.")
_SEED = Option(help="The seed of the noise. Set it to draw the same samples again.")


def sample(
    run: options.Run,
    output: Annotated[Path, _OUTPUT],
    count: Annotated[int | None, _COUNT] = None,
    inside: Annotated[bool, _INSIDE] = False,
    seed: Annotated[int | None, _SEED] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw new rows from a trained model."""
    form, first = formats.form_of_output(output), output
    if form == "folder":
        first = next(output.glob("sample-*.png"), output / "sample-0.png")
    run_folder.require_free(first, overwrite)
    model = run_folder.open_model(run, device)
    recipe = model._require_fitted().recipe
    count = count if count is not None else 100 if form in ("grid", "folder") else 1000
    # A file that cannot hold the samples is refused before any is drawn.
    recipe.export(model.sample(0), form)
    if form == "grid":
        images.require_grid_fits(count, recipe.standardizer.shape)
    samples = recipe.export(model.sample(count, seed=seed, inside=inside), form)
    if form == "table":
        from genfast.io import tables

        tables.write(output, samples, recipe.decimals)
    elif form == "grid":
        images.write(output, images.grid(samples))
    else:
        (arrays.write if form == "array" else images.write_folder)(output, samples)
    print(f"Wrote {count} rows to {output}")
