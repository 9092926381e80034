"""Builds the extension with CMake. Everything else about the package is in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # One run of CMake builds both modules.
        if ext.optional:
            return
        output = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        configure = [
            f"-S{Path(__file__).resolve().parent}",
            f"-B{self.build_temp}",
            "-GNinja",
            # pip's isolated build tools live in a new folder each time, so no cache can be trusted.
            "--fresh",
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        jobs = str(os.cpu_count() or 1)
        subprocess.run(["cmake", *configure], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "--parallel", jobs], check=True)


setup(
    ext_modules=[
        Extension("genfast._C", sources=[]),
        Extension("genfast._cuda", sources=[], optional=True),
    ],
    cmdclass={"build_ext": CMakeBuild},
)
