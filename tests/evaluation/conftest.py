import functools

import pytest

from genfast.evaluation import trees


@pytest.fixture(autouse=True, scope="package")
def _few_trees():
    """A tenth of the rounds finds the plain differences in these tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "HistGradientBoostingClassifier", "HistGradientBoostingRegressor":
            few = functools.partial(getattr(trees, name), max_iter=10, learning_rate=0.3)
            patch.setattr(trees, name, few)
        yield
