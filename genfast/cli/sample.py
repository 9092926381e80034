"""`genfast sample`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from genfast.gen.model import GEN
from genfast.io import images
from genfast.io.locks import claimed

from . import formats, interrupts, options, run_folder

_OUTPUT = Option(
    "--output",
    "-o",
    help="Where to write. Name a .npy or .npz file for an array, a .csv, .tsv or .parquet file for "
    "a table, a .png file for a grid of images, or a folder for single images. Labels "
    "go into the .npz file, into subfolders, or into NAME-labels.npy.",
)
_HOW_MANY = "How many to draw. Set it if you need more or fewer than 1,000 rows or 100 pictures."
_COUNT = Option("--count", "-n", min=0, help=_HOW_MANY)
_GIVEN = Option(
    help="A value for all samples: COLUMN=VALUE for a table, or a label if the run had --labels. "
    "Repeat it for several columns."
)
_INSIDE = Option("--inside", help="Redraw samples outside the ball. Give it to remove strays.")
_SEED = Option(help="The seed of the noise. Set it to draw the same samples again.")


@interrupts.handled()
def sample(
    run: options.Run,
    output: Annotated[Path, _OUTPUT],
    count: Annotated[int | None, _COUNT] = None,
    given: Annotated[list[str] | None, _GIVEN] = None,
    inside: Annotated[bool, _INSIDE] = False,
    seed: Annotated[int | None, _SEED] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw new rows from a trained model."""
    form = formats.form_of_output(output)
    count = count if count is not None else 100 if form in ("grid", "folder") else 1000
    file = output / "sample-0.png" if form == "folder" else output
    with claimed(file, output, take_turns=overwrite):
        run_folder.require_free(file, overwrite)
        model = run_folder.open_model(run, device)
        recipe, wanted = model._require_fitted().recipe, _given(model, given) if given else None
        has_labels = bool(model.labels) and not isinstance(wanted, dict)
        folders: dict[Any, Path] = {None: output}
        if has_labels and form == "folder":
            drawn = model.sample(1, given=wanted, return_labels=True)[1].tolist()
            folders |= images.subfolders(output, drawn if given else model.labels or ())
        earlier = [each for folder in folders.values() for each in images.samples_in(folder)]
        beside = formats.labels_file(output, form) if has_labels else None
        for path in filter(None, [beside, *earlier[:1]]):
            run_folder.require_free(path, overwrite)
        # What the kind of file cannot hold is refused before it is drawn.
        recipe.export(model.sample(1, seed=0), form)
        if form == "grid":
            images.require_grid_fits(count, recipe.standardizer.shape)
        found = model.sample(
            count, given=wanted, seed=seed, inside=inside, return_labels=has_labels
        )
        samples, labels = found if has_labels else (found, None)
        formats.write(output, recipe.export(samples, form), labels, form, recipe.decimals, folders)
    print(f"Wrote {count} rows to {output}" + (f", and their labels to {beside}" if beside else ""))


def _given(model: GEN, given: list[str]) -> Any:
    if model.kinds and (model.labels is None or ("=" in given[0] and given[0] not in model.labels)):
        from genfast.tables.options import by_column

        return by_column(given, "--given", model.kinds)
    if model.labels is None and "=" in given[0]:
        return dict([given[0].split("=", 1)])  # which `sample` refuses, with the reason
    if len(given) > 1:
        raise ValueError(
            f"--given takes one label, not {' and '.join(map(repr, given))}; run the command once "
            "for each"
        )
    return given[0]
