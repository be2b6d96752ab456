"""Starts a rank on each further card of this machine, beside a command that began as one process."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.synchronize import Barrier

import torch
import torch.distributed as dist

from tutti_trainer.parallel import world as worlds
from tutti_trainer.spec import hub_kernels

# The other ranks wait while rank 0 reads rows, scores, or runs the harness.
PATIENCE_SECONDS = 7 * 24 * 3600
_START_SECONDS = 600


def cards() -> int:
    return torch.cuda.device_count()


class Ranks:
    """This process becomes rank 0, and the others do `work`. They end by themselves if it is killed."""

    def __init__(self, work: Callable[[worlds.World], None]) -> None:
        size, self._folder = cards(), tempfile.TemporaryDirectory()
        # A fork would inherit this process's hold on its card.
        context = multiprocessing.get_context("spawn")
        meeting = f"{self._folder.name}/store", context.Barrier(size, timeout=_START_SECONDS)
        self._others = [
            context.Process(target=_rank, args=(work, rank, size, *meeting), daemon=True) for rank in range(1, size)
        ]
        for process in self._others:
            process.start()
        self.world = _join(0, size, *meeting)

    def close(self) -> None:
        """For when their work has ended."""
        worlds.leave()
        for process in self._others:
            process.join()
        self._folder.cleanup()


def _join(rank: int, size: int, store: str, started: Barrier) -> worlds.World:
    started.wait()
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    device, timeout = torch.device("cpu"), timedelta(seconds=PATIENCE_SECONDS)
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", rank))
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(store, size), timeout=timeout, rank=rank, world_size=size)
    return worlds.World(rank, size, rank, size, device, timeout)


def _rank(work: Callable[[worlds.World], None], rank: int, size: int, store: str, started: Barrier) -> None:
    # Only rank 0 reports.
    os.environ["RANK"] = str(rank)
    hub_kernels.keep_off()
    work(_join(rank, size, store, started))
    worlds.leave()
