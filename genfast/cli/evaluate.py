"""`genfast evaluate`."""

import contextlib
import math
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from genfast.data.frames import is_table
from genfast.evaluation.lines import printable
from genfast.gen.model import GEN
from genfast.io.locks import claimed

from . import interrupts, model_data, options, run_folder

_HELD_OUT = Argument(help="Real rows or images that the model was not trained on.")
_TRAIN = Option(help="The data that the model was trained on. Give it if it has moved or changed.")
_TARGET = Option(
    help="A column to predict. Give it to measure how well samples serve for training."
)
_OUTPUT = Option(
    "--output",
    "-o",
    help="The HTML page to write. Set it to keep an earlier report. [default: RUN/report.html]",
)
_HOW_MANY = "How many samples to draw. Set it if you want fewer than there are real rows."
_COUNT = Option("--count", "-n", min=1, help=_HOW_MANY)
_SEED = Option(
    help="The seed of the samples and the measures. Change it to see how much they vary."
)
_TRAIN_KEY = Option(help="The array to read from --train. Give it if that .npz file has several.")
_SHOW_REAL = Option(
    "--show-real",
    help="Put real images and rare real values in the page. Give it if all who will read the page "
    "may see the data.",
)
_LEAST_SAMPLES = 1000
_NO_PAGE = "These numbers are not private. To keep them as a page, name one with --output."
_OUR_MARK = b'<meta name="generator" content="genfast">'


@interrupts.handled()
def evaluate(
    run: options.Run,
    held_out_data: Annotated[Path, _HELD_OUT],
    train: Annotated[Path | None, _TRAIN] = None,
    target: Annotated[str | None, _TARGET] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    count: Annotated[int | None, _COUNT] = None,
    seed: Annotated[int, _SEED] = 0,
    show_real: Annotated[bool, _SHOW_REAL] = False,
    key: options.Key = None,
    train_key: Annotated[str | None, _TRAIN_KEY] = None,
    drop: options.Drop = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    separator: options.Separator = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare a model's samples with real rows, and write a report."""
    from genfast.evaluation.classifier import most_learned
    from genfast.evaluation.measure import measure, most_rows

    if train_key is not None and train is None:
        raise ValueError("--train-key needs --train")
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{output} must end in .html")
    model = run_folder.open_model(run, device)
    page = output or (run if run.is_dir() else run.parent) / run_folder.REPORT
    may_replace = overwrite or (not output and (run.is_dir() or _is_report(page)))
    # The report is made from real rows, so it stays out of a private run's folder.
    has_page = bool(output) or model.epsilon is None
    with claimed(page, take_turns=may_replace) if has_page else contextlib.nullcontext():
        if has_page:
            run_folder.require_free(page, may_replace)
        source = model_data.Source(str(held_out_data), key, drop or [], encoding, header, separator)
        real, real_labels = _read(source, model)
        if train is None:
            known, known_labels = model_data.training_data(run, model)
            known = _as_sampled(model, known)
        else:
            known, known_labels = _read(replace(source, path=str(train), key=train_key), model)
        width, labels = math.prod(real.shape[1:]), None
        wanted = max(_LEAST_SAMPLES, len(real), 0 if known is None else len(known))
        if real_labels is None:
            samples = model.sample(
                count or min(wanted, most_rows(width, is_table(real))), seed=seed
            )
        else:
            count = count or min(wanted, most_learned(width))
            samples, drawn = model.sample(count, seed=seed, return_labels=True)
            labels = [drawn, real_labels, known_labels]
        recipe = model._require_fitted().recipe
        report = measure(
            samples,
            real,
            known,
            target=None if target is None else _column_named(target, model, real),
            labels=labels,
            rules=recipe.rules,
            seed=seed,
            schema=recipe.schema,
        )
        if model.labels and labels is None and not is_table(real):
            report.notes.append("Accuracy needs held-out labels: subfolders, or y in a .npz file.")
        print(f"{report}\n", flush=True)
        if has_page:
            report.to_html(page, show_real=show_real)
    print(f"Wrote {printable(page, 4096)}" if has_page else _NO_PAGE)


def _read(source: model_data.Source, model: GEN) -> tuple[Any, Any]:
    """The rows, and their labels if both they and the model have some."""
    rows, places = source.read_for(model)
    has_labels = model.labels and not is_table(rows)
    return _as_sampled(model, rows), source.labels_for(
        model, places, len(rows)
    ) if has_labels else None


def _is_report(page: Path) -> bool:
    """Beside a model file, a page of that name may be somebody's own."""
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return _OUR_MARK in file.read(1024)


def _as_sampled(model: GEN, rows: Any) -> Any:
    """A table with just the samples' columns, or its numbers if the samples are arrays."""
    if not is_table(rows):
        return rows
    if not is_table(sample := model.sample(1, seed=0)):
        return model._require_fitted().recipe.encode(rows)[:]
    from genfast.tables.evaluation import with_columns_of

    return with_columns_of(sample, rows)


def _column_named(text: str, model: GEN, real: Any) -> Hashable:
    if is_table(real):
        return next((name for name in real.columns if str(name) == text), text)
    if text in (names := model._require_fitted().recipe.column_names or []):
        return names.index(text)
    return int(text) if text.isdecimal() else text
