import typer

from . import digits, mixtures, pictures, tabular, whole_fits

EXPERIMENTS = (
    mixtures.mixtures,
    mixtures.s_shape,
    mixtures.ablation_2d,
    digits.mnist,
    digits.rivals,
    digits.ablation,
    digits.pixels,
    pictures.frey,
    pictures.cifar,
    pictures.celeba,
    tabular.wine,
    tabular.penguins,
    whole_fits.speed,
)

app = typer.Typer(
    help="Each experiment writes a table and a picture to FOLDER.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for experiment in EXPERIMENTS:
    app.command()(experiment)

if __name__ == "__main__":
    app(prog_name="python -m benchmarks.paper")
