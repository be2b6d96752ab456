"""Writes checkpoints in the background, and says when the next is worth its cost."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from tutti_trainer.checkpoint import pace
from tutti_trainer.checkpoint.checkpoints import Checkpoints
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import heartbeat


class Saver:
    def __init__(
        self,
        checkpoints: Checkpoints,
        tensors: Callable[[], dict[str, torch.Tensor]],
        world: World,
        *,
        every: float,
        sharded: bool,
        step: int,
    ) -> None:
        self.last_step = step
        self._checkpoints, self._tensors, self._world, self._every = checkpoints, tensors, world, every
        # Unsharded, rank 0 writes alone. Sharded, the background writers need a process group of their own.
        self._writes = sharded or world.rank == 0
        self._group = world.subgroup(backend="gloo") if sharded else None
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._saved_at, self._interval = time.monotonic(), every if every > 0 else pace.cheap_interval(0, 0)

    def is_due(self) -> bool:
        """Also raises what the last save has met."""
        if self._writing and not self._writing.done():
            return False
        self._wait()
        return self._world.rank == 0 and self._every != 0 and time.monotonic() - self._saved_at >= self._interval

    def save(self, step: int, progress: dict[str, Any], *, interim: bool) -> None:
        """Every rank calls this. Training waits only for a copy of the tensors.

        Shards that FSDP has offloaded fill the host already, so they are written as they lie, and training waits.
        """
        heartbeat.beat(steady=False)
        self._wait()
        self.last_step, self._saved_at = step, time.monotonic()
        if self._writes:
            tensors = self._tensors()
            offloaded = self._world.device.type != "cpu" and all(t.device.type == "cpu" for t in tensors.values())
            copies = {name: tensor.to("cpu", copy=not offloaded) for name, tensor in tensors.items()}
            manifest = {"step": step, "interim": interim, "progress": progress}
            copying = time.monotonic() - self._saved_at
            self._writing = self._thread.submit(self._write, copies, manifest, copying, awaited=offloaded)
            if offloaded:
                wait([self._writing])

    def _write(
        self, tensors: dict[str, torch.Tensor], manifest: dict[str, Any], copying: float, *, awaited: bool
    ) -> None:
        started, cpu_before = time.monotonic(), time.thread_time()

        def measure() -> dict[str, float]:
            # On a CPU, what this thread computes is taken from training.
            cost = copying + (time.thread_time() - cpu_before if self._world.device.type == "cpu" else 0)
            cost += time.monotonic() - started if awaited else 0
            if self._every < 0:
                self._interval = pace.cheap_interval(cost, time.monotonic() - started)
            return {"cost_seconds": round(cost, 3), "interval_seconds": round(self._interval, 1)}

        self._checkpoints.write(tensors, manifest, self._group, measure)

    def _wait(self) -> None:
        if writing := self._writing:
            self._writing = None
            writing.result()

    def finish(self) -> None:
        """Returns on every rank when the last checkpoint is committed."""
        heartbeat.beat(steady=False)
        self._wait()
        self._world.barrier()
