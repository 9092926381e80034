"""The estimator: fit, sample, score, save and load."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genfast._utils.checks import require_choice, require_count
from genfast._utils.devices import repeatable_convolutions, resolved
from genfast._utils.fork import prepare_threads
from genfast._utils.memory import explaining_allocation_errors
from genfast._utils.pickling import upgraded, versioned
from genfast._utils.tensors import seeded_generator, without_autocast
from genfast.data import TableOptions, as_pandas, is_table
from genfast.io.locks import claimed
from genfast.io.tensors import MODEL_FILE, file_in
from genfast.nn import EnclosingBall

from . import fit as fitting
from . import serialization
from .config import Settings, as_plain
from .networks import BuiltIn, draw_noise
from .sampling import drawn_labels, sample
from .serialization import Fitted
from .trainer import Inputs
from .training.checkpoints import TrainingLoop
from .training.splits import SplitName, split_named


@dataclass(kw_only=True, eq=False)
class GEN(Settings):
    """A Geometric Enclosing Network (Le, Vu, Nguyen and Phung, 2018).

    `fit` learns a ball around the standardised data in random-feature space, freezes it, and trains
    a generator to land inside the ball and to match the data's mean features.

    No argument is required. Settings left as None are chosen from the data; `settings` shows the
    choices after a fit.

    Args: Main settings
        seed: The seed of all random numbers. Set it to make a fit repeatable.
        device: Where to train; by default, where the data is.
        generator_steps: The generator's training steps. Raise it if the matching loss is still
            falling at the end, or lower it for a quick trial.
        batch_size: The rows generated in a step; the ball's steps take twice as many. Raise it
            for steadier steps or on a GPU, and lower it if memory runs out.

    Args: Differential privacy
        epsilon: The privacy loss that one row may cause, for images and arrays. Set it to train
            on a noisy summary alone; lower is more private, and 1 to 10 is usual.
        delta: The chance that the bound of `epsilon` fails, which is 1e-6 by default. Lower it
            if the data has more than a million rows.
        bounds: The least and the greatest value, to which a private fit clips the data. Give
            them, without looking at the data, unless it is uint8.

    Args: Images
        code_dim: The width of the autoencoder's codes, in which the ball lies; 0 for none. Images
            get 32 by default, or 64 in colour. Raise it for more detail.
        autoencoder_steps: The autoencoder's training steps. Raise it if images are blurry.

    Args: Tables
        likelihood_steps: The steps of maximum likelihood that give a table's generator its start.
            Raise it if that loss is still falling at the end, or lower it for a quick trial.

    Args: Your own networks
        generator: Your own module, from noise (n, noise_dim) to n rows in the data's units. It is
            trained in place. The default one keeps its samples within the data's range.
        encoder: A module from rows in the data's units to any outputs, which is not trained. The
            ball lies in its outputs, and the generator matches them as well as the rows.

    Args: The generator
        lr: The generator's peak learning rate. Lower it if the loss jumps or becomes NaN.
        noise: The distribution of the generator's input: "normal", "uniform" or "mixed". Choose
            "mixed", half random signs and half normal, for separate modes in a few columns.
        noise_dim: The width of the generator's input. Raise it if samples lack variety.
        hinge_weight: The weight of the penalty for samples outside the ball, against feature
            matching. Raise it if samples stray; too much leaves the data's edges empty.
        coarse_to_fine: Spend the first half of the generator's steps on low frequencies. Turn it
            on if modes go missing. Arrays of up to 3 columns get it by default.
        preset: A model from the paper: "1d", "mnist", "frey" or "conv". Choose one to reproduce it.

    Args: The kernel and the ball
        num_frequencies: The number of fixed random frequencies, D. Raise it to approximate the
            kernel better; summarising the data then costs proportionally more.
        step_frequencies: How many of the fixed frequencies a step uses; steps take such slices in
            turn. Raise it for steadier steps on a GPU.
        trained_frequencies: The number of frequencies that learn to tell samples from data, and
            that the generator then matches; 0 matches the fixed ones, as the paper does. Your own
            generator gets 512. Raise it if samples lack detail.
        sampling: How frequencies are drawn: "independent", "orthogonal", "quasi-random" or
            "hadamard". The last is the fastest for rows of over 64 numbers, and their default.
            Choose "independent" to use `coarse_to_fine` with such rows.
        scale: The kernel's 1/lengthscale on standardised data, in place of a mixture of scales
            that the data suggests. Set it if you know the size of the detail that matters.
        scale_mixture: The multiples of `scale` to mix. Set it to cover several sizes of detail.
        learn_scale: "shape" learns the ratios between the columns' scales (Σ in the paper). Choose
            False to fix them, or True to learn their size too, which tends to collapse.
        nu: The share of new rows like the data that fall outside the ball; λ in the paper. Raise
            it if the data has many outliers.
        ball_steps: The ball's training steps. Raise it if its loss is still falling at the end.

    Examples:
        >>> import numpy as np
        >>> data = np.random.default_rng(0).normal(size=(500, 2))
        >>> model = GEN(ball_steps=20, generator_steps=20, seed=0).fit(data)
        >>> model.sample(3).shape, model.score(data).shape, model.history["matching"].shape
        ((3, 2), (500,), (20,))
    """

    generator: torch.nn.Module | None = field(default=None, repr=False)
    encoder: torch.nn.Module | None = field(default=None, repr=False)
    device: torch.device | str | None = None
    _fitted: Fitted | None = field(default=None, init=False, repr=False)

    def _announce(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_fitted": self._fitted and serialization.pickled(self._fitted)}
        if isinstance(self.generator, BuiltIn):
            del state["generator"]
        return versioned(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(type(self), state)
        fitted = state["_fitted"] and serialization.unpickled(state["_fitted"])
        self.generator = fitted.generator if fitted else None
        vars(self).update(state, _fitted=fitted)

    # Unlike a pickle, a copy does not build the networks again.
    def __copy__(self) -> Self:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @torch.inference_mode(False)
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = True,
        split: SplitName | None = None,
        cuda_graphs: bool | None = None,
        kinds: Mapping[Any, str] | None = None,
        rules: Iterable[str] = (),
        ignore_rules: Iterable[str] = (),
        allow_copies: bool = False,
    ) -> Self:
        """Train on a table, or on an array, memory map or tensor of shape (N, ...).

        A table is a pandas or polars DataFrame, or an Arrow Table. `kinds` says how to read some of
        its columns, as in {"zip": "category"}. `rules` declares rules that samples must keep, such
        as "low <= high". `ignore_rules` turns off some of those that are found, or "all".

        Afterwards `generator` is the trained network. `progress` shows bars on standard error,
        after how a table was read. `y` gives each row a label, a number or a text, which `sample`
        can then be asked for.

        With few examples, a generator can learn them by heart. A fit whose samples are near copies
        of its images or rows is refused, unless `allow_copies` is True.

        The file `checkpoint` is written twice a minute; if it exists, the fit goes on from there,
        unless `resume` is False. A checkpoint that another fit is using is refused.

        With `split`, the ranks of torch.distributed's default group share the work, by "batch" or
        by "frequencies". Each calls `fit` with the same data and settings, and gets the same model.

        On one GPU, the steps are replayed from CUDA graphs unless `cuda_graphs` is False. A
        generator with Python code of your own needs True, since a replay skips that code.
        """
        prepare_threads()
        require_choice("cuda_graphs", cuda_graphs, (None, False, True))
        declared, ignored = ([r] if isinstance(r, str) else [*r] for r in (rules, ignore_rules))
        table = TableOptions(kinds, declared, ignored)
        settings = Settings(**as_plain(self))
        device = resolved(self.device or (X.device if isinstance(X, Tensor) else "cpu"))
        # What an earlier fit built does not suit other data.
        generator = None if isinstance(self.generator, BuiltIn) else self.generator
        if settings.epsilon is not None and self._fitted and self._fitted.generator is generator:
            raise ValueError(
                "this generator has been trained already, and a private fit cannot cover what it "
                "learned then; set `generator` to an untrained network"
            )
        inputs = Inputs(X, device, y, generator, self.encoder, table, allow_copies)
        shared, path = split_named(split, device), Path(checkpoint) if checkpoint else None
        with contextlib.ExitStack() as stack, torch.enable_grad(), without_autocast(device):
            if device.type == "cuda" and settings.seed is not None:
                stack.enter_context(repeatable_convolutions())
            with shared.group.failing_together():
                if path and shared.group.is_leader:
                    stack.enter_context(claimed(path))
            stack.enter_context(explaining_allocation_errors("lower batch_size or num_frequencies"))
            loop = TrainingLoop(shared, progress, path, resume, cuda_graphs, self._announce)
            self._fitted = fitting.fit(inputs, settings, loop)
        self.generator = self._fitted.generator
        return self

    @torch.no_grad()
    def sample(
        self,
        n: int,
        *,
        given: Any = None,
        seed: int | None = None,
        inside: bool = False,
        return_labels: bool = False,
    ) -> Any:
        """New rows of shape (n, ...), of the kind that `fit` was given: table, array or tensor.

        For a table, `given` holds values that all rows get, as in {"sex": "Female"}; the other
        columns follow. It can also be a label for all rows, or one for each. Without it, a model
        that has labels draws them as often as the data has them. `inside` draws again for each
        sample outside the ball. With `return_labels`, the result is the rows and an array of
        their labels.
        """
        require_count("n", n, 0)
        fitted, rng = self._require_fitted(), seeded_generator(seed)
        if not return_labels:
            return sample(fitted, n, given, rng, inside)
        labels = drawn_labels(fitted, n, given, rng)
        return sample(fitted, n, labels, rng, inside), labels

    def noise_for_generator(self, n: int, *, seed: int | None = None) -> Tensor:
        """Noise of shape (n, noise_dim), for calling your own generator yourself.

        On images without labels, it is a mixture that has a part for each cluster of the data.
        """
        require_count("n", n, 0)
        fitted, rng = self._require_fitted(), seeded_generator(seed)
        noise, clusters = draw_noise(fitted.settings, n, rng), fitted.adapter.groups(None)
        return fitted.adapter.shifted(noise, clusters.draw(n, rng) if clusters else None)

    @torch.no_grad()
    def score(self, X: Any) -> Any:
        """distance² - R², of shape (N,); positive is outside the ball. A tensor gives a tensor."""
        fitted = self._require_fitted()
        scores = fitted.scores(fitted.recipe.encode(as_pandas(X) if is_table(X) else X))
        return scores.to(X.device) if isinstance(X, Tensor) else scores.cpu().numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically; into model.safetensors if `path` is a folder.

        The folder of a `genfast train` that is still running is refused.
        """
        fitted, names_a_folder = self._require_fitted(), os.fspath(path).endswith(("/", os.sep))
        file = file_in(Path(path, MODEL_FILE if names_a_folder else ""))
        with claimed(file, take_turns=True):
            serialization.save(fitted, file)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that were asked for, as `sklearn.base.clone` needs them.

        They hold nothing that a fit chose or built. `deep` has no effect.
        """
        given = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        return given | {"generator": None} if isinstance(self.generator, BuiltIn) else given

    def set_params(self, **params: Any) -> Self:
        """Change arguments for the next fit. None leaves a setting for that fit to choose."""
        for name in params:
            require_choice("a parameter of GEN", name, tuple(self.get_params()))
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    @property
    def ball(self) -> EnclosingBall:
        """The frozen ball. It takes standardised rows, or codes; `score` takes the data's own."""
        return self._require_fitted().ball

    @property
    def labels(self) -> list[Any] | None:
        """The labels that `fit` was given, sorted. A generator gets their places in this list."""
        return None if (labels := self._require_fitted().labels) is None else list(labels.names)

    @property
    def kinds(self) -> dict[Any, str] | None:
        """How each of a table's columns was read: "number", "count", "category", "date",
        "duration", "identifier" or "text"."""
        schema = self._require_fitted().recipe.schema
        return schema and {column.name: column.kind for column in schema.columns}

    @property
    def rules(self) -> list[str]:
        """The rules that every sample of a table keeps, both declared and found."""
        return [*map(str, self._require_fitted().recipe.rules or ())]

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the last fit, with the values that it chose for those left as None."""
        return as_plain(self._require_fitted().settings)

    @property
    def history(self) -> dict[str, NDArray[np.float32]]:
        """For each step: "ball_loss", "matching" and "hinge"; also "reconstruction" if there are
        codes, and "likelihood" for a table."""
        return {name: values.numpy() for name, values in self._require_fitted().history.items()}

    @property
    def diagnostics(self) -> dict[str, float | bool]:
        """The keys are "share_outside" (expected of new rows), "scale_ratio" (learned over first),
        and the paper's "theorem_1_kernel_error", "theorem_3_value" and "theorem_3_holds". A default
        model with codes also has "novelty": its samples' distance to the data, over that of
        held-out rows."""
        return dict(self._require_fitted().diagnostics)

    def _require_fitted(self) -> Fitted:
        if self._fitted is None:
            raise RuntimeError("this GEN is not fitted; call fit first")
        return self._fitted


def load(
    path: str | os.PathLike[str],
    *,
    generator: torch.nn.Module | None = None,
    encoder: torch.nn.Module | None = None,
    device: torch.device | str | None = None,
) -> GEN:
    """Open what `GEN.save` wrote, or a run's folder, on `device` (the CPU by default).

    Files hold no code. A model trained with your own generator or encoder needs a module of the
    same architecture as `generator` or `encoder`, whose weights are then filled in.

    The model's attributes are the arguments that it was given, and its `settings` also show the
    values that its fit chose.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     GEN(ball_steps=2, generator_steps=2).fit(np.eye(3)).save(folder)
        ...     load(folder).sample(5).shape
        (5, 3)
    """
    networks = {"generator": generator, "encoder": encoder}
    own = {role: network for role, network in networks.items() if network is not None}
    for role, network in own.items():
        if not isinstance(network, torch.nn.Module):
            raise TypeError(f"{role} must be a torch.nn.Module, not {type(network).__name__}")
    fitted = serialization.load(Path(path), own, resolved(device or "cpu"))
    model = GEN(
        **as_plain(fitted.requested), generator=fitted.generator, encoder=encoder, device=device
    )
    model._fitted = fitted
    return model
