"""Where a command runs: on which device, and with which other processes."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import torch
import torch.distributed as dist

from genfast._utils.devices import resolved
from genfast.gen.training.process_group import ProcessGroup


def usable(name: str | None) -> torch.device:
    return resolved(name or ("cuda" if torch.cuda.is_available() else "cpu"))


@contextlib.contextmanager
def launched(name: str | None, split: str | None) -> Iterator[tuple[torch.device, ProcessGroup]]:
    """Joins the other ranks under torchrun, or under another launcher if `split` is given."""
    is_asked = split or "TORCHELASTIC_RUN_ID" in os.environ
    if not is_asked or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        if split and "WORLD_SIZE" not in os.environ:
            warnings.warn(
                "--split needs a launcher such as torchrun; this is one process", stacklevel=1
            )
        yield usable(name), ProcessGroup()
        return
    if name == "cuda" or (name is None and torch.cuda.is_available()):
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    elif (name or "").startswith("cuda") and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise ValueError(f"ranks cannot share {name}; pass --device cuda, which gives each its own")
    device = usable(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield device, ProcessGroup.default(device)
    # Not after an error, when these could wait for ranks that are gone. A rank that exits right
    # after its last exchange can abort, if gloo's thread still has a tensor to release.
    dist.barrier()
    dist.destroy_process_group()
