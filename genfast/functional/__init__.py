"""Fused operations on random Fourier features, and sign projections.

The functions share three arguments. `x` has shape (..., d), and N rows in all. `freq` has shape
(D, d), or is a `genfast.HadamardFrequencies`. `scale` is one number, or d of them. Then

    P    = (x * scale) @ freq.T
    Φ(x) = [cos P | sin P] / √D

For standard normal `freq`, Φ(x)·Φ(y) ≈ exp(-½ ‖scale * (x - y)‖²).

No function holds more than a few blocks of an N × D matrix, unless that is its result. Every tensor
argument gets its gradient. Results other than signs have the promoted type of the arguments.

Under autocast, and for half-precision arguments, matrix products use the hardware's half-precision
path, while phases, cosines and sums stay in float32. The features, `feature_dot` and `feature_sum`
then have autocast's type, as torch's matrix product does. Means, distances and losses do not.
"""

import torch  # for the examples

from ._discrepancy import matching_loss, mmd_loss
from ._features import cosine_features, fourier_features
from ._gram import feature_gram
from ._losses import ball_distance_sq, ball_hinge_loss, generator_loss
from ._signs import sign_projection
from ._sums import feature_dot, feature_sum, mean_embedding

__all__ = [
    "ball_distance_sq",
    "ball_hinge_loss",
    "cosine_features",
    "feature_dot",
    "feature_gram",
    "feature_sum",
    "fourier_features",
    "generator_loss",
    "matching_loss",
    "mean_embedding",
    "mmd_loss",
    "sign_projection",
]

# The path under which they are pickled, and which torch's safe_globals goes by.
for _name in __all__:
    globals()[_name].__module__ = __name__
