"""Draws frequencies. A kernel is the mean of cos(ω·Δ) over its own distribution of ω."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from genfast._utils.checks import require_amount, require_choice
from genfast._utils.tensors import positive, standard_normal

from . import hadamard

Kernel = Literal["gaussian", "laplacian", "cauchy", "matern"]
Sampling = Literal["independent", "orthogonal", "quasi-random", "hadamard"]

# Heavy tails wrap round here, so that up to 8 times any frequency is finite in float16.
_LARGEST = 8187.0
# Below this, so many frequencies wrap that the kernel changes.
_LEAST_SMOOTHNESS = 0.25


def checked_mixture(scale_mixture: Sequence[float], count: int) -> tuple[float, ...]:
    mixture = positive("scale_mixture", scale_mixture)
    if mixture.ndim != 1 or not 1 <= len(mixture) <= count:
        raise ValueError("scale_mixture must list between 1 and num_frequencies numbers")
    return tuple(mixture.tolist())


def _in_turn(mixture: Sequence[float], count: int) -> Tensor:
    """Each frequency's multiple of the scale."""
    factors = torch.tensor(mixture, dtype=torch.float32, device="cpu")
    return factors.repeat(math.ceil(count / len(mixture)))[:count]


@dataclass(frozen=True)
class Spectrum:
    kernel: Kernel = "gaussian"
    smoothness: float = 1.5
    sampling: Sampling = "independent"
    mixture: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        require_choice("kernel", self.kernel, get_args(Kernel))
        require_choice("sampling", self.sampling, get_args(Sampling))
        if (value := self.smoothness) != math.inf:
            require_amount("smoothness", value)
        if value < _LEAST_SMOOTHNESS:
            raise ValueError(f"smoothness must be at least {_LEAST_SMOOTHNESS}, not {value}")
        if self.kernel != "matern" and value != Spectrum.smoothness:
            raise ValueError(f"smoothness is for kernel='matern', not {self.kernel!r}")
        if self.sampling == "hadamard" and self.kernel in ("laplacian", "cauchy"):
            raise ValueError(
                f"sampling='hadamard' cannot give the {self.kernel} kernel's frequencies"
            )

    def scale_of_gamma(self, gamma: Tensor) -> Tensor:
        if self.kernel == "matern":
            raise ValueError("the Matérn kernel has no gamma; give its lengthscale")
        if self.kernel == "laplacian":
            return gamma
        return (2 * gamma if self.kernel == "gaussian" else gamma).sqrt()

    def draw(self, count: int, dims: int, rng: torch.Generator | None) -> Tensor:
        """count × dims, or a Hadamard table; in float32 on the CPU, for a scale of 1."""
        # Matérn takes one more coordinate, for each row's length.
        extra = self.kernel == "matern" and self.smoothness != math.inf
        if self.sampling == "hadamard":
            return self._hadamard_table(count, hadamard.block_size(dims), extra, rng)
        if self.sampling == "independent":
            normal = standard_normal(count, dims + extra, rng)
        else:
            normal = torch.empty(count, dims + extra, dtype=torch.float32, device="cpu")
            spread = _orthogonal if self.sampling == "orthogonal" else _quasi_random
            # A set for each bandwidth: every other point of a Sobol sequence lies in one half.
            for first in range(len(self.mixture)):
                rows = normal[first :: len(self.mixture)]
                rows.copy_(spread(len(rows), dims, extra, rng))
        factors = _in_turn(self.mixture, count)[:, None]
        if self.kernel == "gaussian" or (self.kernel == "matern" and not extra):
            return normal.mul_(factors)
        return self._from_normal(normal.double()).fmod(_LARGEST).float() * factors

    def _hadamard_table(
        self, count: int, block: int, extra: bool, rng: torch.Generator | None
    ) -> Tensor:
        shape = math.ceil(count / block), 4, block
        table = 2 * torch.randint(2, shape, generator=rng, dtype=torch.float32, device="cpu") - 1
        # The lengths of normal rows of this size: χ² is twice a gamma variable.
        halves = torch.full((count, 1), block / 2, dtype=torch.float32, device="cpu")
        lengths = (2 * torch._standard_gamma(halves, generator=rng)).sqrt()
        if extra:
            pairs = torch.cat([lengths, standard_normal(count, 1, rng)], 1)
            lengths = self._from_normal(pairs.double()).fmod(_LARGEST).float()
        lengths = lengths[:, 0] * _in_turn(self.mixture, count)
        table[:, 3] = torch.nn.functional.pad(lengths, (0, -count % block)).view(-1, block)
        return table.flatten()[: hadamard.table_size(count, block)]

    def _from_normal(self, normal: Tensor) -> Tensor:
        """Quantile for quantile, which keeps the even spread of a quasi-random set."""
        if self.kernel == "matern":
            from scipy.special import gammaincinv

            # Student's t with 2ν degrees of freedom.
            shares = torch.special.ndtr(normal[:, -1:]).numpy()
            squares = gammaincinv(self.smoothness, shares) / self.smoothness
            return normal[:, :-1] * torch.from_numpy(squares).rsqrt()
        beyond = torch.special.erfc(normal.abs() / math.sqrt(2))
        # Each of these two kernels has the other's shape as its distribution.
        size = 1 / (beyond * math.pi / 2).tan() if self.kernel == "laplacian" else -beyond.log()
        return normal.sign() * size


def _orthogonal(count: int, dims: int, extra: bool, rng: torch.Generator | None) -> Tensor:
    """Blocks of orthogonal directions with the lengths of normal rows (Yu et al., 2016)."""
    height = min(count, dims)
    blocks = math.ceil(count / height)
    normal = standard_normal(blocks * dims, height, rng).view(blocks, dims, height)
    q, r = torch.linalg.qr(normal)
    directions = (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).mT.flatten(0, 1)[:count]
    rows = standard_normal(count, dims + extra, rng)
    rows[:, :dims] = directions * rows[:, :dims].norm(dim=1, keepdim=True)
    return rows


def _quasi_random(count: int, dims: int, extra: bool, rng: torch.Generator | None) -> Tensor:
    if dims + extra > SobolEngine.MAXDIM:
        raise ValueError(f"quasi-random sampling takes up to {SobolEngine.MAXDIM - extra} inputs")
    seed = int(torch.randint(2**31, (), generator=rng, device="cpu"))
    with torch.device("cpu"):
        engine = SobolEngine(dims + extra, scramble=True, seed=seed)
        points = engine.draw(count, dtype=torch.float64)
    # The engine rounds its first point to the default type.
    points[0] = engine.shift.double() / 2**SobolEngine.MAXBIT
    # The points lie on a grid that includes 0.
    points += 0.5 ** (SobolEngine.MAXBIT + 1)
    # ω and -ω are one feature, so the first coordinate need only cover its positive half.
    points[:, 0] = (1 + points[:, 0]) / 2
    return torch.special.ndtri(points)
