"""A CSV file's bytes, in the form that pyarrow parses."""

import codecs
import io
import itertools
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from genfast.io import compression

from .problems import FileProblems

_QUOTED = '"(?:[^"]|"")*"'


def as_utf8(path: Path, encoding: str | None) -> bytes:
    """With line feeds in place of the file's own line ends."""
    try:
        # This refuses a codec that is not for text, such as zlib.
        "".encode(codec := encoding or "utf-8")
        with io.BytesIO() as copy:
            copy.writelines(map(str.encode, codecs.iterdecode(compression.blocks(path), codec)))
            data = copy.getvalue().removeprefix(codecs.BOM_UTF8)
        # UTF-16 without a byte order mark can pass for UTF-8 full of zeros.
        if b"\0" in io.BytesIO(data).readline():
            raise UnicodeError
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from None
    except UnicodeError:
        raise ValueError(
            f"it is not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16, or save it as 'CSV UTF-8'"
        ) from None
    ending = re.match(rb'(?:(?<!\w)"[^"]*"|[^\r\n])*+(\r\n?)', data)
    return data.replace(ending[1], b"\n") if ending else data


def length_of_lines(data: bytes, count: int) -> int:
    return sum(map(len, itertools.islice(io.BytesIO(data), count)))


def unpadded(data: bytes, separator: str) -> bytes:
    """pyarrow takes no run of blanks for one separator, and no quotation mark after a blank."""
    if separator == " ":
        return _replaced(data + b"\n", rf"[ \t]*({_QUOTED}|\S+)[ \t]*", r"\1 ").replace(
            b" \n", b"\n"
        )
    if b' "' in data:
        return _replaced(data, rf"(?m)(^|{re.escape(separator)}) *({_QUOTED})", r"\1\2")
    return data


def _replaced(data: bytes, pattern: str, replacement: str) -> bytes:
    """Python's `re` would hold an object for each cell."""
    text = pa.scalar(data, pa.large_binary())
    return pc.replace_substring_regex(text, pattern, replacement).as_py()


def without_stray_quotes(data: bytes, separator: str, line: int, problems: FileProblems) -> bytes:
    """pyarrow would let a cell that opens a quote swallow the rows up to the next one.

    `line` is the number of the first line.
    """
    in_cell = rf"[^{re.escape(separator)}\r\n]"
    sound = re.compile(rf'(?:[^"]++|(?<={in_cell})"|"(?:[^"]++|"")*+" *(?!{in_cell}))*+'.encode())
    parts, start = [], 0
    while (match := sound.match(data, start)) and match.end() < len(data):
        parts.append(match[0])
        line, start = line + match[0].count(b"\n"), match.end() + 1
        problems.add(
            "rows with stray quotes",
            f"the quotes from line {line} on do not match; put the cell in quotes, and double "
            "those inside it",
        )
    return b"'".join([*parts, data[start:]])
