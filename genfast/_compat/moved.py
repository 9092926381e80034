"""A pickle names each class by its module, so a class that moves must stay at its old path."""

import functools
import pkgutil
import sys
import types

import torch

# Within genfast: an old module, the one that now has its classes, and any new names of those.
_MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "_hadamard": ("frequencies.module", {}),
    "data.tabular.columns": ("_compat.quantiles.columns", {}),
    "data.tabular.recipe": ("_compat.quantiles.recipe", {"TableRecipe": "QuantileRecipe"}),
    "data.tabular.trends": ("_compat.quantiles.trends", {}),
    "data.tabular.table": ("tables.model.recipe", {}),
    "evaluation.datasets": ("evaluation.row_sets", {"Column": "MeasuredColumn"}),
    "gen.autoencoder": ("gen.networks.autoencoder", {}),
    "gen.columns": ("_compat.quantiles.columns", {}),
    "gen.fitted": ("gen.serialization", {}),
    "gen.generator": ("gen.networks.generators", {}),
    "gen.mixture": ("gen.networks.mixture", {}),
    "gen.presets": ("gen.networks.presets", {}),
    "gen.settings": ("gen.config", {}),
    "gen.shapes": ("io.image_layout", {}),
    "gen.table": ("_compat.quantiles.recipe", {"Table": "QuantileRecipe"}),
    "gen.trends": ("_compat.quantiles.trends", {}),
    "gen.units": ("data.standardizer", {"Units": "Standardizer"}),
}
# An old package, a new one, and the modules that went from one to the other.
_MOVED_TOGETHER = [
    ("data.quantiles", "_compat.quantiles", "columns recipe trends"),
    ("data.tabular", "tables", "bins linear schema"),
    ("data.tabular", "tables.model", "layout variables"),
    ("data.tabular.kinds", "tables.columns", "category column grid number number_format storage"),
    ("data.tabular.kinds", "tables.columns.identifiers", "invented key_spaces"),
    ("data.tabular.kinds", "tables.columns.times", "calendar date date_format"),
    ("data.tabular.kinds", "tables.columns.times", "duration duration_format seconds"),
    ("data.tabular.rules", "tables.rules", "expressions rule rule_set"),
    ("gen.networks", "tables.model", "autoregressive column_group"),
    ("gp", "sklearn._gp", "calibration posterior"),
]
_MOVED |= {
    f"{old}.{module}": (f"{new}.{module}", {})
    for old, new, modules in _MOVED_TOGETHER
    for module in modules.split()
}


def keep_pickles_loading(hadamard: type) -> None:
    for old, (new, renamed) in _MOVED.items():
        stand_in = sys.modules[f"genfast.{old}"] = types.ModuleType(f"genfast.{old}")
        vars(stand_in)["__getattr__"] = functools.partial(_find, new, renamed)
    # torch's safe_globals allows a class only under its present path.
    torch.serialization.add_safe_globals([(hadamard, "genfast._hadamard.HadamardFrequencies")])


def _find(module: str, renamed: dict[str, str], name: str) -> object:
    # Tools ask every loaded module for lower-case attributes, which must not import pandas.
    if not name.lstrip("_")[:1].isupper():
        raise AttributeError(name)
    return pkgutil.resolve_name(f"genfast.{module}:{renamed.get(name, name)}")
