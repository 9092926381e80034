"""Frequencies, their distributions and their bandwidth. Kinds are told apart here."""

from typing import Any

import torch
from torch import Tensor

from genfast._utils.memory import require_memory
from genfast._utils.tensors import Device, copied

from .hadamard import HadamardMatrix
from .matrix import FrequencyMatrix
from .module import HadamardFrequencies

Frequencies = Tensor | HadamardFrequencies | FrequencyMatrix


def as_matrix(freq: Any, may_be_batch: bool = False) -> FrequencyMatrix:
    """A public function's `freq`, checked."""
    if isinstance(freq, Tensor):
        require_matrix_shape(freq.shape[-2:] if may_be_batch else freq.shape)
        return FrequencyMatrix(freq, freq.shape[-1])
    if isinstance(freq, HadamardFrequencies):
        return freq._matrix()
    if isinstance(freq, FrequencyMatrix):
        return freq
    raise TypeError(f"freq must be a tensor, not {type(freq).__name__}")


def require_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"freq must have shape (D, d) with D, d ≥ 1, not {tuple(shape)}")


def kind_of(ndim: int) -> type[FrequencyMatrix]:
    """Of the matrix whose `stored` tensor has so many dimensions."""
    return HadamardMatrix if ndim == 1 else FrequencyMatrix


def from_stored(stored: Tensor, dims: int) -> FrequencyMatrix:
    return kind_of(stored.ndim)(stored, dims)


def copied_matrix(freq: Any, device: Device, dtype: torch.dtype | None) -> FrequencyMatrix:
    """From HadamardFrequencies, or from anything that torch can make a matrix of."""
    if isinstance(freq, HadamardFrequencies):
        matrix = HadamardMatrix(copied(freq.table, device, dtype), freq.in_features)
        matrix.counts_as = {"freq": freq._half} if freq._half else {}
        return matrix
    return as_matrix(copied(freq, device, dtype))


def empty_frequencies(sampling: str, count: int, dims: int, like: Tensor, learned: bool) -> Any:
    """What a layer holds as its `freq`, and then fills."""
    if sampling != HadamardMatrix.sampling:
        require_memory(count * dims * like.itemsize, "the frequencies", like.device)
        return (torch.nn.Parameter if learned else torch.nn.Buffer)(like.new_empty(count, dims))
    if learned:
        raise ValueError("learn_frequencies needs dense frequencies, not Hadamard ones")
    module = HadamardFrequencies(dims, count, device="meta", dtype=like.dtype)
    module._mixture = ()
    require_memory(module.table.nbytes, "the frequencies", like.device)
    return module.to_empty(device=like.device)
