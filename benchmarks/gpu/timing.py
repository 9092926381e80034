"""What the GPU measurements share: their inputs, their errors against float64, and their clock."""

import contextlib
import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

import genfast
from benchmarks.speed.peers import Function
from benchmarks.speed.workloads import Problem, Workload
from genfast import functional as F
from genfast.backends import BACKENDS, select
from genfast.gen.training.graphs import captured_on

Line = dict[str, Any]
Item = TypeVar("Item")

FLOAT32, TF32, BFLOAT16 = "float32", "TF32", "bfloat16"
LAUNCHED, REPLAYED = "ms", "ms in a graph"
TOLERANCE = 1e-4
_SECONDS, _BATCHES = 0.1, 5


class Contender(NamedTuple):
    name: str
    function: Function
    precision: str = FLOAT32  # of its matrix products
    backend: str | None = None  # None for a peer
    waits: bool = False  # for the device, so that no graph can hold it


class Timed(Protocol):
    def leaves(self) -> dict[str, Tensor]: ...

    def step(self, function: Function, inputs: dict[str, Tensor]) -> list[Tensor]: ...

    def error(self, found: list[Tensor]) -> float: ...


def largest_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """Among the result and the gradients. A NaN among them stays."""
    pairs = zip(found, expected, strict=True)
    return torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max().item()


class ExactProblem(Problem):
    """A GPU can afford float64 at every size."""

    @functools.cached_property
    def expected(self) -> list[Tensor]:
        function = getattr(F, self.workload.operation)
        with genfast.backend("reference"):
            return [t.detach() for t in self.step(function, self.leaves(torch.float64))]

    def error(self, found: list[Tensor]) -> float:
        return largest_error(found, self.expected)


@dataclasses.dataclass(frozen=True)
class Bench:
    rehearse: bool  # on Triton's interpreter, at small sizes
    compile_only: bool  # fill the compilers' caches, while other work may be running
    part: tuple[int, int] = 0, 1  # this process's number, and how many share the work

    @property
    def device(self) -> str:
        return "cpu" if self.rehearse else "cuda"

    def mine(self, work: Sequence[Item]) -> Sequence[Item]:
        return work[self.part[0] :: self.part[1]]

    def problem(
        self, operation: str, rows: int, dims: int, frequencies: int, is_hadamard: bool = False
    ) -> ExactProblem:
        if self.rehearse:
            rows, dims, frequencies = 40, min(dims, 40), 70
        # The inputs must not depend on the kernels under test.
        with genfast.backend("reference"):
            workload = Workload(operation, rows, dims, frequencies)
            return ExactProblem(workload, device=self.device, is_hadamard=is_hadamard)

    def backends(self, dims: int) -> list[str]:
        where = torch.device(self.device), torch.float32, dims, "dense"
        return [name for name in ("triton", "cuda") if not BACKENDS[name].refusal(*where)]

    def default(self, dims: int) -> str:
        return "triton" if self.rehearse else select(torch.device("cuda"), torch.float32, dims)

    def time(self, problem: Timed, contender: Contender) -> Line:
        """The error and the time of a forward and backward pass, launched and then replayed.

        genfast is timed only if it is right. The others' errors are there for the reader to weigh.
        """
        is_strict = contender.backend and contender.precision == FLOAT32
        most = TOLERANCE if is_strict else math.inf
        line: Line = {}
        try:
            with self._set_up(problem, contender) as step:
                found = step()
                if self.compile_only:
                    return {}
                line["error"] = _below(most, problem.error(found))
                line[LAUNCHED] = self.milliseconds(step)
                if not (self.rehearse or contender.waits):
                    replay, found = _captured(step)
                    line["error"] = max(line["error"], _below(most, problem.error(found)))
                    line[REPLAYED] = self.milliseconds(replay)
        except Exception as error:  # One contender's trouble must not hide the others.
            line["failure"] = repr(error)[:200]
        return line

    @contextlib.contextmanager
    def _set_up(self, problem: Timed, contender: Contender) -> Iterator[Callable[[], list[Tensor]]]:
        is_half, inputs = contender.precision == BFLOAT16, problem.leaves()

        def forward(**inputs: Tensor) -> Tensor:
            with torch.autocast(self.device, torch.bfloat16, cache_enabled=False):
                return contender.function(**inputs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(genfast.backend(contender.backend or "reference"))
            stack.callback(torch.set_float32_matmul_precision, "highest")
            torch.set_float32_matmul_precision("high" if contender.precision == TF32 else "highest")
            if not self.rehearse:
                self.wait()
                stack.callback(self.wait)
                stack.enter_context(torch.cuda.stream(_capturable_stream()))
            yield functools.partial(
                problem.step, forward if is_half else contender.function, inputs
            )

    def milliseconds(self, step: Callable[[], object]) -> float:
        """For one of many calls in a row, as in training, where the host may run ahead."""

        def each_of(calls: int) -> float:
            self.wait()
            started = time.perf_counter()
            for _ in range(calls):
                step()
            self.wait()
            return 1e3 * (time.perf_counter() - started) / calls

        if self.rehearse:
            return each_of(1)
        calls = math.ceil(1e3 * _SECONDS / _BATCHES / each_of(2))
        return statistics.median(each_of(calls) for _ in range(_BATCHES))

    def wait(self) -> None:
        if not self.rehearse:
            torch.cuda.synchronize()


def ours(problem: Problem, backend: str, precision: str = FLOAT32) -> Contender:
    return Contender(
        f"genfast {backend}", getattr(F, problem.workload.operation), precision, backend
    )


def _below(most: float, error: float) -> float:
    if not error < most:
        raise ArithmeticError(f"relative error {error:.1e}")
    return error


@functools.cache
def _capturable_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _captured(step: Callable[[], list[Tensor]]) -> tuple[Callable[[], None], list[Tensor]]:
    """The replay of a whole step, and what one replay wrote over NaN."""
    with captured_on(torch.cuda.current_stream()) as graph:
        found = [t.detach() for t in step()]
    for tensor in found:
        tensor.fill_(math.nan)
    graph.replay()
    return graph.replay, found
