"""A stand-in for CUDA graphs on the CPU, with the same limits.

A capture records operators and leaves every tensor as it was. A replay runs them on the same
memory with the same Python numbers, and runs no other Python.
"""

import contextlib
import math
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from genfast.gen.training import graphs


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays, self._before, self._made = [], 0, {}, {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        inputs = args, kwargs or {}
        for storage in (t.untyped_storage() for t in _tensors(inputs)):
            if storage.data_ptr() not in self._before.keys() | self._made.keys():
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = op(*args, **inputs[1])
        if isinstance(result, (bool, int, float)):
            raise RuntimeError(f"{op} is not permitted in a capture")
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op.namespace == "profiler"):
            self.calls.append((op, *tree_map_only(torch.Tensor, torch.detach, (*inputs, result))))
            for t in _tensors(self.calls[-1][-1]):
                if (address := t.untyped_storage().data_ptr()) not in self._before:
                    self._made[address] = t
        return result

    @contextlib.contextmanager
    def capture(self, **_):
        try:
            with torch.random.fork_rng(devices=[]), self:
                yield
        finally:
            for storage, before in self._before.values():
                storage.copy_(before)
            for t in self._made.values():
                t.fill_(math.nan if t.is_floating_point() else 0)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for op, args, kwargs, recorded in self.calls:
            for old, new in zip(_tensors(recorded), _tensors(op(*args, **kwargs)), strict=True):
                old.copy_(new)


def stand_in_for_cuda(monkeypatch):
    """Makes the trainer take the CPU for a GPU. Returns the list of the graphs that it makes."""
    made = []

    def new_graph():
        made.append(RecordedGraph())
        return made[-1]

    monkeypatch.setattr(graphs, "_DEVICE_TYPE", "cpu")
    monkeypatch.setattr(graphs, "_stream_of", mock.Mock())
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", mock.Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", new_graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph.capture(**options))
    return made
