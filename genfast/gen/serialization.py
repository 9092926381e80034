"""All that a fit produces, and how a file or a pickle holds it as tensors and a description."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from genfast._utils.tensors import seeded_weights, without_autocast
from genfast.data import ArrayRecipe, Labels, Rows, Standardizer, recipe_of
from genfast.io.tensors import fill, group, read, write
from genfast.nn import EnclosingBall

from .config import ResolvedSettings, Settings, as_plain, make_ball
from .networks import (
    Adapter,
    BuiltIn,
    Clusters,
    ConvolutionalGenerator,
    Decoder,
    DefaultGenerator,
    Encoder,
    FrozenEncoder,
    MixtureGenerator,
    has_own_code,
    presets,
)
from .recipe import GeneratorRecipe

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
    requested: Settings
    source_checksum: int | None  # of the data, if the fit had a checkpoint
    labels: Labels | None
    adapter: Adapter

    def scores(self, rows: Rows) -> Tensor:
        to_ball, far = self.encoder or self.recipe.standardizer.to_standard, _FARTHEST_UNITS
        with without_autocast(rows.device):
            points = (to_ball(chunk).nan_to_num(far).clamp(-far, far) for chunk in rows.chunks())
            return torch.cat([self.ball(chunk) for chunk in points])

    @property
    def own_networks(self) -> dict[str, nn.Module]:
        """The user's, by their role."""
        own = {} if isinstance(self.generator, BuiltIn) else {"generator": self.generator}
        if isinstance(self.encoder, FrozenEncoder):
            own["encoder"] = self.encoder.network
        return own


def save(fitted: Fitted, path: Path) -> None:
    stored = _stored(fitted)
    own = _joined({role: network.state_dict() for role, network in stored["own"].items()})
    write(path, stored["tensors"] | own, stored["about"])


def load(path: Path, own: dict[str, nn.Module], device: torch.device) -> Fitted:
    """`own` has the user's networks by their role. Their weights are filled in."""
    tensors, about = read(path)
    try:
        classes = {"generator": about["generator_class"]}
        classes["encoder"] = (about["own_encoder"] or {}).get("class")
        _require_own_networks(own, classes, has_own_generator(about))
        fitted = _rebuilt(tensors, about, own)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged ({error!r})") from None
    for role, network in own.items():
        _fill(network, role, classes[role], tensors, path)
    fitted.generator.eval()
    for module in fitted.recipe.standardizer, fitted.ball, fitted.generator, fitted.encoder:
        if module is not None:
            module.to(device)
    return fitted


def pickled(fitted: Fitted) -> dict[str, Any]:
    return with_changed_networks(_stored(fitted), fitted.generator, fitted.ball)


def with_changed_networks(
    stored: dict[str, Any], generator: nn.Module, ball: EnclosingBall
) -> dict[str, Any]:
    """A network that the user has pruned, cast, frozen or hooked would not be rebuilt as it is,
    so it stays whole, as the user's own do."""
    changed = {"generator": generator, "ball": ball}
    # Its tensors may not even fit.
    with contextlib.suppress(KeyError, TypeError, RuntimeError):
        twin = unpickled(stored)
        changed = {
            role: network
            for role, network in changed.items()
            if _outline(network) != _outline(getattr(twin, role))
        }
    return stored | {"own": stored["own"] | changed}


def _outline(network: nn.Module) -> object:
    tensors = [*network.named_parameters(), *network.named_buffers()]
    types = {name: (tensor.dtype, tensor.requires_grad) for name, tensor in tensors}
    return repr(network), types, has_own_code(network)


def _stored(fitted: Fitted) -> dict[str, Any]:
    """What a file holds, as plain data. The user's networks stay whole."""
    generator, encoder, recipe = fitted.generator, fitted.encoder, fitted.recipe
    own_encoder = None
    if isinstance(encoder, FrozenEncoder):
        own_encoder = {"class": type(encoder.network).__name__, "dims": len(encoder.units.mean)}
    about = {
        "settings": as_plain(fitted.settings),
        "asked": as_plain(fitted.requested),
        "source_checksum": fitted.source_checksum,
        "row_shape": recipe.standardizer.shape,
        "generator_class": type(generator).__name__,
        **(generator.describe() if isinstance(generator, BuiltIn) else {}),
        "encoder_widths": encoder.widths if isinstance(encoder, Encoder) else None,
        "own_encoder": own_encoder,
        "labels": fitted.labels and asdict(fitted.labels),
        "wiring": asdict(fitted.adapter),
        "columns": recipe.column_names,
        "diagnostics": fitted.diagnostics,
        **recipe.describe(),
    }
    return {
        "about": json.loads(json.dumps(about)),
        "tensors": tensors_of(recipe.standardizer, fitted.ball, generator, encoder, fitted.history),
        "own": fitted.own_networks,
    }


def unpickled(stored: dict[str, Any]) -> Fitted:
    """The networks take the very tensors, and so have their types and their device."""
    fitted = _rebuilt(stored["tensors"], stored["about"], stored["own"], assign=True)
    if isinstance(fitted.generator, BuiltIn):
        # For the buffers that are not stored.
        fitted.generator.to(next(fitted.generator.parameters()).device)
    return fitted


