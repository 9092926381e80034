"""Replays a training step from a CUDA graph, so that the host launches it once and not by kernel.

A step is a function of all that differs from one step to the next: random draws, and numbers such
as a learning rate. It changes its state in place, and returns the tensors to log. A graph would
freeze a Python number, so on a GPU each one arrives as a tensor with no dimensions. Arguments may
be nested. Flags and None stay as they are, and each pattern of them has a graph of its own.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..networks import has_own_code
from .capturable import HostWatch

Step = Callable[..., Sequence[Tensor]]

_DEVICE_TYPE = "cuda"
# The first compiles kernels and makes the optimiser's state. The second is watched.
_WARM_UP_STEPS = 3
# A process can capture one graph at a time, which would take in any other work on its stream.
_side_stream_lock = threading.Lock()


class StepGraphs:
    """Whether a fit's steps are captured. After one failure, no more are."""

    def __init__(self, wanted: bool | None, ranks: int) -> None:
        self._wanted, self._is_alone = wanted, ranks == 1
        self.are_on = wanted is None or bool(wanted)

    def apply_to(self, device: torch.device) -> bool:
        """Exchanges between ranks are not captured."""
        return device.type == _DEVICE_TYPE and self._is_alone

    def replayed(self, step: Step, device: torch.device, *optimizers: Optimizer | None) -> Step:
        """`step`, whose results last until its next call. The optimisers must be fused ones."""
        if not self.apply_to(device):
            return step
        stepped = [each for each in optimizers if each]
        by_pattern: dict[tuple[Any, ...], _ReplayedStep] = {}

        def take_step(*arguments: Any) -> Sequence[Tensor]:
            leaves, structure = tree_flatten(arguments)
            pattern = tuple(leaf if _is_fixed(leaf) else ... for leaf in leaves)

            def with_values(*values: Tensor) -> Sequence[Tensor]:
                given = iter(values)
                filled = [next(given) if leaf is ... else leaf for leaf in pattern]
                return step(*tree_unflatten(filled, structure))

            if pattern not in by_pattern:
                by_pattern[pattern] = _ReplayedStep(self, with_values, device, stepped)
            return by_pattern[pattern](*(leaf for leaf in leaves if not _is_fixed(leaf)))

        return take_step

    def admit(self, network: torch.nn.Module, name: str, device: torch.device) -> None:
        """A replay skips Python, so only the user can say that their own code may be skipped."""
        if self._wanted is None and self.apply_to(device) and has_own_code(network):
            self.give_up(
                f"the {name} has Python code of its own. If that does the same at every step, "
                "pass cuda_graphs=True to fit"
            )

    def give_up(self, reason: str) -> None:
        if self.are_on:
            self.are_on = False
            message = f"training goes on without CUDA graphs, since {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _is_fixed(argument: object) -> bool:
    return argument is None or isinstance(argument, bool)


class _ReplayedStep:
    def __init__(
        self, graphs: StepGraphs, step: Step, device: torch.device, optimizers: list[Optimizer]
    ) -> None:
        self._graphs, self._step, self._device, self._optimizers = graphs, step, device, optimizers
        self._inputs: list[Tensor] = []
        self._outputs: Sequence[Tensor] = ()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self, *values: Tensor | float) -> Sequence[Tensor]:
        self._inputs = self._inputs or [self._room_for(value) for value in values]
        for static, value in zip(self._inputs, values, strict=True):
            if isinstance(value, Tensor):
                static.copy_(value)
            else:
                static.fill_(value)
        self._calls += 1
        if self._graphs.are_on and self._graph is None:
            if self._calls <= _WARM_UP_STEPS:
                return self._warm_up()
            self._capture()
        if self._graph is None:
            return self._step(*self._inputs)
        self._graph.replay()
        return self._outputs

    def _room_for(self, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor):
            return torch.empty_like(value)
        dtype = torch.int64 if isinstance(value, int) else torch.float32
        return torch.empty((), dtype=dtype, device=self._device)

    def _warm_up(self) -> Sequence[Tensor]:
        """A real step. A wait is harmless here, but would break off a capture halfway."""
        watch = HostWatch(self._device)
        with _side_stream(self._device), watch if self._calls == 2 else contextlib.nullcontext():
            outputs = self._step(*self._inputs)
        if watch.waits:
            self._graphs.give_up(f"a step waits for the device, in {watch.waits[0]}")
        return outputs

    def _capture(self) -> None:
        """This runs no kernel, so the weights and the optimiser's state survive a failure."""
        try:
            with _capturable(self._optimizers), _captured(self._device) as graph:
                outputs = self._step(*self._inputs)
        except Exception as error:
            reason = repr(error.__context__ or error)[:300]
        else:
            self._graph, self._outputs = graph, outputs
            return
        # Until some capture ends well, torch refuses to draw random numbers on the device.
        with contextlib.suppress(RuntimeError), _captured(self._device):
            torch.zeros((), device=self._device)
        self._graphs.give_up(f"a step could not be captured: {reason}")


@contextlib.contextmanager
def _capturable(optimizers: list[Optimizer]) -> Iterator[None]:
    """A fused optimiser always is. It wants the flag within a capture, and warns of it outside."""
    # Only now, since loading a checkpoint replaces the groups.
    groups = [group for each in optimizers for group in each.param_groups]
    try:
        for group in groups:
            group["capturable"] = True
        yield
    finally:
        for group in groups:
            group["capturable"] = False


@contextlib.contextmanager
def _captured(device: torch.device) -> Iterator[torch.cuda.CUDAGraph]:
    # torch.cuda.graph does not restore the caller's stream when a capture fails.
    with _side_stream(device) as stream, captured_on(stream) as graph:
        yield graph


@contextlib.contextmanager
def captured_on(stream: torch.cuda.Stream) -> Iterator[torch.cuda.CUDAGraph]:
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    try:
        with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
            yield graph
    except Exception:
        # torch 2.11 can leave its allocator in the capture, where it frees no cached memory. If it
        # has not, the first call refuses, and the graph releases the pool itself.
        with contextlib.suppress(RuntimeError, AttributeError):
            torch._C._cuda_endAllocateToPool(stream.device_index, pool)
            torch._C._cuda_releasePool(stream.device_index, pool)
        raise


@contextlib.contextmanager
def _side_stream(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """The default stream cannot be captured. Work on this one stays in order with the caller's."""
    with _side_stream_lock:
        side, main = _stream_of(device, threading.get_ident()), torch.cuda.current_stream(device)
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                yield side
        finally:
            main.wait_stream(side)


@functools.cache
def _stream_of(device: torch.device, thread: int) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream, so there are few. Destroying a graph can free that
    workspace, so fits that run side by side do not share one."""
    return torch.cuda.Stream(device)
