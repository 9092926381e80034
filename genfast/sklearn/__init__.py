"""scikit-learn estimators on the fused kernels."""

from ._sign_projection import SignProjection

__all__ = ["SignProjection"]
