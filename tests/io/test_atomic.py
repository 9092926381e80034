"""Replacing files."""

import os
import struct

import numpy as np
import pytest

from genfast.io import images
from genfast.io.atomic import replacing


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666, 0o755], ids=oct)
def test_a_file_keeps_its_access_and_its_links(mode, tmp_path):
    (file := tmp_path / "file").write_bytes(b"old")
    file.chmod(mode)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    (link := tmp_path / "link").symlink_to(file)
    before = file.stat()
    with replacing(link) as new:
        assert os.fstat(new.fileno()).st_mode == before.st_mode
        new.write(b"new")
    after = file.stat()
    assert (link.is_symlink(), file.read_bytes()) == (True, b"new")
    assert (after.st_mode, *after[4:6]) == (before.st_mode, before.st_uid, before.st_gid)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file any group")
def test_no_other_group_gets_a_files_access(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (file := tmp_path / "file").write_bytes(b"old")
    file.chmod(0o660)
    os.chown(file, -1, 5678)
    monkeypatch.setattr(os, "chown", refuse)
    with replacing(file) as new:
        new.write(b"new")
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("holder", ["file", "folder"])
def test_a_file_keeps_its_own_access_list_and_gets_no_other(holder, tmp_path):
    # The owner, one more user, the group, the mask and everyone else.
    entries = (1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (file := tmp_path / "file").write_bytes(b"old")
    path, kind = (file, "access") if holder == "file" else (tmp_path, "default")
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", access)
    except (OSError, AttributeError):
        pytest.skip("needs POSIX access lists")
    before = {name: os.getxattr(file, name) for name in os.listxattr(file)}
    with replacing(file) as new:
        new.write(b"new")
    assert {name: os.getxattr(file, name) for name in os.listxattr(file)} == before


def test_a_link_to_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(OSError, match="not an ordinary file"), replacing(tmp_path / "link"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_a_folder_of_samples_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.iterdir()}

    def sync(_):
        if len(contents()) == 5:
            raise KeyboardInterrupt

    images.write_folder([tmp_path], [tmp_path] * 3, pixels := np.zeros((3, 4, 4, 1), np.uint8))
    before = contents()
    monkeypatch.setattr("os.fsync", sync)
    with pytest.raises(KeyboardInterrupt):
        images.write_folder([tmp_path], [tmp_path] * 3, pixels + 1)
    assert contents() == before
