"""Reduces the data to all that a generator is trained from, unless its frequencies are trained."""

import warnings
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from genfast._utils.tensors import seeded_weights
from genfast.data import ArrayRecipe, Defaults, Labels, Rows, Standardizer, View, WholeRow
from genfast.nn import EnclosingBall

from .. import kernel
from ..config import FitPlan, ResolvedSettings, make_ball, seed_of
from ..groups import Layout, Targets, exact_summary
from ..networks import (
    Clusters,
    Decoder,
    Encoder,
    FrozenEncoder,
    convolution_widths,
    draw_noise,
    presets,
)
from .autoencoder import train_autoencoder
from .ball import SplitBall, hold_out
from .checkpoints import TrainingLoop
from .diagnostics import diagnose
from .splits import Shard
from .views import ScaledView, embedded

# A freely learned scale has collapsed when it ends below this share of its start.
_COLLAPSED = 0.8
NOISE_FOR_CLUSTERS = 1 << 14  # rows


@dataclass(frozen=True)
class Dataset:
    """The encoded data, which every later stage of a fit is given."""

    rows: Rows
    recipe: ArrayRecipe
    defaults: Defaults
    source_checksum: int | None  # of X and y, if there is reason to compute it
    labels: Labels | None
    row_labels: Tensor | None = None
    encoder: FrozenEncoder | None = None
    allow_copies: bool = False
    activations: int = 0  # the numbers that a step keeps for each row, if they are known

    @property
    def encoded_width(self) -> int | None:
        return len(self.encoder.units.mean) if self.encoder else None


@dataclass(frozen=True)
class Summary:
    """It holds no row of the data. Points are codes if there is an encoder, else standard rows."""

    settings: ResolvedSettings
    standardizer: Standardizer
    labels: Labels | None
    encoder: Encoder | FrozenEncoder | None
    decoder: Decoder | None
    clusters: Clusters | None  # for a mixture to start from
    ball: EnclosingBall  # around the points; it holds the frequencies and Σ
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]
    sees_rows: bool  # whether the recipe's views are among the loss's
    mean_embedding: Tensor | None = None  # of the points, for steps on fixed frequencies
    fixed_views: list[tuple[ScaledView, Shard]] = field(default_factory=list)
    trained_views: list[tuple[ScaledView, Tensor]] = field(default_factory=list)
    targets: Targets | None = None  # grouped embeddings, which take the place of those three

    @property
    def generates_codes(self) -> bool:
        return bool(self.clusters and self.decoder)

    def to_ball(self, samples: Tensor) -> Tensor:
        if self.generates_codes:
            return samples
        return (self.encoder or self.standardizer.to_standard)(samples)


def summarize(
    data: Dataset, plan: FitPlan, settings: ResolvedSettings, loop: TrainingLoop
) -> tuple[Summary, Rows]:
    """Also returns the rows as the generator makes them in training: as codes, or as they are."""
    rows, standardizer, history = data.rows, data.recipe.standardizer, dict[str, Tensor]()
    encoder: Encoder | FrozenEncoder | None = data.encoder
    decoder, clusters = None, None
    views = data.recipe.views(rows)[: plan.views] if plan.views else []
    if settings.code_dim:
        encoder, decoder = _autoencoder(data, settings, loop, history)
    points = rows.mapped(encoder or standardizer.to_standard, data.encoded_width or 0)
    settings = kernel.with_scales(settings, points.in_memory, plan.usual_mixture, loop.rng)
    settings = loop.kept("settings", settings)
    if plan.clustered:
        space = rows.mapped(standardizer.to_standard) if data.encoder else points
        noise = draw_noise(settings, NOISE_FOR_CLUSTERS, loop.rng)
        clusters = Clusters.of(*_with_labels(space, data.row_labels), noise)

    shared, diagnostics = _enclosed(points, plan, settings, loop, history)
    networks = standardizer, data.labels, encoder, decoder, clusters
    summary = Summary(settings, *networks, shared.ball, history, diagnostics, bool(views))
    generated = points if summary.generates_codes else rows
    if plan.own_loss or not settings.generator_steps:
        return summary, generated
    if plan.grouped:
        image, width = data.recipe.pixel_layout(), data.encoded_width or 0
        layout = Layout(settings, standardizer, image, data.encoder, width)
        stored = loop.once("summary", lambda: exact_summary(layout, rows, data.row_labels))
        return replace(summary, targets=layout.unpacked(stored)), generated
    # A recipe's first view is the standardised row, which without an encoder is the ball's.
    views = [WholeRow(summary.to_ball), *(views[1:] if encoder is None else views)]
    if not settings.trained_frequencies:
        mean = torch.zeros_like(shared.ball.center)
        for chunk in points.chunks():
            mean += shared.feature_sum(chunk) / len(points)
        summary = replace(summary, mean_embedding=mean)
        # The ball's own frequencies match the first view, but they do not see labels.
        views = views if data.labels else views[1:]
    return _with_views(summary, views, generated, data.row_labels, loop), generated


