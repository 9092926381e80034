"""What a file of an earlier format goes through when it is read."""

import zlib
from typing import Any

import torch
from torch import Tensor

from genfast.io.tensors import checksum

from . import checkpoints, models


def is_intact(tensors: dict[str, Tensor], text: str, version: int, stored: str | None) -> bool:
    """Format 1 has no checksum, and those of formats 2 and 3 leave types and shapes out."""
    if version >= 4:
        return stored == checksum(tensors, text)
    value = zlib.crc32(text.encode())
    for key in sorted(tensors):
        value = zlib.crc32(key.encode(), value)
        if tensors[key].numel():
            value = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, value)
    return stored == f"{value:08x}" or (version == 1 and stored is None)


def migrate(tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Brings the description to the newest format. Its `format_version` stays the file's."""
    # Format 1 has only models.
    if about.setdefault("kind", "model") == "model":
        models.migrate(about, about["format_version"])
    else:
        checkpoints.migrate(tensors, about, about["format_version"])
