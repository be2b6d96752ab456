"""This process's device and its place among the ranks."""

import os
import resource
import sys
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tutti_trainer.parallel import wire
from tutti_trainer.parallel.mesh import Mesh
from tutti_trainer.spec.config import Layout, Train
from tutti_trainer.spec.limits import RUNTIME_BYTES

# Set where a machine has more ranks than GPUs.
ENV_SHARED_GPUS = "TUTTI_SHARED_GPUS"


@dataclass(frozen=True)
class World:
    """`size` counts processes. `mesh` has the data-parallel size."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    device: torch.device
    timeout: timedelta | None = None
    layout: Layout = field(default_factory=Layout)
    _groups: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def mesh(self) -> Mesh:
        context, experts, replicas = self.layout.context or 1, self.layout.experts or 1, self.layout.replicas
        if self.layout.shards and not replicas:
            replicas = max(1, self.size // (self.layout.shards * context * experts))
        return Mesh(self.rank, self.size, context, experts, replicas)

    def laid_out(self, layout: Layout) -> "World":
        """The same ranks under another layout. Degrees that do not divide them are refused."""
        world = replace(self, layout=layout)
        world.mesh  # noqa: B018
        return world

    def neighbours(self, size: int) -> Any:
        """The process group of this rank's run of `size` ranks. Every rank must call this."""
        return self._group(self.mesh.neighbours(size))

    def counterparts(self, size: int) -> Any:
        """The process group of the ranks that have this rank's place in those runs. Every rank must call this."""
        return self._group(self.mesh.counterparts(size))

    def _group(self, partition: list[list[int]]) -> Any:
        """Each group is made once, since NCCL keeps buffers on the card for each."""
        if (key := str(partition)) not in self._groups:
            self._groups[key] = self.subgroup(partition)
        return self._groups[key]

    def barrier(self) -> None:
        self.sum([0.0])

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, by rank. `wire.dumps` says what a value may be."""
        return wire.gather(value) if self.size > 1 else [value]

    def subgroup(self, partition: list[list[int]] | None = None, backend: str | None = None) -> Any:
        """This rank's group among `partition`, by default all ranks. Every rank must call this.

        PyTorch would give a new group its default timeout, and not that of the run.
        """
        partition = partition or [list(range(self.size))]
        return dist.new_subgroups_by_enumeration(partition, timeout=self.timeout, backend=backend)[0]

    def sum(self, values: list[float]) -> list[float]:
        if self.size == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total)
        return total.tolist()

    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"

    def limit_gpu_memory(self, limit: int) -> None:
        """Past `limit` bytes this rank runs out of memory, as on a smaller card. 0 is the whole card."""
        if limit and self.device.type == "cuda":
            total = torch.cuda.get_device_properties(self.device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, (limit - RUNTIME_BYTES) / total), self.device)

    def free_gpu_memory(self) -> int:
        """The bytes that this rank may still take: its share of what the card has free, within its limit."""
        if self.device.type != "cuda":
            return sys.maxsize
        torch.cuda.empty_cache()
        sharing = -(-self.local_size // torch.cuda.device_count()) if os.environ.get(ENV_SHARED_GPUS) else 1
        free, total = torch.cuda.mem_get_info(self.device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(self.device)
        return int(min(free // sharing, allowed - torch.cuda.memory_reserved(self.device)))

    def peak_memory(self) -> int:
        """The most bytes that this rank has held on its device."""
        if self.device.type == "cuda":
            return int(torch.cuda.max_memory_allocated(self.device))
        if sys.platform == "linux":
            # getrusage would count the parent's peak too.
            return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def join(train: Train, *, sharded: bool = False) -> World:
    """Joins the process group that torchrun's variables describe. Only FSDP needs NCCL on a card that ranks share."""
    rank, size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    local_rank, local_size = int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    device, backend, timeout = torch.device("cpu"), "gloo", timedelta(seconds=train.timeout_seconds)
    # ROCm builds answer to "cuda" and "nccl" too.
    if torch.cuda.is_available() and not train.use_cpu:
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        shared = bool(os.environ.get(ENV_SHARED_GPUS))
        if train.backend != "gloo" and (sharded or not shared):
            backend = "cpu:gloo,cuda:nccl"
        if shared:
            # NCCL refuses two ranks on one card of one host. As two hosts they talk through sockets, on loopback.
            os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    if "MASTER_ADDR" in os.environ and not dist.is_initialized():
        dist.init_process_group(backend, timeout=timeout)
    return World(rank, size, local_rank, local_size, device, timeout)


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
