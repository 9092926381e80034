"""All that a fit produces, and how a file holds it as tensors and a description."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from genfast._utils.tensors import seeded_weights
from genfast.data import ArrayRecipe, Standardizer, recipe_of
from genfast.io.tensors import group, read, write
from genfast.nn import EnclosingBall

from .config import Chosen, Settings, as_plain, filled, make_ball
from .networks import Clusters, Decoder, DefaultGenerator, Encoder, MixtureGenerator, presets

# What files of earlier formats do not say. A pickled fit may lack `sampling` in any format.
_EARLIER = {"as_bytes": False, "encoder_widths": None, "mixture_parts": None, "table": None}
_EARLIER_SETTINGS = {"code_dim": 0, "autoencoder_steps": 0, "sampling": "independent"}


@dataclass
class Fitted:
    settings: Chosen
    recipe: ArrayRecipe
    encoder: Encoder | None
    ball: EnclosingBall
    generator: torch.nn.Module
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "recipe" not in state:  # a pickle that holds the recipe's parts
            parts = map(state.pop, ("units", "as_tensors", "as_bytes", "table"))
            state["recipe"] = recipe_of(*parts)
        self.__dict__.update(state)


def save(fitted: Fitted, path: Path) -> None:
    generator, encoder, standardizer = fitted.generator, fitted.encoder, fitted.recipe.standardizer
    modules = {"units": standardizer, "ball": fitted.ball, "generator": generator}
    groups = {name: module.state_dict() for name, module in modules.items()}
    groups |= {"encoder": encoder.state_dict() if encoder else {}, "history": fitted.history}
    about = {
        "settings": as_plain(fitted.settings),
        "row_shape": standardizer.shape,
        "generator_class": type(generator).__name__,
        "generator_hidden": generator.hidden if isinstance(generator, DefaultGenerator) else None,
        "mixture_parts": len(generator.maps) if isinstance(generator, MixtureGenerator) else None,
        "encoder_widths": encoder.widths if encoder else None,
        "diagnostics": fitted.diagnostics,
    }
    tensors = {f"{name}.{key}": t for name, part in groups.items() for key, t in part.items()}
    write(path, tensors, about | fitted.recipe.describe())


def load(path: Path, generator: nn.Module | None, device: torch.device | str) -> Fitted:
    tensors, about = read(path)
    about, encoder = _EARLIER | about, None
    try:
        settings = filled(Settings(**about["settings"]), **_EARLIER_SETTINGS)
        standardizer = Standardizer(tuple(about["row_shape"]), tensors["units.mean"].dtype)
        standardizer.load_state_dict(group(tensors, "units"))
        recipe = recipe_of(standardizer, about["as_tensors"], about["as_bytes"], about["table"])
        ball = make_ball(settings, settings.code_dim or len(standardizer.mean), seed=0)
        ball.requires_grad_(False).load_state_dict(group(tensors, "ball"))
        with seeded_weights(0):
            if settings.code_dim:
                encoder = Encoder(standardizer, about["encoder_widths"], settings.code_dim).eval()
                encoder.requires_grad_(False).load_state_dict(group(tensors, "encoder"))
            if generator is None:
                generator = _built_in(settings, standardizer, tensors, about)
        class_name, diagnostics = about["generator_class"], about["diagnostics"]
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"the model file is damaged ({error!r})") from None
    if generator is None:
        raise ValueError(
            f"this model was trained with its own generator, a {class_name}; open it in Python "
            f"with genfast.load(path, generator={class_name}(...))"
        )
    try:
        generator.eval().load_state_dict(group(tensors, "generator"))
    except RuntimeError as error:
        raise ValueError(f"the saved {class_name} does not fit the generator: {error}") from None
    for module in standardizer, ball, generator, *([encoder] if encoder else []):
        module.to(device)
    history = group(tensors, "history")
    return Fitted(settings, recipe, encoder, ball, generator, history, diagnostics)


def _built_in(
    settings: Chosen, standardizer: Standardizer, tensors: dict[str, Tensor], about: dict[str, Any]
) -> nn.Module | None:
    if settings.preset:
        return presets.PresetGenerator(settings.preset, settings.noise_dim, standardizer)
    if about["generator_hidden"] is not None:
        return DefaultGenerator(settings.noise_dim, about["generator_hidden"], standardizer)
    if about["mixture_parts"] is None:
        return None
    start, decoder = Clusters(tensors["generator.maps"], tensors["generator.bounds"]), None
    if settings.code_dim:
        decoder = Decoder(standardizer, about["encoder_widths"], settings.code_dim)
    return MixtureGenerator(start, standardizer, decoder and decoder.requires_grad_(False))
