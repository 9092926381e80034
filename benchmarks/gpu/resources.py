"""Compiles every GPU kernel without a GPU, and reports its registers, shared memory and spills.

    python -m benchmarks.gpu.resources 90 [--json] [--largest]

Triton's configurations are found by running the back end itself, with a driver that only compiles.
--largest leaves out TF32 and all but the widest Hadamard block, which need less shared memory.
"""

import importlib.util
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.harness.tables import markdown
from genfast.backends.gpu import triton_kernels
from genfast.backends.gpu.sweeps import Kind
from genfast.backends.gpu.triton import MOST_HADAMARD_DIMS, TritonBackend
from genfast.backends.loss import Loss
from genfast.backends.protocol import Planes, Projection
from genfast.frequencies.hadamard import block_size, table_size

_SHAPES = (1, 3, 16), (300, 29, 257), (4096, 100, 1024)
# Other sizes of every divisibility, which must compile nothing new.
_OTHER_SHAPES = (16, 16, 1), (17, 1, 4097), (1, 31, 48), (33, 784, 100), (1024, 33, 1)


class _CompilingDriver:
    def __init__(self, architecture: int) -> None:
        self.target = GPUTarget("cuda", architecture, 32)

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


def compile_instead_of_launching(architecture: int) -> dict[str, dict[str, Any]]:
    """From now on, each launch of a new binary adds its description to the returned dictionary."""
    triton.runtime.driver.set_active(_CompilingDriver(architecture))
    found: dict[str, dict[str, Any]] = {}

    def intercept(kernel: Any) -> None:
        run = kernel.run

        def compile_only(*args: Any, **options: Any) -> None:
            binary = run(*args, **options | {"warmup": True})
            if binary.hash not in found:
                found[binary.hash] = _describe(binary, options)

        kernel.run = compile_only

    for name in "features", "sweep", "gather", "signs":
        intercept(getattr(triton_kernels, name))
    return found


def _describe(binary: Any, options: dict[str, Any]) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(binary.asm["cubin"])
        ((_, usage),) = _usage(file.name)
    name = "packed " * options.get("PACKED", False) + binary.name
    if name == "sweep":
        side = "rows" if options["OWNS_ROWS"] else "columns"
        name = _sweep_name(f"{'' if options['SUMS'] else 'matrix '}{side}", options["GRADS"])
    return {
        "back end": "triton",
        "kernel": name,
        "width": "Hadamard " * bool(options.get("ROUNDS"))
        + str("wide" if options.get("WIDE") else options.get("DEPTH", "")),
        "products": options.get("PRECISION", ""),
        **usage,
        "shared bytes": binary.metadata.shared,
        "wgmma": "wgmma.mma_async" in binary.asm["ptx"],
        "mma.sync": "mma.sync" in binary.asm["ptx"],
    }


def _sweep_name(kind: str, with_grads: bool) -> str:
    return kind + " with gradient" * (with_grads and "matrix" not in kind)


def _usage(path: str, *options: str) -> Iterator[tuple[str, dict[str, int]]]:
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", *options, path]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for name, *numbers in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", text):
        keys = "registers", "stack bytes", "shared bytes"
        yield name, dict(zip(keys, map(int, numbers), strict=True))


def exercise(
    backend: TritonBackend, rows: int, dims: int, columns: int, is_hadamard: bool = False
) -> None:
    """Every launch that the back end makes at this shape, from operands that are not aligned."""

    def make(*shape: int) -> torch.Tensor:
        return torch.ones(1 + torch.Size(shape).numel())[1:].view(shape)

    freq = make(table_size(columns, block_size(dims))) if is_hadamard else make(columns, dims)
    p, center = Projection(make(rows, dims), freq, make(dims)), make(2 * columns)
    for offsets in None, make(columns):
        grad = make(*backend.features(p, offsets, 1.0).shape)
        backend.features_backward(
            p, offsets, 1.0, grad, [True, not is_hadamard, True, offsets is not None]
        )
    for wanted, target in itertools.product([False, True], [None, center]):
        loss = Loss(center, make(), target, 1.0, True, False)
        backend.enclosing_loss(p, loss, [wanted, wanted and not is_hadamard, *[wanted] * 4])
    for sets in () if is_hadamard else (1, 2):
        planes = Planes(make(sets, columns, dims), make(sets, columns))
        for out in make(sets, rows, columns), make(sets, rows, (columns + 7) // 8).byte():
            backend.signs(make(1, rows, dims), planes, out)


def triton_resources(architecture: int, only_largest: bool) -> list[dict[str, Any]]:
    found, backend = compile_instead_of_launching(architecture), TritonBackend()

    def require_no_more(shapes: Iterable[tuple[int, int, int]], is_hadamard: bool) -> None:
        known = len(found)
        for shape in shapes:
            exercise(backend, *shape, is_hadamard)
        if len(found) > known:
            raise AssertionError(f"a change of size compiled {list(found.values())[known:]}")

    for precision in ["highest"] if only_largest else ["highest", "high"]:
        torch.set_float32_matmul_precision(precision)
        for shape in _SHAPES:
            exercise(backend, *shape)
        require_no_more(_OTHER_SHAPES, is_hadamard=False)
    blocks = sorted({block_size(d) for d in range(1, MOST_HADAMARD_DIMS + 1)})
    for dims in blocks[-1:] if only_largest else blocks:
        exercise(backend, 33, dims, 5000, is_hadamard=True)
        require_no_more([(16, dims - 1, 1)], is_hadamard=True)
    return list(found.values())


def cuda_resources(architecture: int) -> Iterator[dict[str, Any]]:
    module = importlib.util.find_spec("genfast._cuda")
    if module is None or module.origin is None:
        return
    for symbol, usage in _usage(module.origin, "--gpu-architecture", f"sm_{architecture}"):
        name, width = "gather", ""
        if match := re.search(r"sweepILi(\d+)E.*KindE(\d)ELb(\d)", symbol):
            kind = Kind(int(match[2])).name.lower().replace("_", " ")
            name, width = _sweep_name(kind, match[3] == "1"), match[1]
        elif match := re.search(r"featuresILi(\d+)", symbol):
            name, width = "features", match[1]
        elif match := re.search(r"signsILi(\d+)ELb(\d)", symbol):
            name, width = "packed " * (match[2] == "1") + "signs", match[1]
        yield {"back end": "cuda", "kernel": name, "width": width, **usage}


if __name__ == "__main__":
    target = int(sys.argv[1])
    lines = [*triton_resources(target, "--largest" in sys.argv), *cuda_resources(target)]
    cells = [{key: str(value) for key, value in line.items()} for line in lines]
    print(json.dumps(lines) if "--json" in sys.argv else markdown(cells))
