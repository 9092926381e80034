"""Draws a table's rows, and leaves out those that break a rule or a condition."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from genfast._utils.memory import require_memory
from genfast.data import Labels
from genfast.gen.recipe import Draws

from ..columns import Cells, Flags
from .autoregressive import Autoregressive
from .given import Given
from .layout import Layout

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 8192, 256, 1 << 19
# Sampling gives up after this many full batches, if they yield less than a row each.
_PATIENCE = 8
# So many of a batch's likeliest rows are kept for certain. Fewer would be slow, and more biased.
_CERTAIN = 1 / 500
_BYTES_OF_A_CELL = 12  # as a float64, and in the frame


class TableDraws(Draws):
    def __init__(
        self,
        layout: Layout,
        network: Autoregressive,
        labels: Labels | None,
        given: Any,
        rng: torch.Generator | None,
        is_inside: Callable[[Cells], Flags] | None,
    ) -> None:
        self._layout, self._network, self._labels = layout, network, labels
        self._given, self._is_inside = Given(layout, _values_in(given, labels)), is_inside
        self._allowed = self._given.allowed_bins()
        seed = int(torch.randint(1 << 62, (), generator=rng, device="cpu"))
        self._rng = torch.Generator().manual_seed(seed)
        self._numpy_rng = np.random.default_rng(seed)
        self.most_tries = min(_MOST_ROWS, _MOST_CELLS // len(layout.schema.columns))
        self.patience, self._broken = _PATIENCE * self.most_tries, Counter[str]()

    def empty(self, count: int) -> Cells:
        width = len(self._layout.schema.columns)
        require_memory(int(count) * width * _BYTES_OF_A_CELL, f"{count:,} samples")
        return np.empty((count, width), order="F")

    def batch(self, label: int | None, missing: int, tried: int) -> tuple[Cells, int]:
        size = self.most_tries
        if not tried:
            size = size if self._given else int(np.clip(1.1 * missing, _LEAST_ROWS, size))
            self._broken.clear()
        # A label is drawn before the columns.
        first = 1 if self._labels else 0
        allowed = {turn + first: flags for turn, flags in self._allowed.items()}
        if self._labels and label is not None:
            allowed[0] = np.arange(len(self._labels)) == label
        uniforms = self._network.draw_uniforms(size, self._rng)
        masks = {at: torch.from_numpy(flags).to(uniforms.device) for at, flags in allowed.items()}
        codes, log_weights = self._network(uniforms, masks)
        drawn = self._layout.drawn(codes[:, first:].cpu().numpy(), self._numpy_rng)
        cells, is_valid = self._given.completed(drawn)
        for rule in self._layout.rules:
            is_valid &= (holds := rule.holds(cells))
            self._broken[rule.text] += int((~holds).sum())
        if self._is_inside and is_valid.any():
            is_valid[is_valid] = self._is_inside(cells[is_valid])
        is_kept = _thinned(log_weights.double().cpu().numpy()[is_valid], size, self._numpy_rng)
        return cells[is_valid][is_kept], size

    def decode(self, rows: Cells) -> Any:
        return self._layout.schema.decode(rows, self._numpy_rng)

    def refusal(self, kept: int, tried: int) -> Exception:
        worst = [text for text, count in self._broken.most_common(1) if 2 * count > tried]
        cause = f"; most break the rule {worst[0]}" if worst else ""
        if not self._given:
            return RuntimeError(f"only {kept} of {tried:,} samples could be used{cause}")
        verdict = "are too rare to draw" if kept else "seem to be impossible"
        return ValueError(
            f"rows with {self._given} {verdict}: {kept or 'none'} of {tried:,} tries gave one that "
            f"keeps the table's rules and ranges{cause}"
        )


def _values_in(given: Any, labels: Labels | None) -> Mapping[Any, Any]:
    """By column. There are none if `given` is a label."""
    if isinstance(given, Mapping):
        return given
    if given is None or labels:
        return {}
    if hasattr(given, "to_dict"):
        return given.to_dict()  # a row of a DataFrame
    raise ValueError(
        "a table's model takes a column and its value, as in given={'sex': 'Female'} or "
        f"--given sex=Female, not {given!r}"
    )


def _thinned(log_weights: Cells, size: int, rng: np.random.Generator) -> Flags:
    """Columns drawn before a given one know nothing of it, until rows are kept by its chance."""
    certain = np.sort(log_weights)[-max(1, int(size * _CERTAIN)) :].min(initial=0)
    return np.log(rng.random(len(log_weights))) < log_weights - certain
