"""Opens a file through the compression that its name ends with, if any."""

import bz2
import contextlib
import gzip
import lzma
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from genfast._utils.memory import require_memory

from .atomic import replacing

# zipfile raises RuntimeError for a password or a method that it lacks.
_DAMAGE = OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
# Less than this says too little about how well the rest is compressed.
_TELLING_BYTES = 1 << 27
_BYTES_AT_ONCE = 1 << 22
# The content is held as bytes, and again once it is parsed.
_COPIES = 2


def _zstd(file: BinaryIO, mode: str) -> Any:
    import pyarrow as pa

    if mode == "rb":
        return pa.CompressedInputStream(file, "zstd")
    # pyarrow closes the file that it is given.
    return pa.CompressedOutputStream(open(file.fileno(), mode, closefd=False), "zstd")


_STREAMS: dict[str, Callable[[Any, Any], Any]] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".zst": _zstd,
}
SUFFIXES = *_STREAMS, ".zip"


def inner_suffix(path: PurePath) -> str:
    """The suffix under that of the compression: .csv for both a.csv and a.csv.gz."""
    return (PurePath(path.stem) if path.suffix.lower() in SUFFIXES else path).suffix.lower()


def members(archive: zipfile.ZipFile) -> list[str]:
    """The files in an archive, without the attributes that macOS adds."""
    names = archive.namelist()
    return [name for name in names if not name.endswith("/") and not name.startswith("__MACOSX/")]


def blocks(path: Path) -> Iterator[bytes]:
    """The file's content. One that is too large for memory is refused after its first blocks."""
    stored, size, suffix = path.stat().st_size, 0, path.suffix.lower()
    with path.open("rb") as file:
        try:
            with _decompressed(file, suffix) as stream:
                while block := stream.read(_BYTES_AT_ONCE):
                    # Most formats do not record their size, so it is projected from the part read.
                    if (size := size + len(block)) >= _TELLING_BYTES:
                        require_memory(_COPIES * size * stored // file.tell(), f"reading {path}")
                    yield block
        except MemoryError:
            raise
        except _DAMAGE as error:
            raise ValueError(f"it is damaged, cut short or no {suffix} file ({error})") from None


def _decompressed(file: BinaryIO, suffix: str) -> Any:
    if suffix != ".zip":
        return _STREAMS[suffix](file, "rb") if suffix in _STREAMS else file
    archive = zipfile.ZipFile(file)
    if len(names := members(archive)) != 1:
        raise ValueError(f"the archive holds {len(names)} files; unpack the one with the table")
    return archive.open(names[0])


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Any]:
    """Like `atomic.replacing`, with the compression."""
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix == ".zip":
            # A member that has only a name is dated 1980.
            member = zipfile.ZipInfo(path.stem, time.localtime()[:6])
            member.compress_type = zipfile.ZIP_DEFLATED
            with (
                zipfile.ZipFile(file, "w") as archive,
                archive.open(member, "w", force_zip64=True) as stream,
            ):
                yield stream
        elif suffix in _STREAMS:
            with _STREAMS[suffix](file, "wb") as stream:
                yield stream
        else:
            yield file
