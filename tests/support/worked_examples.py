"""Inputs whose results can be worked out on paper."""

import math

import torch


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
