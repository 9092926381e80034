"""Reduces the data to all that a generator is trained from."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from genfast._utils.tensors import seeded_weights
from genfast.data import ArrayRecipe, Defaults, Rows, Standardizer
from genfast.nn import EnclosingBall

from ..config import Chosen, make_ball, seed_of
from ..networks import Clusters, Decoder, Encoder, convolution_widths, draw_noise, presets
from . import defaults
from .autoencoder import train_autoencoder
from .ball import SplitBall
from .checkpoints import TrainingLoop
from .diagnostics import diagnose

# A freely learned scale has collapsed when it ends below this share of its start.
_COLLAPSED = 0.8
NOISE_FOR_CLUSTERS = 1 << 14  # rows


@dataclass(frozen=True)
class Summary:
    """It holds no row of the data. Points are codes if there is an encoder, else standard rows."""

    settings: Chosen
    standardizer: Standardizer
    encoder: Encoder | None
    decoder: Decoder | None
    clusters: Clusters | None  # of the points, for a mixture to start from
    ball: EnclosingBall  # around the points; it holds the frequencies and Σ
    mean_embedding: Tensor  # of the points
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]


def summarize(
    rows: Rows, recipe: ArrayRecipe, advice: Defaults, settings: Chosen, loop: TrainingLoop
) -> Summary:
    standardizer, encoder, decoder, clusters, history = recipe.standardizer, None, None, None, {}
    if settings.code_dim:
        is_given = settings.preset == "conv"
        widths = presets.FRONT_WIDTHS if is_given else convolution_widths(recipe.pixel_layout())
        with seeded_weights(seed_of("autoencoder", settings)):
            encoder = Encoder(standardizer, widths, settings.code_dim).to(rows.device)
            decoder = Decoder(standardizer, widths, settings.code_dim).to(rows.device)
        history["reconstruction"] = train_autoencoder(
            encoder, decoder, settings.code_dim, rows, settings.autoencoder_steps, loop
        )
    points = rows.mapped(encoder or standardizer.to_standard)
    sample = points.in_memory
    settings = defaults.for_points(settings, sample, loop.rng, advice)
    if advice.clustered:
        clusters = Clusters.of(sample, draw_noise(settings, NOISE_FOR_CLUSTERS, loop.rng))

    ball = make_ball(settings, sample.shape[1], seed_of("frequencies", settings)).to(rows.device)
    shared = SplitBall(ball, loop.split)
    # Only the few rows outside move the centre, and the others cost no backward work.
    history["ball_loss"] = shared.train(points, settings.ball_steps, 2 * settings.batch_size, loop)
    diagnostics = diagnose(ball, sample, shared.fit_radius(sample))
    if (ratio := diagnostics["scale_ratio"]) < _COLLAPSED:
        warnings.warn(
            f"Σ is collapsing: the scale fell to {ratio:.2g} of its start, since the ball's loss "
            "is least at Σ = 0. Learn only its shape (learn_scale='shape').",
            RuntimeWarning,
            stacklevel=5,
        )
    mean = torch.zeros_like(ball.center)
    for chunk in points.chunks():
        mean += shared.feature_sum(chunk) / len(points)
    networks = standardizer, encoder, decoder
    return Summary(settings, *networks, clusters, ball, mean, history, diagnostics)
