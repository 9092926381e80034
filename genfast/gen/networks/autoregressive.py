"""The generator for tables. It draws one column's bin at a time, given those before it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, silu

if TYPE_CHECKING:
    from genfast.data.tabular.bins import Bins

_NEVER = -1e9  # the logit of padding, and of bins that are not allowed
_FIRST_SPREAD, _WIDEST_LOG_PRECISION = 0.2, 10
# Adam moves each weight equally far. These factors slow those that outputs are sensitive to.
_LINEAR_RATE, _OUTPUT_RATE = 0.3, 2


class _Group(nn.Module):
    """Columns of one kind and of similar size, padded so that one product serves them all.

    An ordered column's weights belong to its smooth features, so neighbouring bins learn together.
    """

    log_shares: Tensor  # columns × 1 × bins
    basis: Tensor  # columns × bins × (features + 3); the last are 1, z and z² for filled cells

    def __init__(self, columns: Sequence["Bins"], width: int) -> None:
        super().__init__()
        self.is_ordered, self.size = columns[0].is_ordered, max(map(len, columns))
        shares = _stacked([np.log(bins.bin_shares)[None] for bins in columns], _NEVER)
        self.register_buffer("log_shares", shares, persistent=False)
        features = self.size
        if self.is_ordered:
            own = _stacked([bins.features() for bins in columns], 0)
            is_filled = _stacked([np.ones((len(bins.starts), 1)) for bins in columns], 0)
            is_filled = pad(is_filled, (0, 0, 0, self.size - is_filled.shape[1]))
            scores, features = 2 * own[..., :1], own.shape[2]
            basis = torch.cat([own, is_filled, scores, scores**2], 2)
            self.register_buffer("basis", basis, persistent=False)
        outputs, like = features + 2 * self.is_ordered, shares
        self.inputs = nn.Parameter(like.new_empty(len(columns), features, width))
        self.outputs = nn.Parameter(like.new_zeros(len(columns), width, outputs))
        self.bias = nn.Parameter(like.new_zeros(len(columns), 1, outputs))
        nn.init.normal_(self.inputs, std=_FIRST_SPREAD)

    def table(self) -> Tensor:
        """What each bin adds to the hidden state."""
        return self.basis[..., :-3] @ self.inputs if self.is_ordered else self.inputs

    def logits(self, hidden: Tensor, normal: Tensor | None, own: slice = slice(None)) -> Tensor:
        """`normal` has the mean and the log deviation that earlier columns' scores suggest."""
        rate = _OUTPUT_RATE / math.sqrt(hidden.shape[2])
        out = torch.baddbmm(self.bias[own], hidden, self.outputs[own], alpha=rate)
        if normal is None:
            return out + self.log_shares[own]
        weights, shift, widening = out.split([out.shape[2] - 2, 1, 1], 2)
        mean, log_deviation = normal.split(1, 2)
        mean = mean + shift * log_deviation.detach().exp() / 2
        log_precision = (-2 * log_deviation - widening / 2).clamp(max=_WIDEST_LOG_PRECISION)
        precision = log_precision.exp()
        # The logarithm of that normal density over the standard one, as a polynomial in the score.
        powers = (log_precision - precision * mean**2) / 2, precision * mean, (1 - precision) / 2
        return torch.baddbmm(
            self.log_shares[own], torch.cat([weights, *powers], 2), self.basis[own].mT
        )


