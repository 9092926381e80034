"""The estimator: fit, sample, score, save and load."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genfast._checks import require_count, seeded_generator
from genfast.backends.reference import without_autocast
from genfast.nn import EnclosingBall

from . import storage
from .data import Units, as_rows
from .defaults import complete, hidden_widths
from .diagnostics import diagnose
from .fitted import Fitted, make_ball
from .generator import DefaultGenerator, draw_noise, generate
from .settings import Settings, as_plain
from .training import Steps, train_ball, train_generator

_ROWS_SAMPLED_AT_ONCE = 8192
# Rows this far off are all outside alike, and the phases of farther ones would overflow.
_FARTHEST_UNITS = 1e20


@dataclass(kw_only=True, eq=False)
class GEN(Settings):
    """A Geometric Enclosing Network (Le, Vu, Nguyen and Phung, 2018).

    `fit` learns a ball around the standardised data in random-feature space, freezes it, and trains
    a generator to land inside the ball and to match the data's mean features.

    Settings left as None are chosen from the data; `settings` shows the choices after a fit.

    Args:
        generator: a module from noise (n, noise_dim) to n rows in the data's own units; it is
            trained in place. None stands for a perceptron sized to the data, whose samples stay
            within each column's range.
        noise: "normal"; "uniform" on [-1, 1]; or "mixed", half random signs and half normal.
        noise_dim: the width of the noise.
        num_frequencies: D.
        scale: the kernel's 1/lengthscale in standard units. None takes 1/(median distance).
        scale_mixture: multiples of `scale` to mix. None takes octaves down to the data's fine
            structure, or just 1 if `scale` is given.
        learn_scale: "shape" learns the ratios within Σ; False fixes Σ; True learns it freely, as
            the paper does, and warns when it collapses.
        nu: the paper's λ, the share of the data left outside the ball.
        hinge_weight: the hinge's weight against feature matching.
        coarse_to_fine: spend the first half of the generator's steps on the low frequencies.
        ball_steps, generator_steps: the length of each phase.
        batch_size: the rows generated in a step. The ball's steps take twice as many.
        lr: the generator's peak learning rate.
        seed: None draws one from torch's global generator.
        device: None stands for the data's.

    >>> data = np.random.default_rng(0).normal(size=(500, 2))
    >>> GEN(ball_steps=20, generator_steps=20, seed=0).fit(data).sample(3).shape
    (3, 2)
    """

    generator: torch.nn.Module | None = field(default=None, repr=False)
    device: torch.device | str | None = None
    _fitted: Fitted | None = field(default=None, init=False, repr=False)

    @torch.inference_mode(False)
    def fit(self, X: Any, *, progress: bool = False) -> Self:
        """Train on an array or tensor with one example, of any shape, in each row.

        Afterwards `generator` is the trained network. `progress` shows bars on standard error.
        """
        settings = Settings(**as_plain(self))
        rows = as_rows(X).to(self.device)
        if (rows == rows[0]).all():
            raise ValueError("the data needs at least two different rows")
        with torch.enable_grad(), without_autocast(rows.device):
            steps = _steps_with_bar if progress else _steps
            self._fitted = self._train(rows, settings, isinstance(X, Tensor), steps)
        self.generator = self._fitted.generator
        return self

    def _train(self, rows: Tensor, settings: Settings, as_tensors: bool, steps: Steps) -> Fitted:
        if settings.seed is None:
            settings.seed = int(torch.randint(2**31, (), device="cpu"))
        # A stream each, or the frequencies, weights and noise would be the same numbers.
        seeds = np.random.SeedSequence(settings.seed).generate_state(3).tolist()
        rng = torch.Generator(rows.device).manual_seed(seeds[0])
        units = Units(tuple(rows.shape[1:]), rows.dtype).to(rows.device)
        units.measure(rows)
        data = units.to_standard(rows)
        settings = complete(settings, data, rng)

        generator = self.generator
        if generator is None or isinstance(generator, DefaultGenerator):
            hidden = hidden_widths(data.shape[1])
            generator = DefaultGenerator(settings.noise_dim, hidden, units, seeds[1])
        _require_trainable(generator)
        generator.to(rows.device).eval()
        # A generator that does not fit the data should fail now, not after the ball is learned.
        try:
            generate(generator, draw_noise(settings, 2, rng), units)
        except RuntimeError as error:
            message = f"the generator fails on noise of noise_dim={settings.noise_dim}: {error}"
            raise ValueError(message) from error

        ball = make_ball(settings, data.shape[1], seeds[2]).to(rows.device)
        ball_loss = train_ball(ball, data, settings, rng, steps)
        matching, hinge = train_generator(generator, ball, units, data, settings, rng, steps)
        history = {"ball_loss": ball_loss.cpu(), "matching": matching.cpu(), "hinge": hinge.cpu()}
        return Fitted(settings, units, ball, generator, history, diagnose(ball, data), as_tensors)

    @torch.no_grad()
    def sample(self, n: int, *, seed: int | None = None) -> Any:
        """`n` new rows: a tensor on the model's device if `fit` was given one, else an array."""
        require_count("n", n, 0)
        fitted, rng = self._require_fitted(), seeded_generator(seed)
        samples = fitted.units.mean.new_empty(n, *fitted.units.shape)
        fitted.generator.eval()
        with without_autocast(samples.device):
            for part in samples.split(_ROWS_SAMPLED_AT_ONCE) if n else ():
                noise = draw_noise(fitted.settings, len(part), rng)
                part.copy_(generate(fitted.generator, noise, fitted.units))
        return samples if fitted.as_tensors else samples.cpu().numpy()

    @torch.no_grad()
    def score(self, X: Any) -> Any:
        """distance² - R² for each row; positive is outside the ball. A tensor gives a tensor."""
        fitted = self._require_fitted()
        rows = as_rows(X)
        fitted.units.require_same_shape(rows)
        standard = fitted.units.to_standard(rows.to(fitted.units.mean.device))
        scores = fitted.ball(standard.clamp(-_FARTHEST_UNITS, _FARTHEST_UNITS))
        return scores.to(X.device) if isinstance(X, Tensor) else scores.cpu().numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically; into model.safetensors if `path` is a folder."""
        parts = self._require_fitted().to_parts()
        names_a_folder = os.fspath(path).endswith(("/", os.sep))
        storage.write(Path(path, storage.MODEL_FILE) if names_a_folder else Path(path), *parts)

    @property
    def ball(self) -> EnclosingBall:
        """The frozen ball. It takes standardised, flattened rows; `score` takes the data's own."""
        return self._require_fitted().ball

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the last fit, with the values that it chose for those left as None."""
        return as_plain(self._require_fitted().settings)

    @property
    def history(self) -> dict[str, NDArray[np.float32]]:
        """For each step: "ball_loss"; and the generator's "matching" and "hinge"."""
        return {name: values.numpy() for name, values in self._require_fitted().history.items()}

    @property
    def diagnostics(self) -> dict[str, float | bool]:
        """The share outside the ball, how Σ moved, Theorem 1's bound and Theorem 3's condition."""
        return dict(self._require_fitted().diagnostics)

    def _require_fitted(self) -> Fitted:
        if self._fitted is None:
            raise RuntimeError("this GEN is not fitted; call fit first")
        return self._fitted


