"""The migrations of the public classes' pickled state.

Before format 7, a pickle holds an object's attributes, private objects included. Those are read
here only through `vars`, since `moved.py` gives most of them as bare records.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from genfast.gen.networks import BuiltIn
from genfast.gen.serialization import tensors_of, with_changed_networks

from . import models

State = dict[str, Any]

_BINS = "is_ordered", "lows", "highs", "shares", "starts", "peaks", "empty_share"
# The attributes that a class gained before format 7, with the values that keep its results.
_GAINED: dict[str, State] = {
    "genfast.nn.FourierFeatures": {
        "cosine_only": False,
        "normalize": True,
        "_first_scale": None,
        "_drawing": (),
    },
    "genfast.nn.SignProjection": {"_drawing": ()},
    "genfast.sklearn.SVDD": {
        "false_alarm_rate": None,
        "kernel": "rbf",
        "_is_laplacian": False,
        "_is_density": False,
    },
}


def migrated(kind: type, state: State, version: int) -> State:
    # The user's class may derive from a public one.
    names = [f"{each.__module__}.{each.__name__}" for each in kind.__mro__]
    for step in _STEPS[version - 6 :]:
        for name in names:
            state = step(name, state)
    return state


def _from_6(name: str, state: State) -> State:
    if name == "genfast.GEN":
        return _gen(state)
    if name.startswith("genfast.sklearn.FourierGP"):
        return _gaussian_process(state)
    return _GAINED.get(name, {}) | state


def _from_7(name: str, state: State) -> State:
    if name == "genfast.sklearn.FourierGPRegressor":
        state["noise_std"] = None
    if name.startswith("genfast.sklearn.FourierGP") and (posterior := state.get("_posterior")):
        state |= _on_numbers_alone(posterior, state.get("feature_names_in_"))
    if name == "genfast.GEN" and (fitted := state.get("_fitted")):
        models.migrate(fitted["about"], 7)
    return models.without_former_default(state) if name == "genfast.GEN" else state


_STEPS: list[Callable[[str, State], State]] = [_from_6, _from_7]


def _gaussian_process(state: State) -> State:
    if "_posterior" in state:
        whole = vars(state["_posterior"])
        state["_posterior"] = {"parts": [whole], "order": np.arange(len(whole["center"]))}
    if "_link" in state:
        state["_link"] = dict(zip(("slope", "power", "softness"), state["_link"], strict=True))
    return state


def _on_numbers_alone(posterior: State, names: Any) -> State:
    """A process of format 7 had a smooth kernel, one level of noise, and no basis."""
    parts, none = [dict(part) for part in posterior["parts"]], np.zeros(0)
    dims = len(knots := parts[0]["knots"])
    for part in parts:
        part["space"] = {name: part.pop(name) for name in ("knots", "table")} | {
            "levels": np.zeros(dims, np.int64),
            "embedding": np.zeros((0, 0)),
            "roughness": np.array([0.0, 1, 1]),
            "kept": none.astype(np.int64),
            "means": none,
            "scales": none,
            "noise": np.zeros(1 + 3 * dims),
        }
    columns: State = {"kinds": ["numbers"] * dims, "codes": {}, "with_gaps": [], "cycles": []}
    columns["names"] = None if names is None else names.tolist()
    return {
        "_posterior": posterior | {"parts": parts, "kinds": ["features"] * len(parts)},
        "_columns": columns | {"stand_ins": knots[:, [12, *range(5, 20)]].T},
    }


def _gen(state: State) -> State:
    shown, fitted = state.pop("_shown", None), state.get("_fitted")
    if fitted is None:
        return state | {"_fitted": None}
    fit = dict(vars(fitted))
    state["_fitted"] = stored = _stored(fit)
    about, used = stored["about"], stored["about"]["settings"]
    ours = _as_json({name: state.get(name) for name in used})
    # A loaded model had the values that its fit chose, in place of the None that it was given.
    if shown is not None:
        left_out = [name for name, value in shown.items() if ours[name] == value]
    elif None not in (ours["scale"], ours["scale_mixture"], ours["autoencoder_steps"]):
        chosen = (name for name in used if about["asked"].get(name) is None)
        left_out = [name for name in chosen if ours[name] == used[name]]
    else:
        left_out = []
        if fit.get("asked") is None:
            about["asked"] = used | {name: None for name in used if ours[name] is None}
    if isinstance(state["generator"], BuiltIn):
        del state["generator"]
    return state | dict.fromkeys(left_out)


def _stored(fit: State) -> State:
    """A fit as `serialization.pickled` gives it. At first it had its recipe's attributes."""
    recipe = vars(fit["recipe"]) if "recipe" in fit else fit | {"standardizer": fit["units"]}
    units, generator, encoder = recipe["standardizer"], fit["generator"], fit["encoder"]
    own = {} if isinstance(generator, BuiltIn) else {"generator": generator}
    about = {
        "settings": fit["settings"],
        "asked": fit.get("asked"),
        "source_checksum": fit.get("source_checksum"),
        "row_shape": units.shape,
        "generator_class": type(generator).__name__,
        **({} if own else generator.describe()),
        "encoder_widths": getattr(encoder, "widths", None),
        "labels": fit.get("labels"),
        "wiring": fit.get("wiring"),
        "columns": recipe.get("column_names"),
        "diagnostics": fit["diagnostics"],
        "as_tensors": recipe["as_tensors"],
        "as_bytes": recipe.get("as_bytes"),
        "levels": recipe.get("_levels"),
        "table": _table(vars(fit["table"]) if fit.get("table") else recipe),
    }
    if (network := getattr(encoder, "network", None)) is not None:
        own["encoder"] = network
        about["own_encoder"] = {"class": type(network).__name__, "dims": len(encoder.units.mean)}
    models.migrate(about := _as_json(about), version=1)
    tensors = tensors_of(units, fit["ball"], generator, encoder, fit["history"])
    stored = {"about": about, "tensors": tensors, "own": own}
    return with_changed_networks(stored, generator, fit["ball"])


def _table(recipe: Mapping[str, Any]) -> State | None:
    if "trends" in recipe:
        return {"columns": recipe["columns"], "trends": recipe["trends"]}
    if "layout" not in recipe:
        return None
    layout = vars(recipe["layout"])
    schema, variables = vars(layout["schema"]), map(vars, layout["variables"])
    columns = [{"kind": type(each).__name__.lower(), **vars(each)} for each in schema["columns"]]
    return layout | {
        "schema": schema | {"columns": columns},
        "rules": [_rule(vars(rule)) for rule in layout["rules"]._rules],
        # Bins also have cached arrays.
        "variables": [v | {"bins": {k: vars(v["bins"])[k] for k in _BINS}} for v in variables],
    }


def _rule(rule: State) -> State:
    if (entries := rule.get("entries")) is None:
        return {"text": rule["text"]}
    return {"text": rule["text"], "entries": np.where(np.isinf(entries), np.array(None), entries)}


def _as_json(value: Any) -> Any:
    def plain(each: Any) -> Any:
        return each.tolist() if hasattr(each, "tolist") else vars(each)

    return json.loads(json.dumps(value, default=plain))
