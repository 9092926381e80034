"""One writer for a file at a time."""

import contextlib
import errno
import fcntl
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from genfast.io.locks import claimed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True, params=[None, "ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def _file_system(request, monkeypatch):
    """One with locks, and those that refuse them in each way."""

    def refuse(*_):
        raise OSError(getattr(errno, request.param), "no locks")

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)


@contextlib.contextmanager
def claimed_elsewhere(path):
    with ThreadPoolExecutor(1) as other:
        other.submit((claim := claimed(path)).__enter__).result()
        try:
            yield
        finally:
            other.submit(claim.__exit__, None, None, None).result()


def test_a_second_writer_is_refused_by_any_name_and_nothing_is_left(tmp_path):
    (link := tmp_path / "link").symlink_to(file := tmp_path / "new/folder/file")
    with claimed_elsewhere(file):
        for name in file, link:
            with pytest.raises(OSError, match="in use"), claimed(name, take_turns=name == link):
                pass
    assert list(tmp_path.iterdir()) == [link]


def test_writers_that_take_turns_never_overlap(tmp_path):
    inside = []

    def write(number):
        with claimed(tmp_path / "new/file", take_turns=True):
            inside.append(number)
            time.sleep(0.001)
            assert inside.pop() == number

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(12)))


def test_the_lock_dies_with_its_process_though_a_child_lives_on(tmp_path):
    waiting, done = os.pipe()
    if not (holder := os.fork()):
        try:
            with claimed(tmp_path / "file"):
                started, says_so = os.pipe()
                if os.fork():
                    os.read(started, 1)
                    os.kill(os.getpid(), signal.SIGKILL)
                os.write(says_so, b"!")
                os.close(done)
                os.read(waiting, 1)
        finally:
            os._exit(1)
    with open(waiting), open(done, "w"):
        assert os.waitpid(holder, 0)[1] == signal.SIGKILL
        with claimed(tmp_path / "file"):
            pass
    assert not list(tmp_path.iterdir())
