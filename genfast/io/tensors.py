"""Models and checkpoints: each is one safetensors file, with a JSON description in its header."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from genfast._utils.version import __version__

from .atomic import replacing

FORMAT_VERSION = 7
MODEL_FILE = "model.safetensors"
_HEADER_KEY, _CHECKSUM_KEY = "genfast", "crc32"

Kind = Literal["model", "checkpoint"]


def write(
    path: Path, tensors: dict[str, Tensor], description: dict[str, Any], kind: Kind = "model"
) -> None:
    from safetensors.torch import save

    about = {"format_version": FORMAT_VERSION, "written_by": __version__, "kind": kind}
    text = json.dumps(description | about)
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {key: t.detach().to("cpu", copy=True).contiguous() for key, t in tensors.items()}
    with replacing(file_in(path)) as file:
        metadata = {_HEADER_KEY: text, _CHECKSUM_KEY: _checksum(copies, text, FORMAT_VERSION)}
        file.write(save(copies, metadata))


def read(path: Path, kind: Kind = "model") -> tuple[dict[str, Tensor], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    path = file_in(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            header = json.loads(text := metadata[_HEADER_KEY])
            newer = header["format_version"] > FORMAT_VERSION
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a genfast {kind} ({error!r})") from None
    if newer:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and genfast {__version__} "
            f"reads up to {FORMAT_VERSION}; upgrade genfast"
        )
    # Format 1 has no checksum, and no checkpoints.
    is_checked = (version := header["format_version"]) > 1 or _CHECKSUM_KEY in metadata
    if is_checked and metadata.get(_CHECKSUM_KEY) != _checksum(tensors, text, version):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    if header.get("kind", "model") != kind:
        advice = "; finish the fit by resuming it" * (kind == "model")
        raise ValueError(f"{path} is a {header.get('kind', 'model')}, not a {kind}{advice}")
    return tensors, header


def group(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """The tensors whose keys start with `name` and a dot, under the rest of their keys."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def require_types(saved: Mapping[str, Tensor], expected: Mapping[str, Any]) -> None:
    """Before format 4 the checksum leaves types out, and torch would convert a wrong one silently.

    Damage that still parses keeps the size. Another precision may be the user's choice.
    """
    for key, tensor in saved.items():
        if isinstance(like := expected.get(key), Tensor) and tensor.dtype != like.dtype:
            floats = tensor.is_floating_point() + like.is_floating_point()
            if floats == 1 or (floats == 0 and tensor.itemsize == like.itemsize):
                raise TypeError(f"{key} is {tensor.dtype}, not {like.dtype}")


def fill(module: torch.nn.Module, saved: dict[str, Tensor]) -> None:
    require_types(saved, module.state_dict())
    module.load_state_dict(saved)


def checksum(state: Mapping[str, Any]) -> str:
    """Of a module's tensors."""
    tensors = {key: t.cpu().contiguous() for key, t in state.items() if isinstance(t, Tensor)}
    return _checksum(tensors, "", 5)


def _checksum(tensors: dict[str, Tensor], text: str, version: int) -> str:
    value = zlib.crc32(text.encode())
    for key in sorted(tensors):
        layout = f" {tensors[key].dtype} {list(tensors[key].shape)}" * (version >= 4)
        value = zlib.crc32(f"{key}{layout}".encode(), value)
        if tensors[key].numel():
            value = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def file_in(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path
