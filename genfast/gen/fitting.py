"""A whole fit: from the user's data, through each phase, to a `Fitted`."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from . import defaults, presets
from .autoencoder import Decoder, Encoder, convolution_widths, train_autoencoder, unseen_part
from .diagnostics import diagnose
from .fitted import Fitted, make_ball
from .generator import DefaultGenerator, draw_noise, generate, seeded_weights
from .mixture import MixtureGenerator
from .rows import Rows
from .schedule import Schedule
from .settings import Settings, as_plain
from .shapes import image_layout
from .training import train_ball, train_generator
from .units import Units

if TYPE_CHECKING:
    from .table import Table

_CALIBRATION_ROWS = 1 << 16
_BUILT_IN = DefaultGenerator, MixtureGenerator, presets.PresetGenerator


def fit(
    data: Any,
    settings: Settings,
    generator: nn.Module | None,
    device: torch.device | str | None,
    schedule: Schedule,
) -> Fitted:
    # What an earlier fit built does not suit other data.
    own = None if isinstance(generator, _BUILT_IN) else generator
    if own is not None:
        _require_trainable(own, settings)
    for name in "seed", "sampling":
        if getattr(settings, name) is None:
            setattr(settings, name, schedule.saved_settings.get(name))
    if settings.seed is None:
        settings.seed = int(schedule.team.from_leader(torch.randint(2**31, (), device="cpu")))
    # A stream each, or the frequencies, weights and noise would be the same numbers.
    seeds = np.random.SeedSequence(settings.seed).generate_state(5).tolist()
    rows, table = _rows(data, own is not None, device, seeds[3])
    units = Units(rows.shape, rows.dtype).to(rows.device)
    units.measure(rows)
    if (units.low == units.high).all():
        raise ValueError("the data needs at least two different rows")
    if table:
        if settings.preset not in (None, "1d"):
            raise ValueError(f"the preset {settings.preset!r} is for images, not for tables")
        # Decoding keeps the ranges, and a clamp would leave it ties that it cannot share out.
        units.low.fill_(-torch.inf)
        units.high.fill_(torch.inf)
    schedule.belongs_to(as_plain(settings), rows)

    rng = torch.Generator(rows.device).manual_seed(seeds[0])
    kind = defaults.kind_of(settings, rows, units, is_table=bool(table), own=own is not None)
    settings = defaults.for_networks(settings, rows, kind)
    assert settings.noise_dim is not None
    generator = own
    if settings.preset:
        with seeded_weights(seeds[1]):
            generator = presets.PresetGenerator(settings.preset, settings.noise_dim, units)
    if generator is not None:
        _try_out(generator.to(rows.device).eval(), settings, units)

    encoder, decoder, history = _code_space(settings, rows, units, rng, schedule, seeds[4])
    to_ball = encoder or units.to_standard
    points = rows.mapped(to_ball)
    at_hand = points.in_memory()
    settings = defaults.complete(settings, at_hand, rng, kind)
    assert settings.noise_dim is not None
    assert settings.batch_size is not None
    if schedule.team.split == "batch" and settings.batch_size < schedule.team.size:
        raise ValueError(f"batch_size must be at least the number of ranks, {schedule.team.size}")
    if generator is None and kind.is_mixture:
        noise = draw_noise(settings, 1 << 14, rng)
        generator = MixtureGenerator.near(at_hand, noise, units, decoder)
    elif generator is None:
        hidden = defaults.hidden_widths(at_hand.shape[1])
        generator = DefaultGenerator(settings.noise_dim, hidden, units, seeds[1]).to(rows.device)

    def to_points(noise: Tensor) -> tuple[Tensor, Tensor | None]:
        if isinstance(generator, MixtureGenerator) and decoder:
            return generator.points(noise), None
        made = generate(generator, noise, units)
        points = to_ball(made)
        return points, unseen_part(made, points, encoder, decoder) if encoder and decoder else None

    ball = make_ball(settings, at_hand.shape[1], seeds[2]).to(rows.device)
    history["ball_loss"], outside = train_ball(ball, points, at_hand, settings, rng, schedule)
    history["matching"], history["hinge"] = train_generator(
        generator, to_points, ball, points, settings, rng, schedule, own=own is not None
    )
    if table:
        with torch.no_grad():
            noise = draw_noise(settings, _CALIBRATION_ROWS, rng).split(settings.batch_size)
            table.decode(torch.cat([generate(generator, z, units) for z in noise]), calibrate=True)
    return Fitted(
        settings,
        units,
        ball,
        generator,
        {name: values.cpu() for name, values in history.items()},
        diagnose(ball, at_hand, outside),
        as_tensors=isinstance(data, Tensor),
        as_bytes=rows.are_bytes and image_layout(rows.shape) is not None,
        encoder=encoder,
        table=table,
    )


def is_frame(data: object) -> bool:
    """Without importing pandas."""
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _rows(
    data: Any, own: bool, device: torch.device | str | None, seed: int
) -> tuple[Rows, "Table | None"]:
    table = None
    # The user's generator makes rows in the data's own units, so its frame is an array.
    if is_frame(data) and not own:
        from .table import Table

        table = Table.of(data)
        data = table.encode(data, np.random.default_rng(seed))
    rows = Rows(data, device)
    rows.require_finite()
    return rows, table


def _code_space(
    settings: Settings,
    rows: Rows,
    units: Units,
    rng: torch.Generator,
    schedule: Schedule,
    seed: int,
) -> tuple[Encoder | None, Decoder | None, dict[str, Tensor]]:
    if not settings.code_dim:
        return None, None, {}
    assert settings.autoencoder_steps is not None
    widths = convolution_widths(rows.shape) if defaults.could_be_images(rows, units) else []
    widths = presets.FRONT_WIDTHS if settings.preset == "conv" else widths
    with seeded_weights(seed):
        encoder = Encoder(units, widths, settings.code_dim).to(rows.device)
        decoder = Decoder(units, widths, settings.code_dim).to(rows.device)
    losses = train_autoencoder(encoder, decoder, rows, settings.autoencoder_steps, rng, schedule)
    return encoder, decoder, {"reconstruction": losses}


def _require_trainable(generator: object, settings: Settings) -> None:
    if not isinstance(generator, nn.Module):
        raise TypeError(f"generator must be a torch.nn.Module, not {type(generator).__name__}")
    if not any(parameter.requires_grad for parameter in generator.parameters()):
        raise ValueError("the generator has no parameters that require gradients")
    if settings.preset:
        raise ValueError("a preset has a generator of its own; give a preset or a generator")


def _try_out(generator: nn.Module, settings: Settings, units: Units) -> None:
    """A generator that does not fit the data should fail now, not after the other phases."""
    try:
        generate(generator, draw_noise(settings, 2, torch.Generator()), units)
    except RuntimeError as error:
        message = f"the generator fails on noise of noise_dim={settings.noise_dim}: {error}"
        raise ValueError(message) from error
