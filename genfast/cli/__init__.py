"""The `genfast` command. Internal, apart from its arguments."""

import sys
import warnings
from typing import Any

import typer

from genfast.data.tabular import RowNumberWarning

from . import doctor, sample, score, train

app = typer.Typer(
    help="Train Geometric Enclosing Networks on fused random-feature kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in train.train, sample.sample, score.score, doctor.doctor:
    app.command()(_command)


def main() -> None:
    warnings.showwarning = _show_warning
    warnings.simplefilter("error", RowNumberWarning)
    try:
        app(prog_name="genfast")
    except (ValueError, OSError, RuntimeError, ArithmeticError, MemoryError, Warning) as error:
        sys.exit(f"genfast: error: {' '.join(str(error).split()) or type(error).__name__}")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"genfast: warning: {message}", file=sys.stderr)