def load(
    path: str | os.PathLike[str],
    *,
    generator: torch.nn.Module | None = None,
    device: torch.device | str | None = None,
) -> GEN:
    """Open what `GEN.save` wrote, or a run's folder, on `device` (the CPU by default).

    Files hold no code. A model trained with your own generator needs a module of the same
    architecture as `generator`, whose weights are then filled in.
    """
    fitted = Fitted.from_parts(*storage.read(Path(path)), generator)
    for module in fitted.units, fitted.ball, fitted.generator:
        module.to(device or "cpu")
    model = GEN(**as_plain(fitted.settings), generator=fitted.generator, device=device)
    model._fitted = fitted
    return model


def _require_trainable(generator: object) -> None:
    if not isinstance(generator, torch.nn.Module):
        raise TypeError(f"generator must be a torch.nn.Module, not {type(generator).__name__}")
    if not any(parameter.requires_grad for parameter in generator.parameters()):
        raise ValueError("the generator has no parameters that require gradients")


def _steps(phase: str, count: int) -> Iterable[int]:
    return range(count)


def _steps_with_bar(phase: str, count: int) -> Iterable[int]:
    from rich.console import Console
    from rich.progress import track

    return track(range(count), f"{phase:<9}", console=Console(stderr=True), refresh_per_second=4)
