"""A regulariser that pulls embeddings towards the standard normal distribution."""

import copy
import functools
import math
from typing import Any, Self

import torch
from torch import Tensor

from genfast._utils.checks import require_count, require_seed
from genfast._utils.data_parallel import count_ranks, first_ranks, summed_over_ranks, watch_wrappers
from genfast._utils.pickling import VersionedPickle
from genfast._utils.tensors import require_storage, without_autocast
from genfast.functional._harmonics import HARMONIC_MEANS
from genfast.ops.modes import is_plain_eager
from genfast.ops.promotion import promoted_type, working_type

from ._draws import NormalDraws

# The points t are the multiples of _STEP up to 3. At t = 0 every distribution agrees.
_POINTS = 16
_STEP = 3 / _POINTS
_NORMAL = [math.exp(-((h * _STEP) ** 2) / 2) for h in range(1, _POINTS + 1)]
# The trapezoid rule's weights, doubled for the negative t, under the window exp(-t²/2).
_WEIGHTS = [_STEP * (1 if h == _POINTS else 2) * each for h, each in enumerate(_NORMAL, 1)]
_ROOTS = [math.sqrt(weight) for weight in _WEIGHTS]
# Their roots, and those times the normal distribution's means of cos tP and of sin tP.
_TABLE = _ROOTS, [root * each for root, each in zip(_ROOTS, _NORMAL, strict=True)], [0.0] * _POINTS


def _table(dtype: torch.dtype, device: torch.device) -> Tensor:
    # A blocking copy would wait for the device.
    return torch.tensor(_TABLE, dtype=dtype, device="cpu").to(device, non_blocking=True)


@functools.cache
def _cached_table(dtype: torch.dtype, device: torch.device) -> Tensor:
    """A CUDA graph could not capture the copy."""
    with torch.inference_mode(False):
        return _table(dtype, device)


class SIGReg(VersionedPickle, torch.nn.Module):
    """Sketched isotropic Gaussian regularisation: how far rows are from the distribution N(0, I).

    Maps (..., N, d) to one number. Each call draws new unit directions a. For each of them, and
    each group of N rows z, it takes N · Σ w(t) |mean exp(i t a·z) - exp(-t²/2)|² over 17 points t
    from 0 to 3, and it returns the average. Normal rows give about 1.05. It computes in float32
    unless z is float64, under autocast too. It is from Balestriero and LeCun, "LeJEPA: Provable and
    Scalable Self-Supervised Learning Without the Heuristics" (2025).

    In a distributed program a group has the rows of all ranks, so all must call the layer together.
    After `eval()` it takes only this rank's rows.

    Args:
        num_slices: the number of directions.
        seed: makes the calls repeatable, and the state dict then resumes them. None draws from
            torch's global generator, as dropout does.
        process_group: the ranks that share a batch. By default they are those of the
            DistributedDataParallel that wraps the layer, or else all. A pickle does not hold it.

    Examples:
        >>> sigreg = SIGReg(seed=0)
        >>> normal, collapsed = torch.randn(2, 512, 64), torch.zeros(2, 512, 64)
        >>> bool(sigreg(normal) < 1.2), round(sigreg(collapsed).item())
        (True, 206)
    """

    def __init__(
        self,
        num_slices: int = 1024,
        *,
        seed: int | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        require_count("num_slices", num_slices)
        require_seed(seed)
        watch_wrappers()
        self.num_slices, self.process_group = int(num_slices), process_group
        self._draws = NormalDraws(seed)

    def reset_parameters(self) -> None:
        """Return to the seed's first directions. The layer has no parameters."""
        self._draws = NormalDraws(self._draws.seed)

    def draw_directions(self, z: Tensor) -> Tensor:
        """The next directions for z, of shape (num_slices, d). Each call of the layer takes one
        such draw, so a copy of a layer with a seed shows which the layer will use."""
        dtype = working_type(promoted_type({"z": z}, {}))
        if z.ndim < 2 or not z.shape[-1]:
            raise ValueError(f"z must have shape (..., N, d) with d ≥ 1, not {tuple(z.shape)}")
        normal = self._draws.draw(self.num_slices, z.shape[-1], z.device)
        if self._is_shared():
            normal = first_ranks(normal, self.process_group)
        # With one column, a draw of exactly 0 does happen.
        return torch.nn.functional.normalize(normal.to(dtype), dim=1)

    def forward(self, z: Tensor) -> Tensor:
        directions = self.draw_directions(z)
        groups, is_shared = math.prod(z.shape[:-2]), self._is_shared()
        rows: Any = z.shape[-2]
        if not groups or not (rows or is_shared):
            raise ValueError(f"z has no rows: its shape is {tuple(z.shape)}")
        if rows:
            require_storage("z", z)
            # As torch's losses do. The means nearly cancel, which magnifies any rounding.
            with without_autocast(z.device):
                means = HARMONIC_MEANS(z.reshape(groups, rows, -1), directions, _STEP, _POINTS)
        else:  # This rank still takes part in both passes.
            means = z.sum().to(directions.dtype).expand(groups, 2 * self.num_slices, _POINTS)
        if is_shared:
            sent = torch.nn.functional.pad(means.flatten(), (0, 1), value=1.0) * rows
            sums = summed_over_ranks(sent, self.process_group)
            rows = sums[-1].detach()
            means = sums[:-1] / rows
        table = (_cached_table if is_plain_eager() else _table)(means.dtype, means.device)
        found = means.reshape(groups, 2, self.num_slices, _POINTS) * table[0]
        error = torch.nn.functional.mse_loss(found, table[1:, None].expand_as(found))
        return error * (2 * _POINTS * rows)

    def _is_shared(self) -> bool:
        return self.training and count_ranks(self.process_group) > 1

    def _adopt_group(self, group: Any) -> None:
        if self.process_group is None:
            self.process_group = group

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._draws.state(), device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self._draws = NormalDraws.from_state(*state.tolist())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_draws": self._draws.state(), "process_group": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_draws": NormalDraws.from_state(*state["_draws"])})
        watch_wrappers()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.process_group = self.process_group
        return twin

    def extra_repr(self) -> str:
        return f"num_slices={self.num_slices}"
