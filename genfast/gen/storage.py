"""The model file: one safetensors file, with a JSON description in its header."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from genfast._files import replacing
from genfast._version import __version__

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
_HEADER_KEY = "genfast"


def write(path: Path, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    from safetensors.torch import save

    header = {"format_version": FORMAT_VERSION, "written_by": __version__, **description}
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {key: t.detach().to("cpu", copy=True).contiguous() for key, t in tensors.items()}
    with replacing(_file_in(path)) as file:
        file.write(save(copies, {_HEADER_KEY: json.dumps(header)}))


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    path = _file_in(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no model at {path}")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            newer = header["format_version"] > FORMAT_VERSION
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a genfast model ({error!r})") from None
    if newer:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and genfast {__version__} "
            f"reads up to {FORMAT_VERSION}; upgrade genfast"
        )
    return tensors, header


def _file_in(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path
