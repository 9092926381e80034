"""Whether samples of a table can be told from real rows, and whether they keep its groups."""

import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from genfast.cli import plots
from genfast.io import formats

from .fits import timed_fit
from .output import report

_WINE_TRAINING_ROWS, _PENGUINS_DRAWN = 2600, 50_000


def detection_auc(rows: pd.DataFrame, real: pd.DataFrame) -> float:
    """0.5 if boosted trees cannot tell the two apart."""
    both, is_real = np.vstack([rows, real]), np.repeat([0, 1], [len(rows), len(real)])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    trees = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(trees, both, is_real, cv=folds, scoring="roc_auc").mean()


def closeness(rows: pd.DataFrame, held_out: pd.DataFrame, training: pd.DataFrame) -> float:
    """The median distance to the nearest training row, over that of held-out rows."""
    tree = KDTree(training / training.std())
    found = [np.median(tree.query(part / training.std())[0]) for part in (rows, held_out)]
    return float(found[0] / found[1])


def wine(folder: Path, table: Path, seeds: int = 3) -> None:
    """White wine, without duplicates: 2,600 training rows, and the others held out."""
    rows, lines = formats.read(table)[0].drop_duplicates(), []
    for seed in range(seeds):
        shuffled = rows.sample(frac=1, random_state=seed)
        training, held_out = shuffled[:_WINE_TRAINING_ROWS], shuffled[_WINE_TRAINING_ROWS:]
        model, seconds = timed_fit(training, seed=seed)
        samples = model.sample(len(held_out), seed=seed)
        lines.append(
            {
                "detection AUC": detection_auc(samples, held_out),
                "that of training rows": detection_auc(training[: len(held_out)], held_out),
                "distance to training rows": closeness(samples, held_out, training),
                "seconds": seconds,
            }
        )
    summary = [
        {
            "measure": name,
            "median": f"{statistics.median(values):.3g}",
            "range": f"{min(values):.3g} to {max(values):.3g}",
        }
        for name, values in pd.DataFrame(lines).items()
    ]
    report(folder, "wine", summary, plots.samples_beside_data(model, training))


def penguins(folder: Path, table: Path) -> None:
    """The share of each species on each island, in the Palmer penguins and in samples."""
    rows = formats.read(table)[0]
    model, _ = timed_fit(rows)
    frames = {"data": rows, "samples": model.sample(_PENGUINS_DRAWN, seed=0)}
    shares = pd.DataFrame(
        {name: f.value_counts(["species", "island"], normalize=True) for name, f in frames.items()}
    )
    lines = [
        {"species": species, "island": island, **{k: f"{v:.3f}" for k, v in found.items()}}
        for (species, island), found in shares.fillna(0).sort_index().iterrows()
    ]
    report(folder, "penguins", lines, plots.samples_beside_data(model, rows))
