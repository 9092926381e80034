"""The `genfast` command. Internal, apart from its arguments."""

import io
import re
import sys
import warnings
from typing import Any

import typer

from . import doctor, evaluate, sample, score, train

app = typer.Typer(
    help="Train Geometric Enclosing Networks on fused random-feature kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=train.SectionedHelp)(train.train)
for _command in sample.sample, score.score, evaluate.evaluate, doctor.doctor:
    app.command()(_command)


def main() -> None:
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack some of the data's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="genfast")
    except (ValueError, OSError, RuntimeError, ArithmeticError, MemoryError, Warning) as error:
        # A line that starts with a blank goes on; any other is one more problem.
        problems = re.split(r"\n(?=\S)", str(error) or type(error).__name__)
        problems = problems if isinstance(error, ValueError) else [" ".join(problems)]
        sys.exit("\n".join(f"genfast: error: {' '.join(each.split())}" for each in problems))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"genfast: warning: {message}", file=sys.stderr)
