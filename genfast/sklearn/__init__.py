"""scikit-learn estimators on the fused kernels."""

from ._gaussian_process import FourierGPClassifier, FourierGPRegressor
from ._rbf_sampler import RBFSampler
from ._sign_projection import SignProjection
from ._svdd import SVDD

__all__ = ["SVDD", "FourierGPClassifier", "FourierGPRegressor", "RBFSampler", "SignProjection"]

# The path under which they are pickled.
for _name in __all__:
    globals()[_name].__module__ = __name__
