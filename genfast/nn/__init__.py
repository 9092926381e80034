"""Layers over genfast.functional."""

from ._ball import EnclosingBall
from ._features import FourierFeatures
from ._linear import FourierLinear
from ._mmd import MMDLoss
from ._signs import SignProjection

__all__ = ["EnclosingBall", "FourierFeatures", "FourierLinear", "MMDLoss", "SignProjection"]
