"""Draws the README's chart from the figures in docs/results/speed.md, and measures nothing.

python -m benchmarks.speed.manual_chart
"""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
CHART = DOCS / "images/speedups.png"

# The rows of the results that are shown, by their first cell. The last two are the weak cases.
WORK = {
    "`generator_loss`, 65536 × 2, D = 65536, 10% outside": ("GEN loss", "65536 × 2, D = 65536"),
    "`ball_hinge_loss`, 4096 × 2, D = 4096, 10% outside": ("One-class loss", "4096 × 2, D = 4096"),
    "`ball_hinge_loss`, 1024 × 32, D = 16384, 10% outside": ("", "1024 × 32, D = 16384"),
    "`ball_hinge_loss`, 256 × 784, D = 5000, 10% outside": ("", "256 × 784, D = 5000"),
    "`feature_dot`, 4096 × 32, D = 4096": ("Linear model", "4096 × 32, D = 4096"),
    "`mmd_loss`, 4096 × 32, D = 4096": ("MMD loss", "4096 × 32, D = 4096"),
    "`fourier_features`, 4096 × 32, D = 4096": ("Feature matrix", "4096 × 32, D = 4096"),
    "`sign_projection`, 65536 × 16, 1024 planes, packed": ("Packed signs*", "65536 × 16, D = 1024"),
    "`sign_projection`, 2000 × 3072, 1000 planes, packed": ("", "2000 × 3072, D = 1000"),
    "`FourierLinear`, 128 × 700, D = 2000, 900 outputs": ("Wide layer*", "128 × 700, D = 2000"),
}
_BASELINES = {
    "vs fastest PyTorch": ("against the fastest PyTorch that we could write", "#14508c"),
    "vs plain eager": ("against plain eager PyTorch", "#aacbe8"),
}
_CONDITIONS = (
    "Two AVX-512 cores, float32, forward and backward (*forward only). Shapes are rows × columns,\n"
    "with D frequencies or planes. A tenth of the rows lie outside the first two losses' ball."
)


def table_rows(text: str) -> dict[str, dict[str, str]]:
    """The rows of all Markdown tables in the text, by their first cell."""
    rows = {}
    for table in (block for block in text.split("\n\n") if block.startswith("|")):
        names, _, *lines = (line.strip("|").split("|") for line in table.strip().splitlines())
        for cells in lines:
            row = {name.strip(): cell.strip() for name, cell in zip(names, cells, strict=True)}
            rows[cells[0].strip()] = row
    return rows


def chart() -> Figure:
    rows = table_rows((DOCS / "results/speed.md").read_text("utf-8"))
    figure = Figure(figsize=(8.6, 4.4), dpi=110)
    figure.subplots_adjust(left=0.35, right=0.98, bottom=0.17, top=0.93)
    axes = figure.add_subplot(xscale="log", xlim=(0.55, 200), ylim=(len(WORK) - 0.5, -0.5))
    for side, (column, (label, colour)) in enumerate(_BASELINES.items()):
        cells = {n: rows[work][column] for n, work in enumerate(WORK) if rows[work].get(column)}
        # Bars start at 1×, so a loss points to the left.
        lengths = [float(cell.removesuffix("×")) - 1 for cell in cells.values()]
        places = [place + 0.4 * side - 0.2 for place in cells]
        bars = axes.barh(places, lengths, 0.38, left=1, color=colour, label=label)
        axes.bar_label(bars, [*cells.values()], padding=3, fontsize=8.5)
    axes.axvline(1, color="black", linewidth=0.8)
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(WORK)), [shape for _, shape in WORK.values()], fontsize=9)
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    where = axes.get_yaxis_transform()
    for place, (name, _) in enumerate(WORK.values()):
        axes.text(-0.53, place, name, transform=where, va="center", fontweight="bold", fontsize=9.5)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    axes.set_title("How many times faster genfast is", fontsize=11)
    figure.supxlabel(_CONDITIONS, fontsize=8.5, color="#52606d")
    return figure


if __name__ == "__main__":
    chart().savefig(CHART)
    print(f"Wrote {CHART}")
