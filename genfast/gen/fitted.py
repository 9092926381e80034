"""Everything that a fit produces, and how it is laid out in a model file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from genfast.nn import EnclosingBall, FourierFeatures

from .autoencoder import Decoder, Encoder
from .generator import DefaultGenerator, seeded_weights
from .mixture import MixtureGenerator
from .presets import PresetGenerator
from .settings import Settings, as_plain
from .storage import group
from .units import Units

if TYPE_CHECKING:
    from .table import Table

# What a file of format 1 does not say.
_FORMAT_1 = {"as_bytes": False, "encoder_widths": None, "mixture_parts": None, "table": None}
# The settings that format 1 lacks.
_EARLIER_SETTINGS: dict[str, Any] = {"code_dim": 0, "autoencoder_steps": 0}


def make_ball(settings: Settings, dims: int, seed: int) -> EnclosingBall:
    """An untrained ball, for completed settings."""
    assert settings.num_frequencies is not None
    assert settings.sampling is not None
    assert settings.scale is not None
    assert settings.scale_mixture is not None
    features = FourierFeatures(
        dims,
        settings.num_frequencies,
        scale=[settings.scale] * dims,
        scale_mixture=settings.scale_mixture,
        sampling=settings.sampling,
        learn_scale=settings.learn_scale,
        seed=seed,
        dtype=torch.float32,
    )
    return EnclosingBall(features, nu=settings.nu)


@dataclass
class Fitted:
    settings: Settings  # with nothing left to choose
    units: Units
    ball: EnclosingBall
    generator: torch.nn.Module
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]
    as_tensors: bool  # whether samples are tensors, or NumPy arrays
    as_bytes: bool
    encoder: Encoder | None
    table: "Table | None"

    def to_parts(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The file's tensors and its description."""
        groups = {
            "units": self.units.state_dict(),
            "ball": self.ball.state_dict(),
            "generator": self.generator.state_dict(),
            "encoder": self.encoder.state_dict() if self.encoder else {},
            "history": self.history,
        }
        tensors = {f"{name}.{key}": t for name, part in groups.items() for key, t in part.items()}
        generator = self.generator
        return tensors, {
            "settings": as_plain(self.settings),
            "row_shape": self.units.shape,
            "as_tensors": self.as_tensors,
            "generator_class": type(generator).__name__,
            "generator_hidden": generator.hidden
            if isinstance(generator, DefaultGenerator)
            else None,
            "mixture_parts": len(generator.maps)
            if isinstance(generator, MixtureGenerator)
            else None,
            "encoder_widths": self.encoder.widths if self.encoder else None,
            "as_bytes": self.as_bytes,
            "table": self.table.describe() if self.table else None,
            "diagnostics": self.diagnostics,
        }

    @classmethod
    def from_parts(
        cls, tensors: dict[str, Tensor], about: dict[str, Any], generator: torch.nn.Module | None
    ) -> Self:
        about = _FORMAT_1 | about
        try:
            settings = Settings(**_EARLIER_SETTINGS | about["settings"])
            # Fits from before format 3 have none, whichever release saved them.
            settings.sampling = settings.sampling or "independent"
            units = Units(tuple(about["row_shape"]), tensors["units.mean"].dtype)
            units.load_state_dict(group(tensors, "units"))
            dims = settings.code_dim or len(units.mean)
            ball = make_ball(settings, dims, seed=0).requires_grad_(False)
            ball.load_state_dict(group(tensors, "ball"))
            encoder, table, class_name = None, None, about["generator_class"]
            with seeded_weights(0):
                if settings.code_dim:
                    encoder = Encoder(units, about["encoder_widths"], dims).eval()
                    encoder.requires_grad_(False).load_state_dict(group(tensors, "encoder"))
                if generator is None:
                    generator = _built_in(settings, units, about)
            if about["table"]:
                from .table import Table

                table = Table.from_description(about["table"])
            rest = [about[key] for key in ("diagnostics", "as_tensors", "as_bytes")]
        except (KeyError, TypeError, RuntimeError, AssertionError) as error:
            raise ValueError(f"the model file is damaged ({error!r})") from None
        if generator is None:
            raise ValueError(
                f"this model was trained with its own generator, a {class_name}; open it in Python "
                f"with genfast.load(path, generator={class_name}(...))"
            )
        try:
            generator.load_state_dict(group(tensors, "generator"))
        except RuntimeError as error:
            raise ValueError(
                f"the saved {class_name} does not fit the generator: {error}"
            ) from None
        history, (diagnostics, as_tensors, as_bytes) = group(tensors, "history"), rest
        networks = units, ball, generator.eval()
        return cls(settings, *networks, history, diagnostics, as_tensors, as_bytes, encoder, table)


def _built_in(settings: Settings, units: Units, about: dict[str, Any]) -> torch.nn.Module | None:
    assert settings.noise_dim is not None
    if settings.preset:
        return PresetGenerator(settings.preset, settings.noise_dim, units)
    if about["generator_hidden"] is not None:
        return DefaultGenerator(settings.noise_dim, about["generator_hidden"], units, seed=0)
    if about["mixture_parts"] is None:
        return None
    dims, decoder = settings.code_dim or len(units.mean), None
    if settings.code_dim:
        decoder = Decoder(units, about["encoder_widths"], dims).requires_grad_(False)
    return MixtureGenerator(about["mixture_parts"], dims, settings.noise_dim, units, decoder)