class Autoregressive(nn.Module):
    """Each drawn bin adds to a hidden state, from which one small network gives the next column's
    probabilities. An ordered column's start as those of a Gaussian copula."""

    turns: Tensor  # of the groups' columns
    amounts: Tensor  # the turns of ordered columns, in the groups' order
    is_earlier: Tensor

    def __init__(self, columns: Sequence["Bins"], width: int, depth: int) -> None:
        super().__init__()
        self.width, self.depth, count = width, depth, len(columns)

        def family(turn: int) -> tuple[bool, int]:
            bins = columns[turn]
            return not bins.is_ordered, max(4, (len(bins) - 1).bit_length())

        turns = sorted(range(count), key=family)
        self._members = [list(members) for _, members in itertools.groupby(turns, family)]
        self.groups = nn.ModuleList(_Group([columns[t] for t in m], width) for m in self._members)
        self.layers = nn.ModuleList(
            nn.Linear(width, width, dtype=torch.float32) for _ in range(depth)
        )
        like = self._groups[0].log_shares
        self.offsets = nn.Parameter(like.new_empty(count, 1, width).normal_(std=0.1))
        self.gains = nn.Parameter(like.new_zeros(count, 1, width))
        amounts = torch.tensor([t for t in turns if columns[t].is_ordered], dtype=torch.int64)
        # From each ordered column's score and value to the later ones' means.
        self.linear = nn.Parameter(like.new_zeros(len(amounts), 2 * len(amounts)))
        self.log_deviations = nn.Parameter(like.new_zeros(len(amounts)))
        is_earlier = (amounts[:, None] > amounts).repeat_interleave(2, 1)
        for name, value in (
            ("turns", torch.tensor(turns)),
            ("amounts", amounts),
            ("is_earlier", is_earlier),
        ):
            self.register_buffer(name, value, persistent=False)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.depth

    @property
    def _groups(self) -> list[_Group]:
        return list(self.groups)  # type: ignore[arg-type]

    def _by_group(self, values: Tensor) -> list[tuple[_Group, Tensor]]:
        sizes = [len(members) for members in self._members]
        sizes = [
            size
            for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
            if end <= len(values)
        ]
        return list(zip(self._groups, values.split(sizes) if sizes else (), strict=False))

    def _scores(self, codes: Tensor) -> Tensor:
        """Of the ordered columns: columns × 2 × rows. `codes` are in the groups' order."""
        parts = [
            _looked_up(g.basis[..., :2], own) for g, own in self._by_group(codes) if g.is_ordered
        ]
        return torch.cat(parts).mT if parts else self.linear.new_zeros(0, 2, codes.shape[1])

    @torch.no_grad()
    def start_as_copula(self, codes: Tensor) -> None:
        """Regresses each ordered column on the earlier ones, all in one Cholesky factorisation."""
        if not (count := len(self.amounts)):
            return
        order = self.amounts.argsort()
        scores = 2 * self._scores(codes.T[self.turns].long())[order].flatten(0, 1).double()
        identity = torch.eye(2 * count).to(scores)
        covariance = (scores @ scores.T + count * identity) / len(codes)
        factor = torch.linalg.cholesky(covariance)
        inverse = torch.linalg.solve_triangular(factor / factor.diagonal(), identity, upper=False)
        weights = (identity - inverse)[::2].view(count, count, 2)
        back = order.argsort()
        self.linear.copy_(2 * weights[back][:, back].flatten(1) / _LINEAR_RATE)
        self.log_deviations.copy_(
            (factor.diagonal() / covariance.diagonal().sqrt())[::2][back].log()
        )

    def _hidden(
        self, state: Tensor, offsets: Tensor, gains: Tensor, kept: Tensor | None = None
    ) -> Tensor:
        hidden = silu(torch.addcmul(offsets, state, gains))
        for at, layer in enumerate(self.layers):
            hidden = hidden + silu(layer(hidden if kept is None else hidden * kept[at]))
        return hidden if kept is None else hidden * kept[-1]

    def _gains(self) -> Tensor:
        """The state grows with each column."""
        turns = torch.arange(len(self.gains), device=self.gains.device)
        return (1 + self.gains) * (1 + turns / 16).rsqrt()[:, None, None]

    def log_likelihood(self, codes: Tensor, kept: Tensor | None = None) -> Tensor:
        """Of each row. `kept` is dropout's factor: (depth + 1) × rows × width."""
        codes = codes.T[self.turns].long()
        added = torch.cat([_looked_up(group.table(), own) for group, own in self._by_group(codes)])
        offsets, gains = (
            each.index_select(0, self.turns) for each in (self.offsets, self._gains())
        )
        hidden = self._hidden(_sum_of_earlier(added, self.turns), offsets, gains, kept)
        means = (self.linear * self.is_earlier * _LINEAR_RATE) @ self._scores(codes).flatten(0, 1)
        normals = torch.stack([means, self.log_deviations[:, None].expand_as(means)], 2)
        total, normal_of = 0, dict(self._by_group(normals))
        for (group, own), (_, part) in zip(
            self._by_group(codes), self._by_group(hidden), strict=True
        ):
            logits = group.logits(part, normal_of.get(group))
            total = total + logits.log_softmax(2).gather(2, own[..., None]).sum((0, 2))
        return total  # type: ignore[return-value]

    def draw_uniforms(self, rows: int, rng: torch.Generator) -> Tensor:
        shape = rows, len(self.turns)
        return torch.rand(shape, generator=rng, device=rng.device, dtype=torch.float32).to(
            self.offsets
        )

    @torch.no_grad()
    def forward(
        self, uniforms: Tensor, allowed: Mapping[int, Tensor] = {}
    ) -> tuple[Tensor, Tensor]:
        """A bin for each of the numbers in 0..1, of shape (rows, columns). Where only some bins are
        `allowed`, the second result adds up the logarithms of their chances."""
        places = {
            t: (g, at)
            for g, m in zip(self._groups, self._members, strict=True)
            for at, t in enumerate(m)
        }
        ranks = {turn: rank for rank, turn in enumerate(itertools.chain(*self._members))}
        tables, gains = {group: group.table() for group in self._groups}, self._gains()
        linear = self.linear * self.is_earlier * _LINEAR_RATE
        state, scores = (
            uniforms.new_zeros(len(uniforms), self.width),
            uniforms.new_zeros(linear.shape[1], len(uniforms)),
        )
        log_weights, codes = uniforms.new_zeros(len(uniforms)), []
        for turn, chance in enumerate(uniforms.T.contiguous()):
            (group, at), rank, normal = places[turn], ranks[turn], None
            if group.is_ordered:
                mean = linear[rank] @ scores
                normal = torch.stack([mean, self.log_deviations[rank].expand_as(mean)], 1)[None]
            hidden = self._hidden(state[None], self.offsets[turn], gains[turn])
            logits = group.logits(hidden, normal, slice(at, at + 1))[0]
            if turn in allowed:
                is_allowed = pad(allowed[turn], (0, group.size - len(allowed[turn])))
                logits = logits.log_softmax(1).masked_fill(~is_allowed, _NEVER)
                log_weights += logits.logsumexp(1)
            ends = logits.softmax(1).cumsum(1)
            # The share is above 0, so no bin without a chance can be chosen.
            codes.append(
                code := torch.searchsorted(ends, (1 - chance[:, None]) * ends[:, -1:])[:, 0]
            )
            state += tables[group][at].index_select(0, code)
            if group.is_ordered:
                scores[2 * rank : 2 * rank + 2] = group.basis[at, :, :2].index_select(0, code).T
        return torch.stack(codes, 1), log_weights


def _sum_of_earlier(added: Tensor, turns: Tensor) -> Tensor:
    """For each column, over those with an earlier turn."""
    if len(turns) <= 64:
        return ((turns[:, None] > turns).to(added) @ added.flatten(1)).view_as(added)
    return added.index_select(0, turns.argsort()).cumsum(0).index_select(0, turns) - added


def _looked_up(tables: Tensor, codes: Tensor) -> Tensor:
    """Each column's codes in its own table. An embedding adds up its gradient in a fixed order."""
    starts = torch.arange(len(tables), device=codes.device)[:, None] * tables.shape[1]
    return embedding(codes + starts, tables.flatten(0, 1))


def _stacked(matrices: list[np.ndarray], padding: float) -> Tensor:
    stack = np.full((len(matrices), *np.max([m.shape for m in matrices], 0)), padding, np.float32)
    for out, matrix in zip(stack, matrices, strict=True):
        out[: len(matrix), : matrix.shape[1]] = matrix
    return torch.from_numpy(stack)
