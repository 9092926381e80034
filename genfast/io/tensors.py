"""Models and checkpoints: each is one safetensors file, with a JSON description in its header."""

import importlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from genfast._utils.version import FORMAT_VERSION, __version__, require_known_format

from .atomic import replacing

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
        metadata = {_HEADER_KEY: text, _CHECKSUM_KEY: checksum(copies, text)}
        file.write(save(copies, metadata))


def read(path: Path, kind: Kind = "model") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The description is in the newest format, whichever the file has."""
    from safetensors import SafetensorError, safe_open

    path = file_in(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            header = json.loads(text := metadata[_HEADER_KEY])
            is_earlier = (version := header["format_version"]) < FORMAT_VERSION
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a genfast {kind} ({error!r})") from None
    require_known_format(path, version)
    if is_earlier:
        earlier = importlib.import_module("genfast._compat.files")
        is_intact = earlier.is_intact(tensors, text, version, metadata.get(_CHECKSUM_KEY))
    else:
        is_intact = metadata.get(_CHECKSUM_KEY) == checksum(tensors, text)
    if not is_intact:
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    try:
        if is_earlier:
            earlier.migrate(tensors, header)
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error!r})") from None
    if (found := header["kind"]) != kind:
        remedy = "; finish the fit by resuming it" if kind == "model" else ""
        raise ValueError(f"{path} is a {found}, not a {kind}{remedy}")
    return tensors, header


def group(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """The tensors whose keys start with `name` and a dot, under the rest of their keys."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def require_types(saved: Mapping[str, Tensor], expected: Mapping[str, Any]) -> None:
    """torch would convert a tensor of the wrong type silently.

    Damage that still parses keeps the size. Another precision may be the user's choice.
    """
    for key, tensor in saved.items():
        if isinstance(like := expected.get(key), Tensor) and tensor.dtype != like.dtype:
            floats = tensor.is_floating_point() + like.is_floating_point()
            if floats == 1 or (floats == 0 and tensor.itemsize == like.itemsize):
                raise TypeError(f"{key} is {tensor.dtype}, not {like.dtype}")


def fill(module: torch.nn.Module, saved: dict[str, Tensor], assign: bool = False) -> None:
    """With `assign`, the module takes these tensors themselves, and not their values."""
    require_types(saved, module.state_dict())
    # A user's module may have a load_state_dict without that argument.
    module.load_state_dict(saved, **({"assign": True} if assign else {}))


def checksum(state: Mapping[str, Any], text: str = "") -> str:
    """Of a text, and of the names, types, shapes and values of the tensors in `state`."""
    value = zlib.crc32(text.encode())
    for key in sorted(key for key in state if isinstance(state[key], Tensor)):
        tensor = state[key].cpu().contiguous()
        value = zlib.crc32(f"{key} {tensor.dtype} {list(tensor.shape)}".encode(), value)
        if tensor.numel():
            value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def file_in(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path
