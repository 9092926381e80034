"""The empirical characteristic function at evenly spaced points along each of some directions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.checks import require_count
from genfast.backends.protocol import SUMS, Backend, Gradients, Projection, Wanted
from genfast.ops.composite import Composite
from genfast.ops.operator import Results, Settings
from genfast.ops.shapes import Shape, Shapes


class _HarmonicMeans(Composite):
    """Each group's means of [cos hP | sin hP] for h = 1, ..., H, of shape (G, 2D, H).

    x is (G, N, d), and freq is one dense matrix. Kernels take one cosine and one sine for all H.
    """

    name, takes_groups, further, options = "harmonic_means", True, (), ("int harmonics",)

    def shapes(self, given: Sequence[Any], for_kernel: bool) -> Shapes:
        if len(given[1]) != 2:
            raise ValueError(f"freq must have shape (D, d), not {tuple(given[1])}")
        return super().shapes(given, for_kernel)

    def plan_traced(self, args: Sequence[Any]) -> Any:
        require_count("harmonics", args[self.arity])
        return super().plan_traced(args)

    def result_layout(
        self, shapes: Shapes, x: Tensor, settings: Settings
    ) -> tuple[Shape, torch.dtype]:
        return (*shapes.result, settings[0]), x.dtype

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, harmonics: int) -> Results:
        require_count("harmonics", harmonics)
        return backend.harmonic_means(p, harmonics, None, SUMS[:4])[3:]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, harmonics: int
    ) -> Gradients:
        return backend.harmonic_means(p, harmonics, grad.contiguous(), [*wanted, False])[:3]

    def further_shapes(self, rows: Shape, count: int) -> Sequence[Any]:
        return ((2 * count,),)


HARMONIC_MEANS = _HarmonicMeans()