def tensors_of(
    units: Standardizer,
    ball: EnclosingBall,
    generator: nn.Module,
    encoder: Encoder | FrozenEncoder | None,
    history: dict[str, Tensor],
) -> dict[str, Tensor]:
    """Without those of the user's networks."""
    modules: dict[str, nn.Module] = {"units": units, "ball": ball}
    if isinstance(generator, BuiltIn):
        modules["generator"] = generator
    if isinstance(encoder, FrozenEncoder):
        modules["encoder_units"] = encoder.units
    elif encoder:
        modules["encoder"] = encoder
    groups = {name: module.state_dict() for name, module in modules.items()}
    return _joined(groups | {"history": history})


def has_own_generator(about: dict[str, Any]) -> bool:
    sizes = map(
        about.get, ("generator_hidden", "generator_widths", "mixture_parts", "table_network")
    )
    return not about["settings"]["preset"] and all(size is None for size in sizes)


def _joined(groups: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{name}.{key}": t for name, part in groups.items() for key, t in part.items()}


def _require_own_networks(
    own: dict[str, nn.Module], classes: dict[str, str], needs_generator: bool
) -> None:
    needed = {"generator": needs_generator, "encoder": classes["encoder"]}
    if missing := [role for role in needed if needed[role] and role not in own]:
        owned = " and ".join(f"{role}, a {classes[role]}" for role in missing)
        arguments = ", ".join(f"{role}={classes[role]}(...)" for role in missing)
        raise ValueError(
            f"this model was trained with its own {owned}; open it in Python with "
            f"genfast.load(path, {arguments})"
        )
    if "encoder" in own and not needed["encoder"]:
        raise ValueError("this model was not trained with an encoder of yours; leave out `encoder`")


def _rebuilt(
    tensors: dict[str, Tensor],
    about: dict[str, Any],
    own: dict[str, nn.Module],
    assign: bool = False,
) -> Fitted:
    """The networks in `own` are left as they are."""
    settings = cast(ResolvedSettings, Settings(**about["settings"]))
    labels, adapter = about["labels"] and Labels(**about["labels"]), Adapter(**about["wiring"])
    encoded, history = (about["own_encoder"] or {}).get("dims"), group(tensors, "history")
    # These decide their own types, or have no module to be compared with.
    for key in "units.mean", *(f"history.{name}" for name in history):
        if not tensors[key].is_floating_point() or tensors[key].ndim != 1:
            raise TypeError(f"{key} is {tensors[key].dtype}, of shape {[*tensors[key].shape]}")
    standardizer = Standardizer(tuple(about["row_shape"]), tensors["units.mean"].dtype)
    fill(standardizer, group(tensors, "units"), assign)
    recipe = recipe_of(standardizer, about)
    if not isinstance(ball := own.get("ball"), EnclosingBall):
        ball = make_ball(settings, encoded or settings.code_dim or len(standardizer.mean), seed=0)
        fill(ball.requires_grad_(False), group(tensors, "ball"), assign)
    encoder: Encoder | FrozenEncoder | None = None
    with seeded_weights(0):
        if settings.code_dim:
            encoder = Encoder(standardizer, about["encoder_widths"], settings.code_dim).eval()
            fill(encoder.requires_grad_(False), group(tensors, "encoder"), assign)
        elif encoded:
            encoder = FrozenEncoder(own["encoder"], standardizer.shape, encoded)
            fill(encoder.units, group(tensors, "encoder_units"), assign)
        if (generator := own.get("generator")) is None:
            generator = _built_in(settings, recipe, labels, tensors, about).eval()
            fill(generator, group(tensors, "generator"), assign)
    history = {name: values.cpu() for name, values in history.items()}
    rest = about["diagnostics"], Settings(**about["asked"]), about["source_checksum"]
    return Fitted(settings, recipe, encoder, ball, generator, history, *rest, labels, adapter)


def _fill(
    network: nn.Module, role: str, class_name: object, tensors: dict[str, Tensor], path: Path
) -> None:
    try:
        fill(network, group(tensors, role))
    except TypeError as error:
        raise ValueError(f"{path} is damaged, or is of another {role}: {error}") from None
    except RuntimeError as error:
        raise ValueError(f"the saved {class_name} does not fit the {role}: {error}") from None


def _built_in(
    settings: ResolvedSettings,
    recipe: ArrayRecipe,
    labels: Labels | None,
    tensors: dict[str, Tensor],
    about: dict[str, Any],
) -> nn.Module:
    if isinstance(recipe, GeneratorRecipe):
        return recipe.network(labels, *about["table_network"])
    standardizer, classes = recipe.standardizer, len(labels or ())
    inputs = settings.noise_dim + classes
    if settings.preset:
        return presets.PresetGenerator(settings.preset, inputs, standardizer)
    if about.get("generator_hidden") is not None:
        return DefaultGenerator(inputs, about["generator_hidden"], standardizer)
    if about.get("generator_widths") is not None:
        return ConvolutionalGenerator(inputs, about["generator_widths"], standardizer)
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
