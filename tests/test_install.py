"""Installs outside the checkout with plain pip. The dependencies are borrowed, to save minutes."""

import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from tests.support.programs import ROOT, needs, run

pytestmark = [
    pytest.mark.slow,
    needs("git"),
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a checkout"),
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], ["commit", "-m", "Snapshot"]:
        run("git", *identity, *command, cwd=folder)
    return folder


def _wheel_from_sdist(source, folder):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", folder, source)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *folder.glob("*.tar.gz"), cwd=folder)
    return next(folder.glob("*.whl"))


# The first also packages the CUDA kernels.
@pytest.mark.parametrize(
    "origin", [pytest.param("wheel from sdist", marks=pytest.mark.kernels), "git URL"]
)
def test_installs_and_trains(origin, source, tmp_path, monkeypatch):
    with_nvcc = origin != "git URL" and bool(shutil.which("nvcc"))
    if not with_nvcc:
        monkeypatch.setenv("CUDACXX", str(tmp_path / "no-nvcc"))
    # The packaging is under test, not the compiler, which takes most of a build's time.
    for language in "CXX", "CUDA":
        monkeypatch.setenv(f"CMAKE_{language}_COMPILER_LAUNCHER", str(ROOT / ".ci/reuse-objects"))
    home = tmp_path / "venv"
    venv.create(home)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    package = (
        f"git+{source.as_uri()}" if origin == "git URL" else _wheel_from_sdist(source, tmp_path)
    )
    clean = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    run(
        home / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--ignore-installed",
        package,
        **clean,
    )

    assert (packages / "genfast/py.typed").exists()
    assert bool(list(packages.glob("genfast/_cuda*.so"))) == with_nvcc
    assert list(packages.glob("genfast-*/licenses/LICENSE"))
    assert b"libtorch" not in next(packages.glob("genfast/_C*.so")).read_bytes()
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(200, 2)))
    arguments = "train data.npy -o run --device=cpu --ball-steps=5 --generator-steps=5"
    assert "back end cpu (" in run(home / "bin/genfast", *arguments.split(), **clean)
