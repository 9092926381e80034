"""Other packages' weights, as arguments of FourierFeatures.from_frequencies. None is imported."""

import math
from typing import Any


def of_sampler(sampler: Any) -> dict[str, Any]:
    _require(sampler, "RBFSampler", "random_weights_", "fit it first")
    return {"freq": sampler.random_weights_.T, "offsets": sampler.random_offset_}


def of_kernel(kernel: Any) -> dict[str, Any]:
    _require(kernel, "RFFKernel", "randn_weights", "give it num_dims, or call it once")
    if kernel.randn_weights.ndim != 2 or kernel.lengthscale.ndim != 2:
        raise ValueError("the RFFKernel is a batch of kernels, and a layer holds one")
    if kernel.active_dims is not None:
        raise ValueError(
            "the RFFKernel has active_dims; use from_frequencies(kernel.randn_weights.T, "
            "lengthscale=kernel.lengthscale[0]) on those columns"
        )
    return {"freq": kernel.randn_weights.T, "lengthscale": kernel.lengthscale.squeeze()}


def of_encoding(encoding: Any) -> dict[str, Any]:
    _require(encoding, "GaussianEncoding", "b", "its weights are missing")
    return {"freq": encoding.b, "scale": 2 * math.pi, "normalize": False}


def joined(carried: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    if fixed := sorted(options.keys() & {"scale", "lengthscale", "gamma", "normalize", "offsets"}):
        raise TypeError(f"{fixed[0]} comes with the weights; use from_frequencies to choose it")
    return carried | options


def _require(source: object, name: str, weights: str, hint: str) -> None:
    # Attributes would not do: SkewedChi2Sampler has RBFSampler's, with another formula.
    if name not in (cls.__name__ for cls in type(source).__mro__):
        raise TypeError(f"expected {name}, not {type(source).__name__}")
    if not hasattr(source, weights):
        raise ValueError(f"the {name} has no {weights}; {hint}")
