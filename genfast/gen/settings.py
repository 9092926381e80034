"""The trainer's settings. Their names are also those of `genfast train`'s options."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from genfast._checks import (
    require_amount,
    require_choice,
    require_count,
    require_seed,
    require_share,
)
from genfast._spectra import Sampling

Noise = Literal["mixed", "normal", "uniform"]
Preset = Literal["1d", "mnist", "frey", "conv"]
_LEAST = {
    "code_dim": 0,
    "autoencoder_steps": 0,
    "noise_dim": 1,
    "num_frequencies": 1,
    "generator_steps": 0,
    "batch_size": 2,
}


@dataclass(kw_only=True, eq=False)
class Settings:
    preset: Preset | None = None
    code_dim: int | None = None
    autoencoder_steps: int | None = None
    noise: Noise | None = None
    noise_dim: int | None = None
    num_frequencies: int | None = None
    sampling: Sampling | None = None
    scale: float | None = None
    scale_mixture: Sequence[float] | None = None
    learn_scale: bool | Literal["shape"] = "shape"
    nu: float = 0.02
    hinge_weight: float = 0.01
    coarse_to_fine: bool | None = None
    ball_steps: int = 400
    generator_steps: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        require_choice("noise", self.noise, (None, *get_args(Noise)))
        require_choice("learn_scale", self.learn_scale, (False, True, "shape"))
        require_choice("preset", self.preset, (None, *get_args(Preset)))
        require_choice("sampling", self.sampling, (None, *get_args(Sampling)))
        if self.sampling == "hadamard" and self.coarse_to_fine:
            raise ValueError(
                "coarse_to_fine sorts the frequencies, so sampling cannot be 'hadamard'; "
                "set it to 'independent'"
            )
        for name, least in _LEAST.items():
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least)
        if self.scale is not None:
            require_amount("scale", self.scale)
        for factor in () if self.scale_mixture is None else self.scale_mixture:
            require_amount("each entry of scale_mixture", factor)
        require_share("nu", self.nu)
        require_amount("hinge_weight", self.hinge_weight, zero_allowed=True)
        require_count("ball_steps", self.ball_steps, 0)
        if self.lr is not None:
            require_amount("lr", self.lr)
        require_seed(self.seed)


def as_plain(settings: Settings) -> dict[str, Any]:
    """The settings in JSON's types, whatever NumPy types they were given in."""
    values = {field.name: getattr(settings, field.name) for field in fields(Settings)}
    return json.loads(json.dumps(values, default=lambda value: value.tolist()))
