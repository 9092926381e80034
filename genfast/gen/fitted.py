"""Everything that a fit produces, and how it is laid out in a model file."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from genfast.nn import EnclosingBall, FourierFeatures

from .data import Units
from .generator import DefaultGenerator
from .settings import Settings, as_plain


def make_ball(settings: Settings, dims: int, seed: int) -> EnclosingBall:
    """An untrained ball, for completed settings."""
    assert settings.num_frequencies is not None
    assert settings.scale is not None
    assert settings.scale_mixture is not None
    features = FourierFeatures(
        dims,
        settings.num_frequencies,
        scale=[settings.scale] * dims,
        scale_mixture=settings.scale_mixture,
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

    def to_parts(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The file's tensors and its description."""
        groups = {
            "units": self.units.state_dict(),
            "ball": self.ball.state_dict(),
            "generator": self.generator.state_dict(),
            "history": self.history,
        }
        tensors = {f"{name}.{key}": t for name, group in groups.items() for key, t in group.items()}
        is_default = isinstance(self.generator, DefaultGenerator)
        return tensors, {
            "settings": as_plain(self.settings),
            "row_shape": self.units.shape,
            "as_tensors": self.as_tensors,
            "generator_class": type(self.generator).__name__,
            "generator_hidden": self.generator.hidden if is_default else None,
            "diagnostics": self.diagnostics,
        }

    @classmethod
    def from_parts(
        cls, tensors: dict[str, Tensor], about: dict[str, Any], generator: torch.nn.Module | None
    ) -> Self:
        def group(name: str) -> dict[str, Tensor]:
            parts = ((key.partition("."), tensor) for key, tensor in tensors.items())
            return {key: tensor for (head, _, key), tensor in parts if head == name}

        try:
            settings = Settings(**about["settings"])
            units = Units(tuple(about["row_shape"]), tensors["units.mean"].dtype)
            units.load_state_dict(group("units"))
            ball = make_ball(settings, len(units.mean), seed=0).requires_grad_(False)
            ball.load_state_dict(group("ball"))
            class_name, hidden = about["generator_class"], about["generator_hidden"]
            if generator is None and hidden is not None:
                generator = DefaultGenerator(settings.noise_dim, hidden, units, seed=0)
            rest = group("history"), about["diagnostics"], about["as_tensors"]
        except (KeyError, TypeError, RuntimeError, AssertionError) as error:
            raise ValueError(f"the model file is damaged ({error!r})") from None
        if generator is None:
            raise ValueError(
                f"this model was trained with its own generator, a {class_name}; open it in Python "
                f"with genfast.load(path, generator={class_name}(...))"
            )
        try:
            generator.load_state_dict(group("generator"))
        except RuntimeError as error:
            raise ValueError(
                f"the saved {class_name} does not fit the generator: {error}"
            ) from None
        return cls(settings, units, ball, generator.eval(), *rest)
