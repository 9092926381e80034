"""The arguments that commands share, and the options that are GEN's settings."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from genfast.gen.config import Settings
from genfast.gen.model import GEN

_KEYWORD, _DEFAULTS = (
    Parameter.KEYWORD_ONLY,
    {"preset": "none", "seed": "random", "epsilon": "none", "delta": "1e-6"},
)

Run = Annotated[Path, Argument(help="A run's folder, or a model file.")]
Data = Annotated[Path, Argument(help="A folder of images, or a CSV, Parquet, NumPy or IDX file.")]
Key = Annotated[str | None, Option(help="The array to read. Give it if a .npz file has several.")]
_DROP = "A table's column to leave out. Repeat it for each that samples should not have."
Drop = Annotated[list[str] | None, Option(help=_DROP)]
_ENCODING = "A CSV file's encoding, such as cp1252 or utf-16. Give it if the file is not UTF-8."
Encoding = Annotated[str | None, Option(help=_ENCODING)]
_HEADER = "The line of a CSV file's header, or 0 if it has none. Give it if you are asked to."
Header = Annotated[int | None, Option(min=0, help=_HEADER)]
_SEPARATOR = (
    "What separates a CSV file's cells: a character, tab or space. Give it if it is unusual."
)
Separator = Annotated[str | None, Option(help=_SEPARATOR)]
_DEVICE = "Where to run: a GPU if there is one. Give cpu or cuda:1 to choose."
Device = Annotated[str | None, Option(help=_DEVICE)]
_OVERWRITE = "Replace an existing output. Give it to redo earlier work."
Overwrite = Annotated[bool, Option("--overwrite", help=_OVERWRITE)]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a command's ** parameter into an option for each setting that it does not name.

    The help is GEN's docstring. The default is None, so that a resumed run keeps what it had.
    """
    text = re.sub(r"`(\w+)`", lambda m: f"--{m[1].replace('_', '-')}", inspect.getdoc(GEN) or "")
    helps = dict(re.findall(r"^ {4}(\w+): (.*)", re.sub(r"\n {8}", " ", text), re.MULTILINE))
    *parameters, _ = (named := inspect.signature(command).parameters).values()
    for field in dataclasses.fields(Settings):
        if (name := field.name) not in (*named, "scale_mixture"):
            default = _DEFAULTS.get(name, field.default or "chosen from the data")
            kind: Any = field.type
            typed = Annotated[kind | None, Option(help=f"{helps.get(name)} [default: {default}]")]
            parameters.append(Parameter(name, _KEYWORD, default=None, annotation=typed))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
