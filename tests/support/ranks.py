"""Runs a function of the tests on several ranks, over loopback."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def on_ranks(function, count, folder, *args, backend="gloo"):
    """Calls function(rank, *args) in each of `count` processes. Any rank's failure is raised."""
    store = f"file://{tempfile.mkdtemp(dir=folder)}/store"
    # Ranks fork from a process that has done the slow imports.
    torch.multiprocessing.set_forkserver_preload(["genfast", "pytest", "torch._dynamo"])
    arguments = function, count, store, args, backend
    torch.multiprocessing.start_processes(_rank, arguments, count, start_method="forkserver")


def _rank(rank, function, count, store, args, backend):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, store, world_size=count, rank=rank)
    function(rank, *args)
    dist.destroy_process_group()
