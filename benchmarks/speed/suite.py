"""Every comparison, by the table that it belongs to. The most quoted tables run first."""

from typing import NamedTuple

from benchmarks.harness.comparisons import Comparison

from .drop_in import SMALL_CALLS
from .estimators import ESTIMATORS
from .few_columns import FEW_COLUMNS, SWEEP
from .groups import GROUPS
from .hadamard import HADAMARD
from .layers import LAYERS
from .mixed_precision import MIXED_PRECISION
from .operations import HEADLINE, LARGE, OPERATIONS, OTHER_SHAPES
from .poisson import POISSON
from .sign_contests import SIGNS
from .sigreg import SIGREG


class Part(NamedTuple):
    name: str  # for pytest's -k
    title: str
    comparisons: list[Comparison]

    def key(self, comparison: object) -> str:
        return f"{self.name}-{comparison}"


PARTS = [
    Part("headline", "The losses", HEADLINE),
    Part("nufft", "Few columns, by the non-uniform FFT", FEW_COLUMNS),
    Part("small", "Small calls and a wide layer, without gradients", SMALL_CALLS),
    Part("hashing", "Sign projections", SIGNS),
    Part("shapes", "The losses at other shapes", OTHER_SHAPES),
    Part("operations", "The other operations", OPERATIONS),
    Part("layers", "Layers", LAYERS),
    Part("groups", "Groups", GROUPS),
    Part("sigreg", "SIGReg", SIGREG),
    Part("autocast", "Under bfloat16 autocast", MIXED_PRECISION),
    Part("poisson", "A training step for Poisson's equation", POISSON),
    Part("sweep", "The choice between transforms and direct kernels", SWEEP),
    Part("hadamard", "Hadamard frequencies", HADAMARD),
    Part("large", "Large problems", LARGE),
    Part("estimators", "Estimators", ESTIMATORS),
]
COMPARISONS = {part.key(each): each for part in PARTS for each in part.comparisons}
