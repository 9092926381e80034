"""Running other programs from a test."""

import importlib.util
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=ROOT, timeout=600, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(
        command, cwd=cwd, timeout=timeout, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(code, *launcher, **options):
    return run(*launcher, sys.executable, "-c", textwrap.dedent(code), **options)


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


has_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
