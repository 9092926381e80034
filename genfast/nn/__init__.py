"""Layers over genfast.functional."""

import torch  # for the examples

from ._ball import EnclosingBall
from ._features import FourierFeatures
from ._linear import FourierLinear
from ._mmd import MMDLoss
from ._signs import SignProjection
from ._sigreg import SIGReg

__all__ = [
    "EnclosingBall",
    "FourierFeatures",
    "FourierLinear",
    "MMDLoss",
    "SIGReg",
    "SignProjection",
]

# The path under which whole layers are pickled, and which torch's safe_globals goes by.
for _name in __all__:
    globals()[_name].__module__ = __name__
