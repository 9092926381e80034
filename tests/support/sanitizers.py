"""Runs tests on an extension that is built with the address and undefined-behaviour sanitizers."""

import os
import sys

import pybind11

from .programs import run, run_python


def cmake_options(folder, optimization):
    return (
        "-DCMAKE_CXX_COMPILER=g++",
        f"-DCMAKE_CXX_FLAGS={optimization} -fsanitize=address,undefined -fno-sanitize-recover=all",
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={folder}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    )


def run_tests(folder, module, *arguments):
    """With the folder's `module` in the place of genfast's own."""
    # The sanitizer must see torch's allocations, and find C++'s exceptions when it starts.
    libraries = (run("g++", f"-print-file-name={n}.so").strip() for n in ("libasan", "libstdc++"))
    environment = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
    }
    code = f"""
        import sys, pytest, torch
        sys.path.append({str(folder)!r})
        sys.modules["genfast.{module}"] = __import__("{module}")
        sys.exit(pytest.main([*{arguments!r}, "-q", "--tb=short", "--capture=sys"]))
    """
    assert " passed" in run_python(code, env=environment, timeout=1000)
