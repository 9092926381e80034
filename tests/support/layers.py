"""One of each kind of layer, by a function of a seed, a device and a type."""

import pytest
import torch

from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, MMDLoss, SignProjection


def features(seed=0, **options):
    return FourierFeatures(3, 20, learn_scale=True, seed=seed, **options)


def _ball(seed=0, **where):
    ball = EnclosingBall(features(seed), **where)
    ball.center.data += 0.1
    return ball


LAYERS = {
    "features": features,
    "everything": lambda seed=0, **where: features(
        seed,
        kernel="matern",
        sampling="orthogonal",
        learn_frequencies=True,
        cosine_only=True,
        **where,
    ),
    "linear": lambda seed=0, **where: FourierLinear(features(seed), 2, seed=seed, **where),
    "ball": _ball,
    "shape": lambda seed=0, **where: FourierFeatures(
        3, 20, learn_scale="shape", seed=seed, **where
    ),
    "hadamard": lambda seed=0, **where: FourierLinear(
        features(seed, sampling="hadamard"), 2, seed=seed, **where
    ),
    "mmd": lambda seed=0, **where: MMDLoss(features(seed), **where),
}
ALL_LAYERS = LAYERS | {
    "cosine head": lambda seed=0, **where: FourierLinear(
        features(seed, cosine_only=True, per_dimension=True, normalize=False), 2, seed=seed, **where
    ),
    "signs": lambda seed=0, **where: SignProjection(3, 11, seed=seed, **where),
    "straight through": lambda seed=0, **where: SignProjection(
        3, 11, straight_through=True, through_origin=True, seed=seed, **where
    ),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
with_signs = pytest.mark.parametrize("make", ALL_LAYERS.values(), ids=ALL_LAYERS)


def inputs(layer, dtype=torch.float32):
    x = torch.randn(2, 12, 3, generator=torch.Generator().manual_seed(5)).to(dtype)
    return (x, x + 1) if isinstance(layer, MMDLoss) else (x,)


class AllLayers(torch.nn.ModuleDict):
    """For tools that take seconds to start. It gives each layer's output."""

    def __init__(self, **where):
        super().__init__({name.replace(" ", "_"): m(**where) for name, m in ALL_LAYERS.items()})

    def forward(self, x):
        return tuple(m(x, x[1:] + 1) if isinstance(m, MMDLoss) else m(x) for m in self.values())


def values_and_gradients(call, x, parameters):
    x = x.clone().requires_grad_()
    outputs = call(x)
    return outputs, torch.autograd.grad(sum(out.sin().sum() for out in outputs), [x, *parameters])


def plain_sigreg(z, directions):
    """The definition, which shares no code with the layer."""
    t = torch.linspace(0, 3, 17, dtype=directions.dtype, device=z.device)
    normal = (-t.square() / 2).exp()
    phases = (z @ directions.T)[..., None] * t
    errors = (phases.cos().mean(-3) - normal).square() + phases.sin().mean(-3).square()
    return z.shape[-2] * 2 * torch.trapezoid(errors * normal, t).mean()
