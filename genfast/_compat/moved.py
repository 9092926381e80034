"""The paths by which pickles from before format 7 name classes. `import genfast` sets them up."""

import functools
import pkgutil
import sys
import types
from typing import Any, Self

import torch

# Within genfast: old modules whose classes are still needed, and where those are now. Networks are
# among them, because a generator can be pickled by itself.
_MOVED = {
    "_hadamard": "frequencies.module",
    "evaluation.datasets": "evaluation.row_sets",
    "gen.autoencoder": "gen.networks.autoencoder",
    "gen.generator": "gen.networks.generators",
    "gen.mixture": "gen.networks.mixture",
    "gen.networks.autoregressive": "tables.model.autoregressive",
    "gen.networks.column_group": "tables.model.column_group",
    "gen.presets": "gen.networks.presets",
    "gen.shapes": "io.image_layout",
    "gen.units": "data.standardizer",
}
# An evaluation's report keeps a table's columns, which write their values.
_MOVED |= {
    f"data.tabular.kinds.{name}": f"tables.columns.{folder}{name}"
    for folder, names in [
        ("", "category grid number number_format storage"),
        ("times.", "calendar date date_format duration duration_format"),
    ]
    for name in names.split()
}
_RENAMED = {"Units": "Standardizer", "Column": "MeasuredColumn"}
# Old packages, and their modules whose objects `pickles.py` only reads.
_GONE = {
    "data.quantiles": "columns recipe trends",
    "data.tabular": "bins columns layout linear recipe schema table trends variables",
    "data.tabular.kinds": "column invented key_spaces",
    "data.tabular.rules": "expressions rule rule_set",
    "gen": "columns fitted settings table trends",
    "gp": "calibration posterior",
}
_NAMED_TUPLES = "Expression", "Link"


class _Values(tuple[Any, ...]):
    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)


def keep_pickles_loading(hadamard: type) -> None:
    gone = [f"{package}.{name}" for package, names in _GONE.items() for name in names.split()]
    for old in *_MOVED, *gone:
        stand_in = sys.modules[f"genfast.{old}"] = types.ModuleType(f"genfast.{old}")
        vars(stand_in)["__getattr__"] = functools.partial(_find, _MOVED.get(old))
    vars(sys.modules["genfast.gen.networks.generators"])["Wiring"] = _find(None, "Wiring")
    # torch's safe_globals allows a class only under its present path.
    for old in "_hadamard", "frequencies.module":
        torch.serialization.add_safe_globals([(hadamard, f"genfast.{old}.HadamardFrequencies")])


def _find(module: str | None, name: str) -> object:
    """The class that is now in `module`, or else a bare record of the same name."""
    # Tools ask every loaded module for lower-case attributes, which must not import pandas.
    if not name.lstrip("_")[:1].isupper():
        raise AttributeError(name)
    if module:
        return pkgutil.resolve_name(f"genfast.{module}:{_RENAMED.get(name, name)}")
    return _Values if name in _NAMED_TUPLES else type(name, (), {})
