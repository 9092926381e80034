"""A pytest plugin: which tests `make test` and `make test-kernels` each run, and in what order."""

import sys

import pytest

from .programs import run


def pytest_addoption(parser):
    parser.addoption(
        "--kernel-checks",
        choices=["without", "only"],
        help="leave out the tests marked `kernels`, or all others",
    )
    parser.addoption("--in-own-process", action="store_true", help="for the marker `own_process`")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    checks = {item for item in items if item.get_closest_marker("kernels")}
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


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A heap that earlier tests have fragmented can add 40 MiB to a peak."""
    is_marked = pyfuncitem.get_closest_marker("own_process")
    if not is_marked or pyfuncitem.config.getoption("in_own_process"):
        return None
    options = "-q", "-p", "no:cacheprovider", "--in-own-process"
    run(sys.executable, "-m", "pytest", *options, pyfuncitem.nodeid)
    return True
