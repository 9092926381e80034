"""The GPU kernels, compiled and run as far as they can be without a GPU."""

import importlib.util
import json
import sys

import pytest
import torch

from tests.support import sanitizers
from tests.support.programs import ROOT, has_triton, needs, run

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="the real device is tested")


@pytest.mark.kernels
@pytest.mark.slow
@without_gpu
@needs("cmake", "ninja", "g++")
def test_cuda_source_conforms_under_sanitizers(tmp_path):
    emulator = f"-DGENFAST_CUDA_EMULATOR={ROOT / 'tests/backends/native/cuda_on_host'}"
    options = sanitizers.cmake_options(tmp_path, "-O1")
    run("cmake", f"-S{ROOT}", f"-B{tmp_path}", "-GNinja", emulator, *options)
    run("cmake", "--build", tmp_path, "--target", "_cuda")
    folders = "tests/backends/conformance", "tests/backends/gpu"
    sanitizers.run_tests(tmp_path, "_cuda", *folders, "-k", "cuda-emulated")


@pytest.mark.kernels
@pytest.mark.slow
@has_triton
@pytest.mark.parametrize(("architecture", "most_shared"), [(80, 99 * 1024), (90, 227 * 1024)])
def test_every_kernel_compiles_and_fits(architecture, most_shared):
    """The limit for sm_80 is that of sm_86 and sm_89, which have the least shared memory."""
    module, in_full = "benchmarks.gpu.resources", architecture == 90
    options = ["--json"] if in_full else ["--json", "--largest"]
    command = sys.executable, "-m", module, str(architecture), *options
    kernels = json.loads(run(*command, timeout=1800))
    tiled = [k for k in kernels if k.get("products")]
    native = [k for k in kernels if k["back end"] == "cuda"]
    # 17 kernels at four widths, and 14 of them at two in TF32; 6 in each half-precision type.
    # Apart from the two for signs, at two widths for small groups, and in each mixed precision.
    assert len(tiled) == (17 * 4 + 14 * 2 + 6 * 2 + 15 * 4 if in_full else 17 * 2)
    assert sum(k["width"].startswith("Hadamard") for k in kernels) == 8 * (7 if in_full else 1)
    assert len(native) == (17 * 5 + 5 if importlib.util.find_spec("genfast._cuda") else 0)
    assert [k for k in kernels if k["shared bytes"] > most_shared] == []
    assert [k for k in (kernels if architecture == 90 else native) if k["stack bytes"]] == []
    for kernel in tiled:
        # wgmma takes no fewer than 64 owners.
        has_wgmma = architecture == 90 and not kernel["tile"].startswith("16 ")
        assert (kernel["wgmma"], kernel["mma.sync"]) == (has_wgmma, not has_wgmma), kernel


@needs("nvcc")
def test_the_cuda_module_is_built_and_loads_without_a_driver():
    module = importlib.import_module("genfast._cuda")
    assert bool(module.problem(0)) != torch.cuda.is_available()
