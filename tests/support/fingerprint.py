"""Whether the kernel checks have passed on their present sources. Needs no installed package.

`python -m tests.support.fingerprint` exits with 0 if they have.
"""

import hashlib
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[2]
PASSED = _ROOT / ".ci/kernels.sha256"

SOURCES = (
    # The kernels, and the Python between them and a caller.
    "csrc",
    "genfast/_utils",
    "genfast/backends",
    "genfast/cli/doctor.py",
    "genfast/frequencies",
    "genfast/functional",
    "genfast/nn",
    "genfast/ops",
    # The checks.
    "benchmarks/gpu",
    "benchmarks/harness",
    "benchmarks/speed/peers.py",
    "benchmarks/speed/signs.py",
    "benchmarks/speed/workloads.py",
    "tests/backends",
    "tests/benchmarks/test_gpu_check.py",
    "tests/conftest.py",
    "tests/ops",
    "tests/support",
    "tests/test_install.py",
    # What builds and runs them.
    ".ci/reuse-objects",
    "CMakeLists.txt",
    "MANIFEST.in",
    "Makefile",
    "pyproject.toml",
    "requirements.txt",
    "setup.py",
)


def files(source):
    path = _ROOT / source
    found = [path, *sorted(path.rglob("[!.]*"))]
    return [file for file in found if file.is_file() and file.suffix != ".pyc"]


def covers(path):
    return any(path.is_relative_to(_ROOT / source) for source in SOURCES)


def current():
    digest = hashlib.sha256()
    for source in SOURCES:
        for file in files(source):
            digest.update(file.relative_to(_ROOT).as_posix().encode())
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


if __name__ == "__main__":
    sys.exit(not PASSED.exists() or PASSED.read_text().strip() != current())
