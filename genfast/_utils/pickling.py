"""A public class pickles as a format version and plain data, so private classes can change."""

import pkgutil
from typing import Any

from .version import FORMAT_VERSION, require_known_format

_KEY = "_genfast_format"


def versioned(state: dict[str, Any]) -> dict[str, Any]:
    return state | {_KEY: FORMAT_VERSION}


def upgraded(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """A pickled state in the newest format, without its version."""
    state = dict(state)
    # Pickles have had a version since format 7.
    version = state.pop(_KEY, 6)
    require_known_format(f"this pickled {kind.__name__}", version)
    if version < FORMAT_VERSION:
        return pkgutil.resolve_name("genfast._compat.pickles:migrated")(kind, state, version)
    return state


class VersionedPickle:
    """For a layer or an estimator whose attributes are plain data. It goes before torch's or
    scikit-learn's base class."""

    def __getstate__(self) -> dict[str, Any]:
        return versioned(super().__getstate__())  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(type(self), state))  # type: ignore[misc]
