"""A pickle names each class by its module, so a class that moves must stay at its old path."""

import functools
import pkgutil
import sys
import types

import torch

# Within genfast: an old module, the one that now has its classes, and any new names of those.
_MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "_hadamard": ("frequencies.module", {}),
    "data.tabular.columns": ("data.quantiles.columns", {}),
    "data.tabular.recipe": ("data.quantiles.recipe", {"TableRecipe": "QuantileRecipe"}),
    "data.tabular.trends": ("data.quantiles.trends", {}),
    "gen.autoencoder": ("gen.networks.autoencoder", {}),
    "gen.columns": ("data.quantiles.columns", {}),
    "gen.fitted": ("gen.serialization", {}),
    "gen.generator": ("gen.networks.generators", {}),
    "gen.mixture": ("gen.networks.mixture", {}),
    "gen.presets": ("gen.networks.presets", {}),
    "gen.settings": ("gen.config", {}),
    "gen.shapes": ("io.image_layout", {}),
    "gen.table": ("data.quantiles.recipe", {"Table": "QuantileRecipe"}),
    "gen.trends": ("data.quantiles.trends", {}),
    "gen.units": ("data.standardizer", {"Units": "Standardizer"}),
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
