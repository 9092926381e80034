"""The hinge's hard case: a converged ball, whose sphere passes close to most of the rows."""

import torch

from genfast import functional as F
from genfast.sklearn import SVDD

from .workloads import Problem, Workload

# Rounding could decide the side of a row whose squared distance is this close to the radius's.
_DOUBT = 2e-6


class FittedProblem(Problem):
    """The frequencies, scale and centre are those of an SVDD with the adaptive bandwidth."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        x = self.inputs["x"]
        width = 2 * workload.frequencies
        model = SVDD(nu=workload.outside, gamma="adaptive", n_components=width, random_state=0)
        model.fit(x.numpy())
        fitted = x.numpy() - model._origin, model._freq, model._center
        x, freq, center = (torch.as_tensor(each).float() for each in fitted)
        scale = torch.full((workload.dims,), (2 * model.gamma_) ** 0.5)
        distances = F.ball_distance_sq(*(t.double() for t in (x, freq, scale, center)))
        radius_sq = distances.quantile(1 - workload.outside)
        for excess in distances - radius_sq, radius_sq - distances:
            doubtful, sure = (excess >= 0) & (excess < _DOUBT), x[excess >= _DOUBT]
            x[doubtful] = sure[torch.arange(int(doubtful.sum())) % len(sure)]
        self.inputs = {"x": x, "freq": freq, "scale": scale, "center": center}
        self.inputs["radius_sq"] = radius_sq.float()
