"""Forward passes in a few of torch's operators, for ONNX and TorchScript to record.

There are no tiles, because a recorded loop would hold for one number of rows only. So the whole
feature matrix is materialised.
"""

import torch
from torch import Tensor

from genfast._utils.tensors import without_autocast

from .loss import Loss
from .protocol import Gradients, Projection, Wanted
from .reference import ReferenceBackend


class FormulaBackend(ReferenceBackend):
    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        with without_autocast(p.x.device):
            phases = p.matrix.project(p.x * p.scale)
        if offsets is None:
            return torch.cat([phases.cos(), phases.sin()], -1) * norm
        return (phases + offsets.unsqueeze(-2)).cos() * norm

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        features = self.features(p, None, p.frequencies**-0.5)
        with without_autocast(p.x.device):
            sums = None if row_weight is None else features.transpose(-2, -1) @ row_weight
            return [None, None, None, sums, None if weight is None else features @ weight]

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        return _distances(self.features(p, None, p.frequencies**-0.5), center)

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        features, matching = self.features(p, None, p.frequencies**-0.5).flatten(0, -2), None
        if loss.target is not None:
            matching = loss.matching.value(features.mean(0), features.shape[0])
        hinge, _ = loss.hinge(_distances(features, loss.center))
        return [term.sum() for term in loss.terms(hinge, matching)], [None] * 6


def _distances(features: Tensor, center: Tensor) -> Tensor:
    with without_autocast(center.device):
        return 1 + center.square().sum() - 2 * (features @ center)


FORMULA = FormulaBackend()
