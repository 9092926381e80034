"""Differentiable operations, written once for all back ends. Internal."""

from .definitions import BALL_DISTANCE_SQ, ENCLOSING_LOSS, FEATURE_DOT, FEATURE_SUM, FEATURES, WAVES
from .signs import Form, sign_projection

__all__ = [
    "BALL_DISTANCE_SQ",
    "ENCLOSING_LOSS",
    "FEATURES",
    "FEATURE_DOT",
    "FEATURE_SUM",
    "WAVES",
    "Form",
    "sign_projection",
]
