"""The sign projection's seeded inputs, and the usual ways to compute it."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genfast import functional as F

TORCH, FAISS, BLOCKED, PRODUCT = "torch", "faiss", "torch in blocks", "bare product"
Call = Callable[[], Tensor]

# Projections of a block that stays in cache between torch's passes.
_BLOCK_ELEMENTS = 1 << 18, 1 << 19, 1 << 20, 1 << 21
# A projection this small, against the sum of its terms' sizes, may get either sign.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class SignWorkload:
    rows: int
    dims: int
    planes: int
    packed: bool = True
    sets: int = 1

    def __str__(self) -> str:
        shape = f"{self.rows}x{self.dims}x{self.planes}x{self.sets}"
        return f"sign_projection-{shape}-{'packed' if self.packed else 'signs'}"

    @property
    def label(self) -> str:
        planes = f"{self.sets} × {self.planes}" if self.sets > 1 else self.planes
        form = "packed" if self.packed else "±1"
        return f"`sign_projection`, {self.rows} × {self.dims}, {planes} planes, {form}"


HEADLINE = [SignWorkload(65536, 16, 1024), SignWorkload(8192, 784, 4096)]


class SignProblem:
    """A workload's seeded inputs, and the ways to compute its result."""

    def __init__(self, workload: SignWorkload, device: str = "cpu") -> None:
        self.workload = w = workload
        rng, stack = torch.Generator().manual_seed(0), (w.sets,) * (w.sets > 1)
        self.x, self.normals, self.offsets = (
            torch.randn(shape, generator=rng).to(device)
            for shape in [(w.rows, w.dims), (*stack, w.planes, w.dims), (*stack, w.planes)]
        )

    def ours(self) -> Tensor:
        return F.sign_projection(self.x, self.normals, self.offsets, packed=self.workload.packed)

    def peers(self) -> Iterator[tuple[str, str, Call]]:
        """Each peer's name, with the name and the call of each of its formulas."""
        w = self.workload
        yield TORCH, "plain", functools.partial(self._plain, self.x)
        yield PRODUCT, "torch", lambda: torch.matmul(self.x, self.normals.mT, out=self._product)
        if not self.x.is_cpu:
            return
        yield PRODUCT, "numpy", self._numpy_product
        for elements in _BLOCK_ELEMENTS:
            yield BLOCKED, str(elements), functools.partial(self._blocked, elements)
        if w.packed and w.sets == 1 and importlib.util.find_spec("faiss"):
            yield FAISS, "IndexLSH", lambda: torch.from_numpy(self._encode(self.x.numpy()))

    def is_right(self, result: Tensor) -> bool:
        if self.workload.packed:
            places = torch.arange(8, dtype=torch.uint8, device=result.device)
            bits = (result[..., None] >> places & 1).flatten(-2)[..., : self.workload.planes]
            result = 2 * bits.to(torch.int8) - 1
        return self._has_signs(result)

    def product_is_right(self, product: Tensor) -> bool:
        return self._has_signs((product >= -self.offsets[..., None, :]).to(torch.int8) * 2 - 1)

    def _has_signs(self, result: Tensor) -> bool:
        signs, uncertain = self._expected
        return result.shape == signs.shape and bool(((result == signs) | uncertain).all())

    @functools.cached_property
    def _expected(self) -> tuple[Tensor, Tensor]:
        exact = self.x.double() @ self.normals.double().mT + self.offsets[..., None, :]
        sizes = self.x.abs() @ self.normals.abs().mT
        return exact.sign().to(torch.int8), exact.abs() <= _ROUNDING * sizes

    def _plain(self, x: Tensor) -> Tensor:
        above = x @ self.normals.mT >= -self.offsets[..., None, :]
        if not self.workload.packed:
            return above.to(x.dtype).mul_(2).sub_(1)
        if x.is_cpu:
            return torch.from_numpy(np.packbits(above.numpy(), axis=-1, bitorder="little"))
        places = torch.arange(8, dtype=torch.uint8, device=x.device)
        return (above.view(torch.uint8).unflatten(-1, (-1, 8)) << places).sum(-1, dtype=torch.uint8)

    def _blocked(self, elements: int) -> Tensor:
        blocks = self.x.split(max(1, elements // self.offsets.numel()))
        return torch.cat([self._plain(block) for block in blocks], -2)

    @functools.cached_property
    def _product(self) -> Tensor:
        """Made once, so that the bare product pays for no fresh memory."""
        return self.x @ self.normals.mT

    def _numpy_product(self) -> Tensor:
        np.matmul(self.x.numpy(), self.normals.mT.numpy(), out=self._product.numpy())
        return self._product

    @functools.cached_property
    def _encode(self) -> Callable[..., np.ndarray]:
        import faiss

        index: Any = faiss.IndexLSH(self.workload.dims, self.workload.planes, True, True)
        faiss.copy_array_to_vector(self.normals.numpy().ravel(), index.rrot.A)
        faiss.copy_array_to_vector((-self.offsets).numpy(), index.thresholds)
        index.is_trained = True
        return index.sa_encode
