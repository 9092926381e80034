"""Runs the code on each tutorial's page, and redraws its picture: python -m examples.tutorials"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch

TUTORIALS = sorted(Path(__file__).parents[1].glob("docs/tutorials/*.md"))
PYTHON_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def run_page(page: Path, folder: Path) -> dict[str, Any]:
    """Runs a page's Python blocks in `folder`, as one script, and returns its variables."""
    text = page.read_text("utf-8")
    variables: dict[str, Any] = {}
    plt.switch_backend("agg")
    with contextlib.chdir(folder):
        for block in PYTHON_BLOCK.finditer(text):
            # Blank lines in front make a traceback point at the page's own line.
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, page, "exec"), variables)
    plt.close("all")
    return variables


def main() -> None:
    for page in TUTORIALS:
        torch.manual_seed(0)
        picture = page.with_suffix(".png")
        with tempfile.TemporaryDirectory() as folder:
            run_page(page, Path(folder))
            shutil.copyfile(Path(folder, picture.name), picture)
        print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