def _autoencoder(
    data: Dataset, settings: ResolvedSettings, loop: TrainingLoop, history: dict[str, Tensor]
) -> tuple[Encoder, Decoder]:
    is_given, rows, code_dim = settings.preset == "conv", data.rows, settings.code_dim
    widths = presets.FRONT_WIDTHS if is_given else convolution_widths(data.recipe.pixel_layout())
    with seeded_weights(seed_of("autoencoder", settings)):
        encoder = Encoder(data.recipe.standardizer, widths, code_dim).to(rows.device)
        decoder = Decoder(data.recipe.standardizer, widths, code_dim).to(rows.device)
    steps = settings.autoencoder_steps
    history["reconstruction"] = train_autoencoder(encoder, decoder, code_dim, rows, steps, loop)
    return encoder, decoder


def _with_labels(points: Rows, labels: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Of data that memory cannot hold, a sample, with two rows of each label for certain."""
    if labels is None or points.is_resident:
        return points.in_memory, labels
    order, counts = labels.argsort(stable=True), labels.bincount()
    firsts, stride = counts.cumsum(0) - counts, 1 + len(points) // len(points.in_memory)
    chosen = torch.cat([order[::stride], order[firsts], order[firsts + 1]]).unique()
    return points[chosen], labels[chosen]


def _enclosed(
    points: Rows,
    plan: FitPlan,
    settings: ResolvedSettings,
    loop: TrainingLoop,
    history: dict[str, Tensor],
) -> tuple[SplitBall, dict[str, float | bool]]:
    sample = points.in_memory
    ball = make_ball(settings, sample.shape[1], seed_of("frequencies", settings)).to(sample.device)
    shared = SplitBall(ball, loop.split, settings.step_frequencies)
    seen, held_out = hold_out(points, plan.held_out_share)
    history["ball_loss"] = shared.train(seen, settings.ball_steps, 2 * settings.batch_size, loop)
    diagnostics = diagnose(ball, sample, shared.fit_radius(seen.in_memory, held_out))
    if (ratio := diagnostics["scale_ratio"]) < _COLLAPSED:
        warnings.warn(
            f"Σ is collapsing: the scale fell to {ratio:.2g} of its start, since the ball's loss "
            "is least at Σ = 0. Learn only its shape (learn_scale='shape').",
            RuntimeWarning,
            stacklevel=6,
        )
    return shared, diagnostics


def _with_views(
    summary: Summary, views: list[View], rows: Rows, labels: Tensor | None, loop: TrainingLoop
) -> Summary:
    settings, classes = summary.settings, len(summary.labels or ())
    rng = torch.Generator().manual_seed(seed_of("views", settings))
    count = settings.trained_frequencies
    scaled = [ScaledView.of(view, rows, classes, bool(count), loop.rng) for view in views]
    if not count:
        fixed = [(each, embedded(each, rows, labels, settings, loop, rng)) for each in scaled]
        return replace(summary, fixed_views=fixed)
    # A row has many patches, and each is simpler.
    counts = [count if each.view.per_row == 1 else -(-count // 2) for each in scaled]
    trained = [
        (each, each.frequencies(own_count, "independent", rng, rows.device).stored)
        for each, own_count in zip(scaled, counts, strict=True)
    ]
    return replace(summary, trained_views=trained)
