"""A pytest plugin: which tests `make test` and `make test-kernels` each run, and in what order."""

import pytest

from . import fingerprint

_AT_START = pytest.StashKey[str]()
# Its tests skip only what a back end has no kernel for. Any other skip means a missing tool.
_MAY_SKIP = "tests/backends/conformance/"


def pytest_addoption(parser):
    parser.addoption(
        "--kernel-checks",
        choices=["without", "only"],
        help="leave out the tests marked `kernels`, or all others",
    )
    parser.addoption(
        "--record-fingerprint",
        action="store_true",
        help="after a run that passes and skips no check, record the fingerprint of its sources",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    checks = {item for item in items if item.get_closest_marker("kernels")}
    if unwatched := {str(item.path) for item in checks if not fingerprint.covers(item.path)}:
        raise pytest.UsageError(f"add {sorted(unwatched)} to tests.support.fingerprint.SOURCES")
    if choice := config.getoption("kernel_checks"):
        items[:] = [item for item in items if (item in checks) == (choice == "only")]
    if hasattr(config, "workerinput"):
        items[:] = _slow_first(items, config.workerinput["workercount"])


def _slow_first(items, workers):
    """Each worker starts with an equal stretch of the list, and steals from the end of another's.
    With the slow tests at the head of each stretch, the workers finish together."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    quick = [item for item in items if not item.get_closest_marker("slow")]
    ordered = []
    for left in range(workers, 0, -1):
        size, heads = (len(slow) + len(quick)) // left, len(slow) // left
        ordered += slow[:heads] + quick[: size - heads]
        slow, quick = slow[heads:], quick[size - heads :]
    return ordered


def pytest_sessionstart(session):
    config = session.config
    if config.getoption("record_fingerprint") and not hasattr(config, "workerinput"):
        config.stash[_AT_START] = fingerprint.current()


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if _AT_START not in config.stash or exitstatus != pytest.ExitCode.OK:
        return
    skipped = terminalreporter.stats.get("skipped", [])
    if any(not report.nodeid.startswith(_MAY_SKIP) for report in skipped):
        terminalreporter.write_line("A check was skipped, so no fingerprint is recorded.")
    elif config.stash[_AT_START] != fingerprint.current():
        terminalreporter.write_line("A source changed meanwhile, so no fingerprint is recorded.")
    else:
        fingerprint.PASSED.write_text(config.stash[_AT_START] + "\n")
        terminalreporter.write_line(f"Commit {fingerprint.PASSED} to spare CI these checks.")
