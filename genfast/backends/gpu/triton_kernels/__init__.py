"""The Triton kernels. ../kernels.py says what they compute."""

from .features import features
from .finish import finish, gather
from .hinge import hinge
from .matching import discrepancy
from .prepare import prepare
from .signs import signs
from .support import INTERPRETED
from .sweep import sweep
