"""Every operation with seeded inputs, and the accuracy rule."""

import math
from dataclasses import dataclass, field

import pytest
import torch

from genfast import HadamardFrequencies
from genfast import functional as F

from . import plain


@dataclass(frozen=True)
class Case:
    function: str
    extra: dict = field(default_factory=dict)  # argument -> key in make_inputs
    options: dict = field(default_factory=dict)
    hadamard: HadamardFrequencies | None = None  # takes freq's place, and is no input

    def inputs(self, pool):
        keys = {"x": "x", "freq": "freq", "scale": "scale", **self.extra}
        return {
            name: pool[key] for name, key in keys.items() if not (self.hadamard and key == "freq")
        }

    def ours(self, **inputs):
        freq = {"freq": self.hadamard} if self.hadamard else {}
        return getattr(F, self.function)(**inputs, **freq, **self.options)

    def plain(self, **inputs):
        freq = {"freq": plain.dense(self.hadamard).to(inputs["x"])} if self.hadamard else {}
        return getattr(plain, self.function)(**inputs, **freq, **self.options)


_BALL = {"center": "center", "radius_sq": "radius_sq"}
_GENERATOR = {**_BALL, "target": "target"}
CASES = {
    "features": Case("fourier_features"),
    "cosines": Case("cosine_features", {"offsets": "offsets"}),
    "dot": Case("feature_dot", {"weight": "vector"}),
    "dot_3": Case("feature_dot", {"weight": "narrow"}),
    "dot_19": Case("feature_dot", {"weight": "wide"}),
    "mean": Case("mean_embedding"),
    "weighted_mean": Case("mean_embedding", {"weights": "weights"}),
    "distance": Case("ball_distance_sq", {"center": "center"}),
    "hinge": Case("ball_hinge_loss", _BALL),
    "hinge_sum": Case("ball_hinge_loss", _BALL, {"reduction": "sum"}),
    "hinge_none": Case("ball_hinge_loss", _BALL, {"reduction": "none"}),
    "generator": Case("generator_loss", _GENERATOR, {"hinge_weight": 0.3}),
    "generator_biased": Case("generator_loss", _GENERATOR, {"unbiased": False, "hinge_weight": 0}),
    "mmd": Case("mmd_loss", {"y": "y"}),
    "mmd_biased": Case("mmd_loss", {"y": "y"}, {"unbiased": False}),
}


def each_case(*names):
    return pytest.mark.parametrize("case", [CASES[n] for n in names or CASES], ids=names or CASES)


def make_inputs(
    rows, dims, frequencies, *, dtype=torch.float32, device="cpu", outside=0.3, seed=0, freq=None
):
    """Inputs for every case. R² lies in a gap between distances, so no row is within rounding."""
    rng = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=rng, dtype=torch.float64)

    pool = {
        "x": normal(rows, dims),
        "y": normal(rows // 2 + 2, dims) * 0.5 + 1,
        "freq": normal(frequencies, dims),
        "scale": (1 + normal(dims).abs()) / math.sqrt(dims),
        "offsets": normal(frequencies) * 4,
        "vector": normal(2 * frequencies),
        "narrow": normal(2 * frequencies, 3),
        "wide": normal(2 * frequencies, 19),
        "weights": normal(rows).abs() + 0.1,
    }
    pool["freq"] = pool["freq"] if freq is None else freq
    pool["target"] = plain.mean_embedding(pool["y"], pool["freq"], pool["scale"])
    pool["center"] = 0.7 * pool["target"] + normal(2 * frequencies) * 0.3 / math.sqrt(frequencies)
    pool = {key: value.to(dtype).double() for key, value in pool.items()}

    distances = plain.ball_distance_sq(pool["x"], pool["freq"], pool["scale"], pool["center"])
    edges = torch.cat([distances.sort().values, torch.tensor([-1.0, 9.0])]).sort().values
    inside = round(rows * (1 - outside))
    if 0 < outside < 1:
        first = max(0, inside - 1 - rows // 50)
        inside = first + edges[first : inside + 2 + rows // 50].diff().argmax().item()
    pool["radius_sq"] = edges[inside : inside + 2].mean()
    return {key: value.to(device, dtype) for key, value in pool.items()}


def evaluate(function, inputs, wanted=None, dtype=None):
    """The result, and the wanted gradients for a seeded incoming gradient."""
    wanted = list(inputs if wanted is None else wanted)
    leaves = {
        k: v.detach().to(dtype or v.dtype).requires_grad_(k in wanted) for k, v in inputs.items()
    }
    result = function(**leaves)
    if not wanted:
        return {"result": result}
    incoming = 1 + torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    incoming = incoming.bfloat16().to(result)  # the same values in every precision
    grads = torch.autograd.grad(result, [leaves[k] for k in wanted], incoming)
    return {"result": result.detach(), **dict(zip(wanted, grads, strict=True))}


def error(value, exact):
    distance = (value.double() - exact).norm().item()
    return distance and distance / max(exact.norm().item(), 1e-300)


def assert_accurate(case, inputs, wanted=None):
    """Error against float64 is at most twice plain PyTorch's in the same precision, plus 1e-6."""
    ours = evaluate(case.ours, inputs, wanted)
    exact = evaluate(case.plain, inputs, wanted, torch.float64)
    in_float64 = inputs["x"].dtype == torch.float64
    theirs = exact if in_float64 else evaluate(case.plain, inputs, wanted)
    for key, value in ours.items():
        assert (value.shape, value.dtype) == (theirs[key].shape, theirs[key].dtype), key
        allowed = 1e-11 if in_float64 else 2 * error(theirs[key], exact[key]) + 1e-6
        if value.is_cuda and value.numel() == 1 and error(value, exact[key]) > allowed:
            allowed = 2 * _plain_error_nearby(case, inputs, wanted, key) + 1e-6
        assert error(value, exact[key]) <= allowed, key


def _plain_error_nearby(case, inputs, wanted, key):
    """The error of one number is one draw of rounding, and each GPU library draws anew. This is
    plain PyTorch's largest over a few draws."""
    errors = []
    for k in range(8):
        nearby = {**inputs, "x": inputs["x"] * (1 + k * 2**-20)}
        exact = evaluate(case.plain, nearby, wanted, torch.float64)
        errors.append(error(evaluate(case.plain, nearby, wanted)[key], exact[key]))
    return max(errors)


def unit_circle(device="cpu", dtype=torch.float32):
    """Arguments for which Φ(x) = [cos x, sin x]."""
    return {
        "freq": torch.ones(1, 1, device=device, dtype=dtype),
        "scale": torch.ones(1, device=device, dtype=dtype),
    }


def worked_example(device="cpu"):
    """Inputs of a hinge loss of 0.5, and its gradients."""
    values = {"x": [[0], [math.pi / 2]], "center": [1.0, 0], "radius_sq": 1.0}
    grads = {
        "x": [[0.0], [1]],
        "freq": [[math.pi / 2]],
        "scale": [math.pi / 2],
        "center": [1.0, -1],
        "radius_sq": -0.5,
    }
    inputs = {
        **{k: torch.tensor(v, device=device) for k, v in values.items()},
        **unit_circle(device),
    }
    return {k: inputs[k] for k in grads}, {
        k: torch.tensor(v, device=device) for k, v in grads.items()
    }
