"""The trainer's settings. Their names are also those of `genfast train`'s options."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, cast, get_args

import numpy as np
import torch

from genfast._utils import checks
from genfast.frequencies.spectra import Sampling
from genfast.nn import EnclosingBall, FourierFeatures

Noise = Literal["mixed", "normal", "uniform"]
Preset = Literal["1d", "mnist", "frey", "conv"]
_FROM_0 = dict.fromkeys(
    ["code_dim", "autoencoder_steps", "likelihood_steps", "generator_steps", "trained_frequencies"],
    0,
)
_LEAST = _FROM_0 | {"noise_dim": 1, "num_frequencies": 1, "step_frequencies": 1, "batch_size": 2}
_NOT_PRIVATE = "preset", "code_dim", "trained_frequencies", "coarse_to_fine", "hinge_weight"
_MOST_DELTA = 0.01


@dataclass(kw_only=True, eq=False)
class Settings:
    preset: Preset | None = None
    code_dim: int | None = None
    autoencoder_steps: int | None = None
    noise: Noise | None = None
    noise_dim: int | None = None
    num_frequencies: int | None = None
    step_frequencies: int | None = None
    trained_frequencies: int | None = None
    sampling: Sampling | None = None
    scale: float | None = None
    scale_mixture: Sequence[float] | None = None
    learn_scale: bool | Literal["shape"] = "shape"
    nu: float = 0.02
    hinge_weight: float | None = None
    coarse_to_fine: bool | None = None
    ball_steps: int = 400
    likelihood_steps: int | None = None
    generator_steps: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    seed: int | None = None
    epsilon: float | None = None
    delta: float | None = None
    bounds: Any = None

    def __post_init__(self) -> None:
        checks.require_choice("noise", self.noise, (None, *get_args(Noise)))
        checks.require_choice("learn_scale", self.learn_scale, (False, True, "shape"))
        checks.require_choice("preset", self.preset, (None, *get_args(Preset)))
        checks.require_choice("sampling", self.sampling, (None, *get_args(Sampling)))
        if self.sampling == "hadamard" and self.coarse_to_fine:
            raise ValueError(
                "coarse_to_fine sorts the frequencies, so sampling cannot be 'hadamard'; "
                "set it to 'independent'"
            )
        if self.trained_frequencies and self.coarse_to_fine:
            raise ValueError("coarse_to_fine is for fixed frequencies; set trained_frequencies=0")
        for name, least in _LEAST.items():
            if getattr(self, name) is not None:
                checks.require_count(name, getattr(self, name), least)
        if self.scale is not None:
            checks.require_amount("scale", self.scale)
        for factor in () if self.scale_mixture is None else self.scale_mixture:
            checks.require_amount("each entry of scale_mixture", factor)
        checks.require_share("nu", self.nu)
        if self.hinge_weight is not None:
            checks.require_amount("hinge_weight", self.hinge_weight, zero_allowed=True)
        checks.require_count("ball_steps", self.ball_steps, 0)
        if self.lr is not None:
            checks.require_amount("lr", self.lr)
        checks.require_seed(self.seed)
        self._check_privacy()

    def _check_privacy(self) -> None:
        if self.epsilon is None:
            if self.delta is not None or self.bounds is not None:
                raise ValueError("delta and bounds are for a private fit; give epsilon too")
            return
        checks.require_amount("epsilon", self.epsilon)
        if self.delta is not None:
            checks.require_amount("delta", self.delta)
            if self.delta > _MOST_DELTA:
                raise ValueError(
                    f"delta must be at most {_MOST_DELTA}, not {self.delta!r}; choose one that is "
                    "below 1 / the number of rows"
                )
        for name in _NOT_PRIVATE:
            if getattr(self, name):
                raise ValueError(
                    f"a private fit trains on its noisy summary alone, so it cannot take {name}"
                )


class ResolvedSettings(Settings):
    """For type checkers: settings in which a fit has chosen what was left as None."""

    code_dim: int
    autoencoder_steps: int
    noise_dim: int
    num_frequencies: int
    step_frequencies: int
    trained_frequencies: int
    sampling: Sampling
    scale: float
    scale_mixture: Sequence[float]
    hinge_weight: float
    likelihood_steps: int
    generator_steps: int
    batch_size: int
    lr: float


@dataclass(frozen=True)
class FitPlan:
    """What a fit resolves besides its settings. No argument sets these."""

    clustered: bool  # whether the generator is a mixture that starts from clusters
    own_loss: bool  # whether the recipe has its own loss, and so needs only the ball
    views: int  # how many of the recipe's views the loss has, beside what the ball sees
    grouped: bool  # whether it matches grouped embeddings instead
    usual_mixture: Sequence[float]  # of scales, for points that have no fine structure
    held_out_share: float  # of the rows, which test the ball's radius


def filled(settings: Settings, **values: Any) -> ResolvedSettings:
    """With these values in the place of None."""
    left_out = {name: value for name, value in values.items() if getattr(settings, name) is None}
    return cast(ResolvedSettings, replace(settings, **left_out))


def as_plain(settings: Settings) -> dict[str, Any]:
    """The settings in JSON's types, whatever NumPy types they were given in."""
    values = {field.name: getattr(settings, field.name) for field in fields(Settings)}
    return json.loads(json.dumps(values, default=lambda value: value.tolist()))


def seed_of(stream: str, settings: Settings) -> int:
    """A stream each, or the frequencies, weights and noise would be the same numbers."""
    streams = ["steps", "generator", "frequencies", "encoding", "autoencoder", "views", "own"]
    seeds = np.random.SeedSequence(settings.seed).generate_state(len(streams))
    return int(seeds[streams.index(stream)])


def make_ball(settings: ResolvedSettings, dims: int, seed: int) -> EnclosingBall:
    """The untrained ball that these settings describe."""
    same = {key: getattr(settings, key) for key in ("scale_mixture", "sampling", "learn_scale")}
    count, scale = settings.num_frequencies, [settings.scale] * dims
    features = FourierFeatures(dims, count, scale=scale, seed=seed, dtype=torch.float32, **same)
    return EnclosingBall(features, nu=settings.nu)
