"""Keeps a frozen tower's features on disk for one run, where a node's ranks share them."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path

import torch
from safetensors import torch as safetensors

from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events

# Checkpoints may be on the same disk, so this much of what was free stays so.
_SHARE_LEFT_FREE = 0.5
_PREFIX = "tutti-features-"


def _remove(folder: str | Path, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)


def _remove_abandoned() -> None:
    """What runs that were killed have left. An empty folder may be one that is about to be locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                if any(folder.iterdir()):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
            finally:
                os.close(lock)


class FeatureCache:
    def __init__(self, world: World) -> None:
        """Every rank must call this."""
        own = None
        if world.local_rank == 0:
            _remove_abandoned()
            folder = tempfile.mkdtemp(prefix=_PREFIX)
            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Unlike weakref's, this one also runs as a forked rank exits.
            Finalize(self, _remove, (folder, lock), exitpriority=0)
            own = (Path(folder), _SHARE_LEFT_FREE * shutil.disk_usage(folder).free)
        self._folder, self._least_free = world.gather(own)[world.rank - world.local_rank]
        self._is_full = False

    def has(self, digest: str) -> bool:
        return (self._folder / digest).exists()

    def get(self, digest: str) -> torch.Tensor | None:
        try:
            return safetensors.load((self._folder / digest).read_bytes())["features"]
        except FileNotFoundError:
            return None

    def put(self, digest: str, features: torch.Tensor) -> None:
        if self._is_full:
            return
        draft = self._folder / f"{os.getpid()}.partial"
        try:
            if not (is_full := shutil.disk_usage(self._folder).free < self._least_free):
                draft.write_bytes(safetensors.save({"features": features.detach().cpu().contiguous()}))
                draft.replace(self._folder / digest)
        except OSError:
            is_full = True
        if is_full:
            self._is_full = True
            events.notice(
                f"{self._folder.parent} has no room for more images' features, so the tower runs again for them"
            )
