"""CI may leave out the kernel checks only after they have all passed on the same sources."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import fingerprint
from tests.support.programs import ROOT

_CHECK = "import pytest\n\n@pytest.mark.kernels\ndef test_it():\n    {}\n"


def test_every_source_exists():
    """One that has moved would no longer be watched."""
    assert [source for source in fingerprint.SOURCES if not fingerprint.files(source)] == []


@pytest.fixture
def project(tmp_path):
    """A checkout that has only the plugin."""
    for folder in ".ci", "csrc", "tests/backends", "tests/support":
        (tmp_path / folder).mkdir(parents=True)
    for name in "__init__", "support/__init__", "support/fingerprint", "support/selection":
        shutil.copy(ROOT / f"tests/{name}.py", tmp_path / f"tests/{name}.py")
    return tmp_path


def _succeeds(project, command):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, "-m", *command.split()], cwd=project, env=environment)
    return done.returncode == 0


def _run_check(project, body, path="tests/backends/test_it.py"):
    (project / path).write_text(_CHECK.format(body))
    options = "-p tests.support.selection --kernel-checks=only --record-fingerprint"
    return _succeeds(project, f"pytest {options}")


@pytest.mark.parametrize(
    ("body", "passes", "is_recorded"),
    [
        ("pass", True, True),
        ("assert False", False, False),
        ("pytest.skip('needs qemu')", True, False),
        ("open('csrc/new.h', 'w').close()", True, False),
    ],
)
def test_only_a_whole_pass_is_recorded(body, passes, is_recorded, project):
    assert _run_check(project, body) == passes
    assert _succeeds(project, "tests.support.fingerprint") == is_recorded


def test_a_changed_source_repeats_the_checks(project):
    (project / "csrc/trig.h").write_text("cos")
    assert _run_check(project, "pass")
    (project / "README.md").touch()
    assert _succeeds(project, "tests.support.fingerprint")
    (project / "csrc/trig.h").write_text("sin")
    assert not _succeeds(project, "tests.support.fingerprint")


def test_a_check_outside_the_sources_is_refused(project, capfd):
    assert not _run_check(project, "pass", "tests/test_it.py")
    assert "to tests.support.fingerprint.SOURCES" in capfd.readouterr().err
