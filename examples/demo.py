"""Trains on scikit-learn's digits and on the GEN paper's 2-D mixture, through `genfast train`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.quality.synthetic import mixture_2d

FOLDER = Path("runs/demo")


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, rows in {"digits": load_digits().images, "mixture": mixture_2d(10_000, 0)}.items():
        data = FOLDER / f"{name}.npy"
        np.save(data, rows.astype(np.float32))
        command = [
            "genfast",
            "train",
            str(data),
            "-o",
            str(FOLDER / name),
            "--seed=0",
            "--show-real",
            "--overwrite",
        ]
        print("\n$", *command, flush=True)
        subprocess.run([sys.executable, "-m", *command], check=True)


if __name__ == "__main__":
    main()
