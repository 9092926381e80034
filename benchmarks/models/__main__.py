import typer

from .classification import classification
from .kriging import kriging
from .mixed import mixed
from .optimization import optimization, paths
from .regression import million, regression

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in mixed, regression, million, kriging, classification, optimization, paths:
    app.command()(command)

if __name__ == "__main__":
    app(prog_name="python -m benchmarks.models")
