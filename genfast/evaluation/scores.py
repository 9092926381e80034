"""The results of an evaluation."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from .row_sets import Array, MeasuredColumn


@dataclass(eq=False)
class Scores:
    """The numbers of one set of rows. One that was not measured is None."""

    column_error: float | None = None
    pair_error: float | None = None
    detection: float | None = None
    utility: float | None = None
    accuracy: float | None = None
    broken_rules: float | None = None
    copies: float | None = None
    distance: float | None = None
    columns: dict[Hashable, float] = field(default_factory=dict, repr=False)
    pairs: dict[tuple[Hashable, Hashable], float] = field(default_factory=dict, repr=False)
    rules: dict[str, float] = field(default_factory=dict, repr=False)
    copied_values: dict[Hashable, float] = field(default_factory=dict, repr=False)


@dataclass
class Details:
    """What the text and the plots show beside the numbers. Lists have the samples' entry first."""

    summary: str
    columns: Sequence[MeasuredColumn]
    cells: Sequence[Array] = ()
    private_rules: Collection[str] = ()
    # The notes that change how the numbers are to be read, and so come before them.
    alerts: Sequence[str] = ()
    target: Hashable = None
    utility_metric: str = "score"
    distances: Sequence[Array] = ()
    # Each is the pixels of some samples, and those of their nearest training images.
    closest_images: Sequence[Array] = ()
    random_images: Sequence[Array] = ()
    new_images: Sequence[Array] = ()  # just samples, and none that is nearly a training image
