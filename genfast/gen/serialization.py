"""All that a fit produces, and how a file holds it as tensors and a description."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from genfast._utils.tensors import seeded_weights, without_autocast
from genfast.data import ArrayRecipe, Labels, Rows, Standardizer, recipe_of
from genfast.io.tensors import fill, group, read, write
from genfast.nn import EnclosingBall

from .config import ResolvedSettings, Settings, as_plain, filled, make_ball
from .networks import (
    Adapter,
    BuiltIn,
    Clusters,
    Decoder,
    DefaultGenerator,
    Encoder,
    FrozenEncoder,
    MixtureGenerator,
    presets,
)
from .requested import inferred

# What files of earlier formats do not say. A pickled fit may lack `sampling` in any format.
_EARLIER: dict[str, Any] = {"as_bytes": False, "encoder_widths": None, "mixture_parts": None}
_EARLIER |= dict.fromkeys(["table", "levels", "asked", "source_checksum", "labels", "own_encoder"])
_EARLIER |= {"table_network": None, "generator_hidden": None}
_EARLIER |= {"wiring": {}, "columns": None, "mixture_width": MixtureGenerator.width}
_EARLIER_SETTINGS = {"code_dim": 0, "autoencoder_steps": 0, "sampling": "independent"}
_EARLIER_SETTINGS |= {"trained_frequencies": 0, "likelihood_steps": 0}

# Rows this far off are all outside alike, and the phases of farther ones would overflow.
_FARTHEST_UNITS = 1e20


@dataclass
class Fitted:
    settings: ResolvedSettings
    recipe: ArrayRecipe
    encoder: Encoder | FrozenEncoder | None
    ball: EnclosingBall
    generator: torch.nn.Module
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]
    requested: Settings | None = None  # earlier releases kept only `settings`
    source_checksum: int | None = None  # of the data, if the fit had a checkpoint
    labels: Labels | None = None
    adapter: Adapter = Adapter()  # noqa: RUF009 (it is frozen)

    def scores(self, rows: Rows) -> Tensor:
        to_ball, far = self.encoder or self.recipe.standardizer.to_standard, _FARTHEST_UNITS
        with without_autocast(rows.device):
            points = (to_ball(chunk).nan_to_num(far).clamp(-far, far) for chunk in rows.chunks())
            return torch.cat([self.ball(chunk) for chunk in points])

    def left_open(self) -> list[str]:
        """The settings whose values the fit chose."""
        requested = self.requested or inferred(
            self.settings, not isinstance(self.generator, BuiltIn)
        )
        return [name for name, value in as_plain(requested).items() if value is None]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "recipe" not in state:  # a pickle that holds the recipe's parts
            parts = map(state.pop, ("units", "as_tensors", "as_bytes", "table"))
            state["recipe"] = recipe_of(*parts)
        names = {"asked": "requested", "wiring": "adapter"}
        self.__dict__.update({names.get(name, name): value for name, value in state.items()})


def save(fitted: Fitted, path: Path) -> None:
    generator, encoder, standardizer = fitted.generator, fitted.encoder, fitted.recipe.standardizer
    modules = {"units": standardizer, "ball": fitted.ball, "generator": generator}
    own_encoder = None
    if isinstance(encoder, FrozenEncoder):
        modules |= {"encoder": encoder.network, "encoder_units": encoder.units}
        own_encoder = {"class": type(encoder.network).__name__, "dims": len(encoder.units.mean)}
    elif encoder:
        modules["encoder"] = encoder
    groups = {name: module.state_dict() for name, module in modules.items()}
    groups["history"] = fitted.history
    about = {
        "settings": as_plain(fitted.settings),
        "asked": fitted.requested and as_plain(fitted.requested),
        "source_checksum": fitted.source_checksum,
        "row_shape": standardizer.shape,
        "generator_class": type(generator).__name__,
        **(generator.describe() if isinstance(generator, BuiltIn) else {}),
        "encoder_widths": encoder.widths if isinstance(encoder, Encoder) else None,
        "own_encoder": own_encoder,
        "labels": fitted.labels and asdict(fitted.labels),
        "wiring": asdict(fitted.adapter),
        "columns": fitted.recipe.column_names,
        "diagnostics": fitted.diagnostics,
    }
    tensors = {f"{name}.{key}": t for name, part in groups.items() for key, t in part.items()}
    write(path, tensors, about | fitted.recipe.describe())


def load(
    path: Path,
    generator: nn.Module | None,
    own_encoder: nn.Module | None,
    device: torch.device | str,
) -> Fitted:
    for role, network in ("generator", generator), ("encoder", own_encoder):
        if not isinstance(network, nn.Module | None):
            raise TypeError(f"{role} must be a torch.nn.Module, not {type(network).__name__}")
    tensors, about = read(path)
    about = _EARLIER | about
    encoder: Encoder | FrozenEncoder | None = None
    try:
        settings = filled(Settings(**about["settings"]), **_EARLIER_SETTINGS)
        settings = filled(settings, step_frequencies=settings.num_frequencies)
        labels, adapter = about["labels"] and Labels(**about["labels"]), Adapter(**about["wiring"])
        encoder_class, encoded = map((about["own_encoder"] or {}).get, ("class", "dims"))
        requested, history = (
            about["asked"] and Settings(**about["asked"]),
            group(tensors, "history"),
        )
        # These decide their own types, or have no module to be compared with.
        for key in "units.mean", *(f"history.{name}" for name in history):
            if not tensors[key].is_floating_point() or tensors[key].ndim != 1:
                raise TypeError(f"{key} is {tensors[key].dtype}, of shape {[*tensors[key].shape]}")
        standardizer = Standardizer(tuple(about["row_shape"]), tensors["units.mean"].dtype)
        fill(standardizer, group(tensors, "units"))
        kind = (about[key] for key in ("as_tensors", "as_bytes", "table", "levels"))
        recipe = recipe_of(standardizer, *kind)
        recipe.column_names = about["columns"]
        ball = make_ball(settings, encoded or settings.code_dim or len(standardizer.mean), seed=0)
        fill(ball.requires_grad_(False), group(tensors, "ball"))
        with seeded_weights(0):
            if settings.code_dim:
                encoder = Encoder(standardizer, about["encoder_widths"], settings.code_dim).eval()
                fill(encoder.requires_grad_(False), group(tensors, "encoder"))
            elif encoded and own_encoder is not None:
                encoder = FrozenEncoder(own_encoder, standardizer.shape, encoded)
                fill(encoder.units, group(tensors, "encoder_units"))
            if generator is None and about["table_network"]:
                generator = cast(Any, recipe).network(labels, *about["table_network"])
            elif generator is None:
                generator = _built_in(settings, standardizer, adapter.classes, tensors, about)
        class_name, diagnostics = about["generator_class"], about["diagnostics"]
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged ({error!r})") from None
    missing = {"generator": generator is None and class_name}
    missing |= {"encoder": own_encoder is None and encoder_class}
    if missing := {role: name for role, name in missing.items() if name}:
        owned = " and ".join(f"{role}, a {name}" for role, name in missing.items())
        arguments = ", ".join(f"{role}={name}(...)" for role, name in missing.items())
        raise ValueError(
            f"this model was trained with its own {owned}; open it in Python with "
            f"genfast.load(path, {arguments})"
        )
    assert generator is not None
    if own_encoder is not None and not encoded:
        raise ValueError("this model was not trained with an encoder of yours; leave out `encoder`")
    _fill(generator.eval(), "generator", class_name, tensors, path)
    if own_encoder is not None:
        _fill(own_encoder, "encoder", encoder_class, tensors, path)
    for module in standardizer, ball, generator, *([encoder] if encoder else []):
        module.to(device)
    rest = requested, about["source_checksum"], labels, adapter
    return Fitted(settings, recipe, encoder, ball, generator, history, diagnostics, *rest)


def _fill(
    network: nn.Module, role: str, class_name: object, tensors: dict[str, Tensor], path: Path
) -> None:
    try:
        fill(network, group(tensors, role))
    except TypeError as error:
        raise ValueError(f"{path} is damaged, or is of another {role}: {error}") from None
    except RuntimeError as error:
        if isinstance(network, BuiltIn):
            raise ValueError(f"{path} is damaged, or does not fit the {role}: {error}") from None
        raise ValueError(f"the saved {class_name} does not fit the {role}: {error}") from None


def _built_in(
    settings: ResolvedSettings,
    standardizer: Standardizer,
    classes: int,
    tensors: dict[str, Tensor],
    about: dict[str, Any],
) -> nn.Module | None:
    inputs = settings.noise_dim + classes
    if settings.preset:
        return presets.PresetGenerator(settings.preset, inputs, standardizer)
    if about["generator_hidden"] is not None:
        return DefaultGenerator(inputs, about["generator_hidden"], standardizer)
    if about["mixture_parts"] is None:
        return None
    parts, dims = about["mixture_parts"], settings.code_dim or len(standardizer.mean)
    maps = torch.zeros(parts, settings.noise_dim + 1, dims, dtype=torch.float32)
    # They are filled in later, which refuses any that are not floats of these shapes.
    if (saved := tensors["generator.maps"]).is_floating_point():
        maps = maps.to(saved.dtype)
    firsts = torch.zeros(classes + 1, dtype=torch.int64) if classes else None
    start, decoder = Clusters(maps, maps.new_zeros(parts - 1), firsts), None
    if settings.code_dim:
        decoder = Decoder(standardizer, about["encoder_widths"], settings.code_dim)
    mixture = MixtureGenerator(start, standardizer, decoder and decoder.requires_grad_(False))
    mixture.width = about["mixture_width"]
    return mixture
