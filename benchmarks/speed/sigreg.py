"""SIGReg, beside its plain formula and careful PyTorch."""

import functools

import torch
from torch import Tensor

from benchmarks.harness.comparisons import Comparison, Contest, Step, agreeing, with_gradients
from genfast.nn import SIGReg

from . import careful
from .careful import kernels
from .contenders import COMPILED, EAGER, OURS, planned_steps
from .peers import Function


def _plain(z: Tensor, directions: Tensor) -> Tensor:
    t = torch.linspace(0, 3, 17, dtype=z.dtype)
    normal, phases = (-t.square() / 2).exp(), (z @ directions.T)[..., None] * t
    errors = (phases.cos().mean(1) - normal).square() + phases.sin().mean(1).square()
    return 2 * z.shape[1] * torch.trapezoid(errors * normal, t).mean()


def _contest(shape: tuple[int, ...], most: int) -> Contest:
    views, rows, dims, count = (min(each, most) for each in shape)
    z = (0.8 * torch.randn(views, rows, dims) + 0.1).requires_grad_()
    layer = SIGReg(count, seed=0)

    def rewound() -> SIGReg:
        """Every call draws its directions, and they are the same ones."""
        layer.reset_parameters()
        return layer

    def step_of(function: Function) -> Step:
        return with_gradients(lambda: function(z, rewound().draw_directions(z)), z)

    steps = {
        OURS: with_gradients(lambda: rewound()(z), z),
        **planned_steps(step_of, careful.sigreg_formulas(rows, count)),
        EAGER: step_of(_plain),
        COMPILED: step_of(kernels.compiled(_plain, dynamic=False)),
    }
    exact, directions = z.detach().double().requires_grad_(), rewound().draw_directions(z).double()
    loss = 0.0
    for view in range(views):
        (part := _plain(exact[view, None], directions) / views).backward()
        loss += part.item()
    assert exact.grad is not None
    return agreeing(steps, [torch.tensor(loss), exact.grad.float()])


SIGREG = [
    Comparison(
        f"{views}x{rows}x{dims}x{count}",
        f"`SIGReg`, {views} views of {rows} × {dims}, {count} slices",
        functools.partial(_contest, (views, rows, dims, count)),
        {EAGER: 10, COMPILED: 4},
        memory_targets={EAGER: 10, COMPILED: 1},
    )
    for views, rows, dims, count in [(8, 512, 128, 1024), (7, 509, 131, 1001)]
]
