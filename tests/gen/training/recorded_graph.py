"""A stand-in for CUDA graphs on the CPU, with the same limits.

A capture records operators and leaves every tensor as it was. It refuses what CUDA or torch would,
and runs torch's own check of optimisers. A replay runs the operators on the same memory with the
same Python numbers, and runs no other Python. It does not keep the memory of its inputs alive.
"""

import contextlib
import math
import threading
import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from genfast.gen.training import graphs

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# The first is all that shows of torch.tensor(...). The others wait to see whether they failed.
_ALSO_WAIT = "lift_fresh", "_linalg_check_errors", "_linalg_svd", "_linalg_eigh"
_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"
# On a CPU these reach no operator.
_TO_HOST = "cpu", "numpy", "tolist"
_OPTIMIZER_CHECKS = "_cuda_graph_capture_health_check", "_accelerator_graph_capture_health_check"

_capturing = set()  # threads


def is_capturing():
    return threading.get_ident() in _capturing


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_permitted(op, args, kwargs):
    name = op.overloadpacket.__name__
    # Only the default generator advances from one replay to the next.
    if kwargs.get("generator") is not None or name in _ALSO_WAIT:
        return False
    if name in _INDEXING:
        return all(index.dtype != torch.bool for index in _tensors(args[1]))
    return _READS_VALUES.isdisjoint(op.tags)


class _Address:
    """Where a tensor lies, without a hold on its memory."""

    def __init__(self, tensor):
        self._storage, self._dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        if (storage := self._storage()) is None:
            raise RuntimeError("the graph uses memory that was freed after its capture")
        return torch.empty(0, dtype=self._dtype).set_(storage, *self._layout)


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays, self._before, self._made = [], 0, {}, {}
        self._is_spoiled = self._is_complete = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not _is_permitted(op, args, kwargs):
            self._refuse(op)
        for storage in (t.untyped_storage() for t in _tensors((args, kwargs))):
            if storage.data_ptr() not in self._before.keys() | self._made.keys():
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = op(*args, **kwargs)
        for t in _tensors(result):
            if (address := t.untyped_storage().data_ptr()) not in self._before:
                self._made.setdefault(address, t.detach())
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op.namespace == "profiler"):
            self.calls.append((op, tree_map_only(torch.Tensor, self._kept, (args, kwargs, result))))
        return result

    def _kept(self, tensor):
        is_outside = tensor.numel() and tensor.untyped_storage().data_ptr() in self._before
        return _Address(tensor) if is_outside else tensor.detach()

    def _refuse(self, what):
        self._is_spoiled = True
        raise RuntimeError(f"{what} is not permitted in a capture")

    def _guarded(self, name):
        method = getattr(torch.Tensor, name)

        def guarded(*args, **kwargs):
            return self._refuse(name) if is_capturing() else method(*args, **kwargs)

        return guarded

    @contextlib.contextmanager
    def capture(self, **_):
        if _capturing or self._is_complete:
            raise RuntimeError("a process captures one graph at a time, and each graph once")
        guards = mock.patch.multiple(torch.Tensor, **{n: self._guarded(n) for n in _TO_HOST})
        _capturing.add(threading.get_ident())
        try:
            with torch.random.fork_rng(devices=[]), guards, self:
                yield
        finally:
            _capturing.clear()
            for storage, before in self._before.values():
                storage.copy_(before)
            self._before.clear()
            for t in self._made.values():
                t.fill_(math.nan if t.is_floating_point() else 0)
        if self._is_spoiled:
            raise RuntimeError("the capture failed, because of an earlier error within it")
        self._is_complete = True

    @torch.no_grad()
    def replay(self):
        if not self._is_complete:
            raise RuntimeError("a replay needs a capture that succeeded")
        self.replays += 1
        for op, call in self.calls:
            args, kwargs, recorded = tree_map_only(_Address, _Address.tensor, call)
            for old, new in zip(_tensors(recorded), _tensors(op(*args, **kwargs)), strict=True):
                old.copy_(new)


def _as_on_a_gpu(check):
    """torch skips this check of an optimiser where it finds no GPU."""
    stream, gpu = mock.Mock(is_capturing=is_capturing), torch.device("cuda")

    def run(optimizer):
        with (
            mock.patch("torch.accelerator.current_accelerator", return_value=gpu),
            mock.patch("torch.accelerator.current_stream", return_value=stream),
        ):
            check(optimizer)

    return run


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
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", is_capturing)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", mock.Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", new_graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph.capture(**options))
    for name in _OPTIMIZER_CHECKS:
        if check := getattr(torch.optim.Optimizer, name, None):
            monkeypatch.setattr(torch.optim.Optimizer, name, _as_on_a_gpu(check))
    return made
