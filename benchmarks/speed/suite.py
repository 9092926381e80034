"""Every comparison, by the table that it belongs to. The most quoted tables run first."""

from typing import NamedTuple

from benchmarks.harness.comparisons import Comparison

from .drop_in import SMALL_CALLS
from .estimators import ESTIMATORS
from .hadamard import HADAMARD
from .layers import LAYERS
from .operations import HEADLINE, LARGE, OPERATIONS, OTHER_SHAPES
from .sign_contests import SIGNS


class Part(NamedTuple):
    name: str  # for pytest's -k
    title: str
    comparisons: list[Comparison]

    def key(self, comparison: object) -> str:
        return f"{self.name}-{comparison}"


PARTS = [
    Part("headline", "The losses", HEADLINE),
    Part("small", "Small calls and a wide layer, without gradients", SMALL_CALLS),
    Part("hashing", "Sign projections", SIGNS),
    Part("shapes", "The losses at other shapes", OTHER_SHAPES),
    Part("operations", "The other operations", OPERATIONS),
    Part("layers", "Layers", LAYERS),
    Part("hadamard", "Hadamard frequencies", HADAMARD),
    Part("large", "Large problems", LARGE),
    Part("estimators", "Estimators", ESTIMATORS),
]
COMPARISONS = {part.key(each): each for part in PARTS for each in part.comparisons}
