"""Writes an experiment's table and picture."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness.tables import markdown
from genfast.io import images
from genfast.io.image_layout import as_pixels

from .judge import Images

Lines = list[dict[str, str]]

_TILES = 8


def report(folder: Path, name: str, lines: Lines, figure: Figure | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(markdown(lines) + "\n", encoding="utf-8")
    if figure:
        figure.savefig(folder / f"{name}.png")
    print(markdown(lines), flush=True)


def sheets(samples: dict[str, Images]) -> Figure:
    """The first images of each set, not chosen ones."""
    figure = Figure(figsize=(3.1 * len(samples), 3.4), layout="constrained")
    for place, (title, rows) in enumerate(samples.items(), 1):
        axes = figure.add_subplot(1, len(samples), place, title=title)
        tiles = images.grid(as_pixels(rows[: _TILES**2], 0, 255))
        axes.imshow(tiles, cmap="gray", vmin=0, vmax=255)
        axes.set_axis_off()
    return figure


def against_frequencies(counts: list[int], curves: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", title="MNIST in pixel space")
    for name, distances in curves.items():
        axes.plot(counts, distances, "o-", label=name)
        for point in zip(counts, distances, strict=True):
            axes.annotate(f"{point[1]:.0f}", point, (4, 5), textcoords="offset points")
    axes.set(xlabel="Hadamard frequencies, D", ylabel="Fréchet distance (lower is better)")
    axes.margins(0.08, 0.12)
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.set_xticks([], minor=True)
    axes.legend()
    return figure
