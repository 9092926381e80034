"""The estimator: fit, sample, score, save and load."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genfast._checks import require_count, seeded_generator
from genfast._files import require_writable
from genfast.backends.reference import without_autocast
from genfast.nn import EnclosingBall

from . import fitting, storage
from .defaults import MOST_UNCODED
from .fitted import Fitted
from .generator import draw_noise, generate
from .rows import Rows
from .schedule import Schedule
from .settings import Settings, as_plain
from .shapes import require_same_shape
from .team import Split, Team

_ROWS_SAMPLED_AT_ONCE = 2048
# Sampling inside the ball gives up when a smaller share than this lands there.
_LEAST_INSIDE = 0.01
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
            trained in place. None stands for one sized to the data, whose samples stay within
            the data's range.
        preset: one of the paper's own models: "1d", "mnist", "frey" or "conv".
        code_dim: the width of an autoencoder's codes, in which the ball then lies; 0 for none.
            None gives larger images a code space, unless there is a `generator`.
        noise: "normal"; "uniform" on [-1, 1]; or "mixed", half random signs and half normal.
        noise_dim: the width of the noise.
        num_frequencies: D.
        sampling: as in FourierFeatures. None takes "hadamard" for more than 64 numbers in a row
            or a code, and otherwise "independent".
        scale: the kernel's 1/lengthscale in standard units. None takes 1/(median distance).
        scale_mixture: multiples of `scale` to mix. None takes octaves down to the data's fine
            structure, or just 1 if `scale` is given.
        learn_scale: "shape" learns the ratios within Σ; False fixes Σ; True learns it freely, as
            the paper does, and warns when it collapses.
        nu: the paper's λ, the share of the data left outside the ball.
        hinge_weight: the hinge's weight against feature matching.
        coarse_to_fine: spend the first half of the generator's steps on the low frequencies.
        autoencoder_steps, ball_steps, generator_steps: the length of each phase.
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
    def fit(
        self,
        X: Any,
        *,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = True,
        split: Split | None = None,
    ) -> Self:
        """Train on a DataFrame, or on an array, memory map or tensor with an example in each row.

        Afterwards `generator` is the trained network. `progress` shows bars on standard error.
        The file `checkpoint` is written twice a minute; if it exists, the fit goes on from there,
        unless `resume` is False.

        With `split`, the ranks of torch.distributed's default group share the work, by "batch" or
        by "frequencies". Each calls `fit` with the same data and settings, and gets the same model.
        """
        settings, path = Settings(**as_plain(self)), Path(checkpoint) if checkpoint else None
        device = torch.device(self.device or (X.device if isinstance(X, Tensor) else "cpu"))
        team = Team.of(split, device)
        if path and team.is_leader:
            require_writable(path)
        with torch.enable_grad(), without_autocast(device):
            schedule = Schedule(progress, path, resume, team)
            self._fitted = fitting.fit(X, settings, self.generator, device, schedule)
        self.generator = self._fitted.generator
        return self

    @torch.no_grad()
    def sample(self, n: int, *, seed: int | None = None, inside: bool = False) -> Any:
        """`n` new rows, of the kind that `fit` was given: a DataFrame, an array or a tensor.

        `inside` draws again for each sample that falls outside the ball.
        """
        require_count("n", n, 0)
        fitted, rng = self._require_fitted(), seeded_generator(seed)
        # Narrow rows give floats, whatever they were: programs rely on that.
        as_bytes = fitted.as_bytes and len(fitted.units.mean) > MOST_UNCODED
        dtype = torch.uint8 if as_bytes else None
        samples = fitted.units.mean.new_empty(n, *fitted.units.shape, dtype=dtype)
        fitted.generator.eval()
        kept = drawn = 0
        with without_autocast(samples.device):
            while kept < n:
                count = _ROWS_SAMPLED_AT_ONCE if inside else min(n - kept, _ROWS_SAMPLED_AT_ONCE)
                noise = draw_noise(fitted.settings, count, rng)
                part = generate(fitted.generator, noise, fitted.units)
                part = (part.round().clamp(0, 255) if as_bytes else part).to(samples)
                if inside:
                    scores = self.score(fitted.table.decode(part) if fitted.table else part)
                    part = part[torch.as_tensor(scores) <= 0][: n - kept]
                samples[kept : kept + len(part)] = part
                kept, drawn = kept + len(part), drawn + count
                if kept < min(n, _LEAST_INSIDE * drawn):
                    raise RuntimeError(f"only {kept} of {drawn} samples fell inside the ball")
        if fitted.table:
            return fitted.table.decode(samples)
        return samples if fitted.as_tensors else samples.cpu().numpy()

    @torch.no_grad()
    def score(self, X: Any) -> Any:
        """distance² - R² for each row; positive is outside the ball. A tensor gives a tensor."""
        fitted = self._require_fitted()
        rows = Rows(fitted.table.encode(X) if fitted.table else X, fitted.units.mean.device)
        rows.require_finite()
        require_same_shape(fitted.units.shape, rows.shape)
        to_ball, far = fitted.encoder or fitted.units.to_standard, _FARTHEST_UNITS
        with without_autocast(rows.device):
            points = (to_ball(chunk).nan_to_num(far).clamp(-far, far) for chunk in rows.chunks())
            scores = torch.cat([fitted.ball(chunk) for chunk in points])
        return scores.to(X.device) if isinstance(X, Tensor) else scores.cpu().numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically; into model.safetensors if `path` is a folder."""
        parts = self._require_fitted().to_parts()
        names_a_folder = os.fspath(path).endswith(("/", os.sep))
        storage.write(Path(path, storage.MODEL_FILE) if names_a_folder else Path(path), *parts)

    @property
    def ball(self) -> EnclosingBall:
        """The frozen ball. It takes standardised rows, or codes; `score` takes the data's own."""
        return self._require_fitted().ball

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the last fit, with the values that it chose for those left as None."""
        return as_plain(self._require_fitted().settings)

    @property
    def history(self) -> dict[str, NDArray[np.float32]]:
        """For each step: "reconstruction" if there are codes, "ball_loss", "matching", "hinge"."""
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
    for module in fitted.units, fitted.ball, fitted.generator, fitted.encoder:
        if module is not None:
            module.to(device or "cpu")
    model = GEN(**as_plain(fitted.settings), generator=fitted.generator, device=device)
    model._fitted = fitted
    return model
