"""The C++ kernels under sanitizers, and on other processors."""

import platform

import pytest

from genfast.backends import cpu
from tests.support import sanitizers
from tests.support.programs import ROOT, needs, run, run_python

pytestmark = [pytest.mark.kernels, pytest.mark.slow]


def _build_self_check(folder, *options):
    run("cmake", f"-S{ROOT}", f"-B{folder}", "-GNinja", "-DGENFAST_SELF_CHECK=ON", *options)
    run("cmake", "--build", folder)
    return folder / "self_check"


@needs("cmake", "ninja", "g++")
def test_under_sanitizers(tmp_path):
    program = _build_self_check(tmp_path, *sanitizers.cmake_options(tmp_path, "-O0"))
    assert tuple(run(program).split()) == cpu.INSTRUCTION_SETS

    # The same objects again, as the Python module.
    run("cmake", tmp_path, "-DGENFAST_SELF_CHECK=OFF", "-DCMAKE_CUDA_COMPILER=NOTFOUND")
    run("cmake", "--build", tmp_path)
    tests = "tests/backends/conformance/test_changed_tensors.py", "tests/ops/test_validation.py"
    chosen = f"cpu-{cpu.INSTRUCTION_SETS[-1]} or (test_validation and not compiled)"
    sanitizers.run_tests(tmp_path, "_C", *tests, "-k", chosen)


@needs("cmake", "ninja", "aarch64-linux-gnu-g++", "qemu-aarch64")
def test_on_arm(tmp_path):
    program = _build_self_check(
        tmp_path,
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
    )
    assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program).split() == ["baseline"]


@needs("qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates this Python on x86")
def test_on_a_processor_without_avx(monkeypatch):
    # Where this is set, NumPy runs the named processor's instructions on any other.
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    code = """
        from genfast.cli import doctor
        lines, verdicts = zip(*doctor.examine())
        print(*lines, all(verdicts))
    """
    report = run_python(code, "qemu-x86_64", "-cpu", "Nehalem")
    assert "cpu (baseline" in report
    assert "finufft: not available" in report
    assert report.split()[-1] == "True"
