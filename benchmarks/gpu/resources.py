"""Compiles every GPU kernel without a GPU, and reports its registers, shared memory and spills.

    python -m benchmarks.gpu.resources 90 [--json] [--largest]

Triton's configurations are found by running the back end itself, with a driver that only compiles.
--largest keeps only those that need the most shared memory: float32 tensors, full precision, and
the widest Hadamard block.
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
from genfast.backends.gpu.kernels import Kind
from genfast.backends.gpu.triton import MOST_HADAMARD_DIMS, TritonBackend
from genfast.backends.loss import Loss
from genfast.backends.protocol import Planes, Projection
from genfast.frequencies.hadamard import block_size, table_size

# One for each variant. Wide rows have two, since only those of a multiple of 16 are aligned.
_SHAPES = (1, 3, 16), (300, 29, 257), (4096, 784, 1024), (33, 100, 100)
# Other sizes of every divisibility, which must compile nothing new.
_OTHER_SHAPES = (16, 16, 1), (17, 1, 4097), (1, 31, 48), (33, 48, 100), (1024, 33, 1)
# G and N. Groups of many rows must compile nothing new either.
_SMALL_GROUPS, _LARGE_GROUPS = (5, 16), (3, 100)
_KERNELS = "prepare", "features", "sweep", "gather", "discrepancy", "hinge", "finish", "signs"
_HALVES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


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
                found[binary.hash] = _describe(binary, args, options)

        kernel.run = compile_only

    for name in _KERNELS:
        intercept(getattr(triton_kernels, name))
    return found


def _describe(binary: Any, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(binary.asm["cubin"])
        ((_, usage),) = _usage(file.name)
    name, named = binary.name, dict(zip(binary.src.fn.arg_names, args, strict=False))
    if name == "sweep":
        kind = Kind(4 * options["HARMONIC"] + 2 * options["MATRIX"] + (not options["OWNS_ROWS"]))
        name = _sweep_name(kind, options["GRADS"], options["RANK"])
    elif name == "signs" and named["out"].dtype == torch.uint8:
        name = "packed signs"
    width = "Hadamard " * bool(options.get("ROUNDS")) + str(options.get("DEPTH"))
    if options.get("WIDE"):
        width = "wide, unaligned" if named["width"] % 16 else "wide"
    is_tiled, data = "TILE" in options, named.get("weights", named.get("out"))
    products = " or ".join(filter(None, [options.get("HALF"), options.get("PRECISION")]))
    return {
        "back end": "triton",
        "kernel": name,
        "width": width * is_tiled,
        "tile": f"{options['BLOCK']} × {options['TILE']}" if is_tiled else "",
        "type": _HALVES.get(getattr(data, "dtype", torch.float32), ""),
        "products": products if is_tiled and not options.get("ROUNDS") else "",
        **usage,
        "shared bytes": binary.metadata.shared,
        "wgmma": "wgmma.mma_async" in binary.asm["ptx"],
        "mma.sync": "mma.sync" in binary.asm["ptx"],
    }


def _sweep_name(kind: Kind, with_grads: bool, rank: int) -> str:
    name = kind.name.lower().replace("_", " ")
    return name + " with gradient" * with_grads + f", up to {rank} outputs" * (rank > 1)


def _usage(path: str, *options: str) -> Iterator[tuple[str, dict[str, int]]]:
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", *options, path]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for name, *numbers in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", text):
        keys = "registers", "stack bytes", "shared bytes"
        yield name, dict(zip(keys, map(int, numbers), strict=True))


def exercise(
    backend: TritonBackend,
    rows: int,
    dims: int,
    columns: int,
    is_hadamard: bool = False,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Every launch that the back end makes at this shape, and with features of this type."""

    def make(*shape: int) -> torch.Tensor:
        """Not aligned, which may change the binary only for dense frequencies and for signs."""
        return torch.ones(1 + torch.Size(shape).numel())[1:].view(shape)

    table = table_size(columns, block_size(dims))
    freq = torch.ones(table) if is_hadamard else torch.ones(columns, dims)
    p, center, dense = (
        Projection(make(rows, dims), freq, make(dims)),
        make(2 * columns),
        not is_hadamard,
    )
    for offsets in None, make(columns):
        grad = backend.features(p, offsets, 1.0, dtype)
        for wanted in [True, dense, True, offsets is not None], [*[False] * 3, offsets is not None]:
            backend.features_backward(p, offsets, 1.0, grad, wanted)
    for sets in (1, 2) * dense:
        planes = Planes(torch.ones(sets, columns, dims), make(sets, columns))
        x, signs = torch.ones(1, rows, dims, dtype=dtype), make(sets, rows, columns).to(dtype)
        for out in signs, make(sets, rows, (columns + 7) // 8).byte():
            backend.signs(x, planes, out)
    if dtype in _HALVES:
        return
    for want, target in itertools.product([False, True], [None, center]):
        loss = Loss(center, make(), target, 1.0, True, False)
        backend.enclosing_loss(p, loss, [want, want and dense, want, want, want, False])
    for want in False, True:
        weights = make(2 * columns, 3), make(rows, 3)
        backend.contract(p, *weights, [want, want and dense, want, True, True])


def exercise_groups(
    backend: TritonBackend, groups: int, rows: int, dims: int, columns: int
) -> None:
    """Likewise, for groups that share freq, and then x."""
    x, freq, scale = (
        torch.ones(groups, rows, dims),
        torch.ones(groups, columns, dims),
        torch.ones(dims),
    )
    for p in Projection(x, freq[0], scale), Projection(x[0], freq, scale):
        offsets = torch.ones(p.freq.shape[:-1])
        grad = backend.features(p, offsets, 1.0)
        for wanted in [True] * 4, [False, False, False, True]:
            backend.features_backward(p, offsets, 1.0, grad, wanted)
        for rank in 1, 3:
            weights = torch.ones(groups, 2 * columns, rank), torch.ones(groups, rows, rank)
            backend.contract(p, *weights, [True] * 5)
    p, target = Projection(x, freq[0], scale), torch.ones(groups, 2 * columns)
    backend.matching_loss(p, target, True, [True, False, False, True])
    for harmonics in 1, 16, 17:
        backend.harmonic_means(p, harmonics, torch.ones(*target.shape, harmonics), [True] * 4)


def exercise_harmonics(backend: TritonBackend, dims: int) -> None:
    p = Projection(torch.ones(*_LARGE_GROUPS, dims), torch.ones(5, dims), torch.ones(dims))
    backend.harmonic_means(p, 3, torch.ones(len(p.x), 10, 3), [True] * 4)


def triton_resources(architecture: int, only_largest: bool) -> list[dict[str, Any]]:
    found, backend = compile_instead_of_launching(architecture), TritonBackend()

    def require_no_more(shapes: Iterable[tuple[int, int, int]], is_hadamard: bool) -> None:
        known = len(found)
        for shape in shapes:
            exercise(backend, *shape, is_hadamard)
        if len(found) > known:
            raise AssertionError(f"a change of size compiled {list(found.values())[known:]}")

    for shape in _SHAPES[1:3] if only_largest else _SHAPES:
        exercise(backend, *shape)
        exercise_harmonics(backend, shape[1])
    blocks = sorted({block_size(d) for d in range(1, MOST_HADAMARD_DIMS + 1)})
    for dims in blocks[-1:] if only_largest else blocks:
        exercise(backend, 33, dims, 5000, is_hadamard=True)
        require_no_more([(16, dims - 1, 1)], is_hadamard=True)
    if not only_largest:
        require_no_more(_OTHER_SHAPES, is_hadamard=False)
        for _, dims, columns in _SHAPES:
            known = len(found)
            exercise_groups(backend, *_LARGE_GROUPS, dims, columns)
            if len(found) > known + (dims == _SHAPES[0][1]):  # The first adds `discrepancy`.
                raise AssertionError(f"groups compiled {list(found.values())[known:]}")
        # A narrow and a wide variant stand for the rest, whose code differs in the same way.
        for shape, dtype in zip(_SHAPES[1:3], _HALVES, strict=True):
            exercise(backend, *shape, dtype=dtype)
        for _, dims, columns in _SHAPES[1::2]:
            exercise_groups(backend, *_SMALL_GROUPS, dims, columns)
        for shape, half in zip(_SHAPES[2:], _HALVES, strict=True):
            exercise(twin := TritonBackend(half), *shape)
            exercise_harmonics(twin, shape[1])
        torch.set_float32_matmul_precision("high")
        for shape in _SHAPES[1:3]:
            exercise(backend, *shape)
    return list(found.values())


def cuda_resources(architecture: int) -> Iterator[dict[str, Any]]:
    module = importlib.util.find_spec("genfast._cuda")
    if module is None or module.origin is None:
        return
    for symbol, usage in _usage(module.origin, "--gpu-architecture", f"sm_{architecture}"):
        name = next((n for n in _KERNELS if n in symbol), symbol)
        width = ""
        if match := re.search(r"sweepILi(\d+)E.*KindE(\d)ELb(\d)ELi(\d+)", symbol):
            name, width = _sweep_name(Kind(int(match[2])), match[3] == "1", int(match[4])), match[1]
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
