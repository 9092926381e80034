"""The generator for tables. It draws one column's bin at a time, given those before it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from genfast.gen.networks import BuiltIn

from ..bins import Bins
from .column_group import NEVER, ColumnGroup, looked_up

# Adam moves each weight equally far, and outputs are more sensitive to those of the regression.
_REGRESSION_GAIN = 0.3
_FEW_BITS, _MOST_FOR_A_PRODUCT = 4, 64
# The logit of a bin outside a row's cluster. Only a given value can overcome it.
_OUTSIDE = -30.0


class Autoregressive(BuiltIn):
    """Each drawn bin adds to a hidden state, from which one small network gives the next column's
    probabilities. Those of an ordered column also follow a regression on the earlier ones.

    Weights go by the groups' order of columns, in which the ordered ones come first.
    """

    turns: Tensor  # when each column is drawn
    is_earlier: Tensor  # ordered columns × their scores and values
    in_cluster: Tensor  # clustered columns × clusters × bins
    _clustered: Sequence[int] = ()  # the turns of those columns

    def __init__(self, columns: Sequence[Bins], width: int, depth: int) -> None:
        super().__init__()

        def family(turn: int) -> tuple[bool, int]:
            bins = columns[turn]
            return not bins.is_ordered, max(_FEW_BITS, (len(bins) - 1).bit_length())

        turns = sorted(range(len(columns)), key=family)
        members = [[columns[t] for t in group] for _, group in itertools.groupby(turns, family)]
        self.width, self.depth, self._sizes = width, depth, [*map(len, members)]
        self._order = sorted(range(len(turns)), key=turns.__getitem__)
        self.groups: Any = nn.ModuleList(ColumnGroup(group, width) for group in members)
        like, count = torch.empty(0, dtype=torch.float32), sum(bins.is_ordered for bins in columns)
        self.layers = nn.ModuleList(nn.Linear(width, width, dtype=like.dtype) for _ in range(depth))
        self.offsets = nn.Parameter(like.new_empty(len(turns), 1, width).normal_(std=0.1))
        self.gains = nn.Parameter(like.new_zeros(len(turns), 1, width))
        self.regression = nn.Parameter(like.new_zeros(count, 2 * count))
        self.log_deviations = nn.Parameter(like.new_zeros(count))
        self.register_buffer("turns", torch.tensor(turns), persistent=False)
        is_earlier = (self.turns[:count, None] > self.turns[:count]).repeat_interleave(2, 1)
        self.register_buffer("is_earlier", is_earlier, persistent=False)
        self._clustered = [turn for turn, bins in enumerate(columns) if bins.clusters]
        if self._clustered:
            size = max(len(bins) for bins in columns if bins.is_ordered)
            flags = torch.stack([_in_cluster(columns[turn], size) for turn in self._clustered])
            self.register_buffer("in_cluster", flags, persistent=False)

    def describe(self) -> dict[str, Any]:
        return {"table_network": [self.width, self.depth]}

    @torch.no_grad()
    def start_as_copula(self, codes: Tensor) -> None:
        """Fits all the regressions, with a ridge, in one Cholesky factorisation."""
        count = len(self.regression)
        order = self.turns[:count].argsort()
        amounts = 2 * self._amounts(self._grouped(codes))[order].flatten(0, 1).double()
        identity = torch.eye(2 * count, dtype=amounts.dtype, device=amounts.device)
        covariance = (amounts @ amounts.T + count * identity) / len(codes)
        deviations = (factor := torch.linalg.cholesky(covariance)).diagonal()
        inverse = torch.linalg.solve_triangular(factor / deviations, identity, upper=False)
        weights, back = (identity - inverse)[::2].view(count, count, 2), order.argsort()
        self.regression.copy_(2 * weights[back][:, back].flatten(1) / _REGRESSION_GAIN)
        self.log_deviations.copy_((deviations / covariance.diagonal().sqrt())[::2][back].log())

    def log_likelihood(self, codes: Tensor, kept: Tensor | None = None) -> Tensor:
        """Of each row. `kept` is dropout's factor: (depth + 1) × rows × width."""
        parts = self._grouped(codes)
        added = torch.cat([*map(looked_up, (group.additions() for group in self.groups), parts)])
        hidden = self._hidden(self._sum_of_earlier(added), self.offsets, self._gains(), kept)
        means = self._weights() @ self._amounts(parts).flatten(0, 1)
        normals = torch.stack([means, self.log_deviations[:, None].expand_as(means)], 2)
        terms, start = [], 0
        for group, own, state in zip(self.groups, parts, hidden.split(self._sizes), strict=True):
            normal = normals[start : (start := start + len(own))] if group.is_ordered else None
            chances = group.logits(state, normal).log_softmax(2).flatten(0, 1)
            # The gradient of `gather` would not repeat on CUDA.
            terms.append(chances[torch.arange(len(chances), device=own.device), own.flatten()])
        return torch.cat(terms).view(len(self.turns), len(codes)).sum(0)

    def draw_uniforms(self, rows: int, rng: torch.Generator) -> Tensor:
        shape = rows, len(self.turns)
        uniforms = torch.rand(shape, generator=rng, device=rng.device, dtype=torch.float32)
        return uniforms.to(self.offsets)

    @torch.no_grad()
    def forward(
        self,
        uniforms: Tensor,
        allowed: Mapping[int, Tensor] = {},
        calibrate: Sequence[Tensor | None] = (),
    ) -> tuple[Tensor, Tensor]:
        """A bin for each of these numbers in 0..1, of shape (rows, columns). Where only some bins
        are `allowed`, the second result adds up the logarithms of their chances.

        `calibrate` first corrects each column by these rows, so that samples have its shares. For
        each column it has the fraction of each bin's rows that will be kept, or None for all.
        """
        columns = [(g, at, own) for g in self.groups for at, own in enumerate(g.additions())]
        rows, gains, weights, codes = len(uniforms), self._gains(), self._weights(), []
        state, log_weights = uniforms.new_zeros(1, rows, self.width), uniforms.new_zeros(rows)
        amounts = uniforms.new_zeros(len(weights), 2, rows)
        # The clusters that a row may still be in.
        possible = uniforms.new_ones(rows, self.in_cluster.shape[1] if self._clustered else 0)
        for turn, (place, uniform) in enumerate(zip(self._order, uniforms.T, strict=True)):
            (group, at, additions), normal = columns[place], None
            if group.is_ordered:
                mean = weights[place] @ amounts.flatten(0, 1)
                normal = torch.stack([mean, self.log_deviations[place].expand(rows)], 1)[None]
            hidden = self._hidden(state, self.offsets[place], gains[place])
            logits = group.logits(hidden, normal, slice(at, at + 1))[0]
            if turn in self._clustered:
                in_cluster = self.in_cluster[self._clustered.index(turn), :, : group.size]
                logits += _OUTSIDE * (possible @ in_cluster == 0)
            if calibrate:
                group.calibrate(logits, at, calibrate[turn])
            logits += group.corrections[at]
            if turn in allowed:
                is_allowed = pad(allowed[turn], (0, group.size - len(allowed[turn])))
                logits = logits.log_softmax(1).masked_fill(~is_allowed, NEVER)
                log_weights += logits.logsumexp(1)
            codes.append(code := _chosen(logits, uniform))
            if turn in self._clustered:
                possible *= in_cluster.T[code]
            state += additions.index_select(0, code)
            if group.is_ordered:
                amounts[place] = group.amounts()[at].index_select(0, code).T
        return torch.stack(codes, 1), log_weights

    def _grouped(self, codes: Tensor) -> tuple[Tensor, ...]:
        return codes.T[self.turns].long().split(self._sizes)

    def _amounts(self, parts: Sequence[Tensor]) -> Tensor:
        """Ordered columns × 2 × rows."""
        pairs = zip(self.groups, parts, strict=True)
        found = [looked_up(group.amounts(), own) for group, own in pairs if group.is_ordered]
        return torch.cat([self.regression.new_zeros(0, parts[0].shape[1], 2), *found]).mT

    def _weights(self) -> Tensor:
        return self.regression * self.is_earlier * _REGRESSION_GAIN

    def _gains(self) -> Tensor:
        """They make up for the state's growth with each column."""
        return (1 + self.gains) * (1 + self.turns.to(self.gains) / 16).rsqrt()[:, None, None]

    def _sum_of_earlier(self, added: Tensor) -> Tensor:
        turns = self.turns
        if len(turns) <= _MOST_FOR_A_PRODUCT:
            return ((turns[:, None] > turns).to(added) @ added.flatten(1)).view_as(added)
        sums = looked_up(added.flatten(1)[None], turns.argsort()[None]).cumsum(1)
        return looked_up(sums, turns[None]).view_as(added) - added

    def _hidden(
        self, state: Tensor, offsets: Tensor, gains: Tensor, kept: Tensor | None = None
    ) -> Tensor:
        hidden = silu(torch.addcmul(offsets, state, gains))
        for at, layer in enumerate(self.layers):
            hidden = hidden + silu(layer(hidden if kept is None else hidden * kept[at]))
        return hidden if kept is None else hidden * kept[-1]


def _in_cluster(bins: Bins, size: int) -> Tensor:
    """Clusters × bins. A bin that lies in none, such as the empty cell, may be in any."""
    firsts, lasts = torch.tensor(bins.clusters).T[..., None]
    is_inside = (firsts <= torch.arange(size)) & (torch.arange(size) <= lasts)
    return (is_inside | ~is_inside.any(0)).float()


def _chosen(logits: Tensor, uniform: Tensor) -> Tensor:
    ends = logits.softmax(1).nan_to_num().cumsum(1)
    # The share is above 0, so no bin without a chance can be chosen.
    return torch.searchsorted(ends, (1 - uniform[:, None]) * ends[:, -1:])[:, 0]
