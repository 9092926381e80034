"""Finds how a given generator is called. One that does not fit the data fails before training."""

import contextlib
import inspect
import itertools
import operator
from dataclasses import replace

import torch
from torch import Tensor, nn

from genfast.data import ArrayRecipe

from .config import ResolvedSettings, Settings
from .networks import Adapter, as_rows, draw_noise, outputs_of

# With weights this many times larger, only a bounded output stays within ±1.
_GAIN, _ROWS_TRIED = 10, 16
_SLACK = 0.05


def require_trainable(generator: object, settings: Settings) -> None:
    if not isinstance(generator, nn.Module):
        raise TypeError(f"generator must be a torch.nn.Module, not {type(generator).__name__}")
    if not any(parameter.requires_grad for parameter in generator.parameters()):
        raise ValueError("the generator has no parameters that require gradients")
    if settings.preset:
        raise ValueError("a preset has a generator of its own; give a preset or a generator")


@torch.no_grad()
def adapter_for(
    generator: nn.Module,
    settings: ResolvedSettings,
    recipe: ArrayRecipe,
    classes: int,
    adapts: bool,
) -> Adapter:
    """If it `adapts`, its outputs get the data's order of channels and range of values."""
    noise, errors = draw_noise(settings, 2, torch.Generator()), []
    for adapter in _ways_to_pass_labels(generator, settings.noise_dim, classes):
        try:
            first = _tried(generator, noise, adapter)
        except (RuntimeError, IndexError, TypeError) as error:
            errors.append(error)
            continue
        shape = recipe.standardizer.shape
        as_rows(first, noise, shape, adapter)
        if not adapts:
            return adapter
        adapter = replace(adapter, channels_moved=_channel_move(tuple(first.shape[1:]), shape))
        is_small = first.abs().max() <= 1
        return _stretched(adapter, generator, settings, recipe) if is_small else adapter
    message = f"the generator fails on noise of noise_dim={settings.noise_dim}: {errors[0]}"
    if classes:
        message += (
            f". For {classes} labels, it must take 0 to {classes - 1} as a second argument, or "
            f"take {settings.noise_dim + classes} inputs: the noise, and then a one-hot label"
        )
    elif _takes_labels(generator):
        message += ". If it needs labels, pass them to fit as y"
    raise (TypeError if isinstance(errors[0], TypeError) else ValueError)(message) from errors[0]


def _tried(generator: nn.Module, noise: Tensor, adapter: Adapter) -> Tensor:
    last = torch.full((len(noise),), adapter.classes - 1, device="cpu") if adapter.classes else None
    return outputs_of(generator, noise, last, adapter)


def _channel_move(made: tuple[int, ...], wanted: tuple[int, ...]) -> int:
    axes = [tuple(size for size in shape if size > 1) for shape in (made, wanted)]
    if axes[0] == axes[1] or min(map(len, axes)) < 2:
        return 0
    if wanted == made[1:] + made[:1]:
        return 1
    if wanted == made[-1:] + made[:-1]:
        return -1
    # Merging neighbouring axes, or splitting one, keeps every value in its place.
    ours, theirs = ({*itertools.accumulate(sizes, operator.mul)} for sizes in axes)
    if ours <= theirs or theirs <= ours:
        return 0
    raise ValueError(
        f"the generator makes rows of shape {made}, but the data's have shape {wanted}; reshape or "
        "permute them in the generator, which alone knows what their axes mean"
    )


def _ways_to_pass_labels(generator: nn.Module, noise_dim: int, classes: int) -> list[Adapter]:
    if not classes or _takes_labels(generator):
        return [Adapter(classes)]
    # With no inputs to spare, the label takes the place of up to half of the noise.
    kept = [noise_dim, noise_dim - classes] if 2 * classes <= noise_dim else [noise_dim]
    # A wrapper, such as torch.compile's, hides a second argument.
    return [Adapter(classes, noise_kept) for noise_kept in (*kept, None)]


def _takes_labels(generator: nn.Module) -> bool:
    """Whether `forward` has a second argument that is required, or is None by default."""
    with contextlib.suppress(ValueError, IndexError):
        second = list(inspect.signature(generator.forward).parameters.values())[1]
        is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        return is_positional and (second.default is None or second.default is second.empty)
    return False


def _stretched(
    adapter: Adapter, generator: nn.Module, settings: ResolvedSettings, recipe: ArrayRecipe
) -> Adapter:
    """Takes the range of a final sigmoid or tanh to the data's, if it cannot reach that."""
    black, span = map(float, recipe.standardizer.whole_range())
    if black >= -_SLACK and black + span <= 1 + _SLACK:
        return adapter
    weights = {parameter: parameter.clone() for parameter in generator.parameters()}
    noise, tried = _GAIN * draw_noise(settings, _ROWS_TRIED, rng := torch.Generator()), []
    try:
        for gain in _GAIN, -_GAIN:
            for parameter, weight in weights.items():
                # A layer that starts at zero would hide the range of what follows it.
                drawn = torch.randn(weight.shape, generator=rng, device="cpu").to(weight)
                parameter.copy_(gain * weight.where(weight != 0, drawn))
            tried.append(_tried(generator, noise, adapter).nan_to_num(0.5))
    finally:
        for parameter, weight in weights.items():
            parameter.copy_(weight)
    outputs = torch.cat(tried)
    bottom = -1 if outputs.min() < 0 else 0
    if outputs.abs().max() > 1 or (black >= bottom - _SLACK and black + span <= 1 + _SLACK):
        return adapter
    factor = span / (1 - bottom)
    return replace(adapter, factor=factor, shift=black - bottom * factor)
