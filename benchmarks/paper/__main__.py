import typer

from . import digits, mixtures, own_network, parts, pictures, tabular, whole_fits

EXPERIMENTS = (
    mixtures.mixtures,
    mixtures.s_shape,
    mixtures.ablation_2d,
    parts.steps,
    parts.ball,
    own_network.fit_networks,
    own_network.networks,
    own_network.colour_network,
    digits.mnist,
    digits.ablation,
    digits.pixels,
    pictures.frey,
    pictures.cifar,
    pictures.celeba,
    tabular.tables,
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
