"""Keeps a frozen tower's features on disk for one run, where a node's ranks share them."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

import torch
from safetensors import torch as safetensors

from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events

# Checkpoints may be on the same disk, so this much of what was free stays so.
_SHARE_LEFT_FREE = 0.5


class FeatureCache:
    def __init__(self, world: World) -> None:
        """Every rank must call this."""
        own = tempfile.mkdtemp(prefix="tutti-features-") if world.local_rank == 0 else ""
        if own:
            weakref.finalize(self, shutil.rmtree, own, ignore_errors=True)
        self._folder = Path(world.gather(own)[world.rank - world.local_rank])
        self._least_free, self._is_full = _SHARE_LEFT_FREE * shutil.disk_usage(self._folder).free, False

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
