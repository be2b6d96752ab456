"""Runs MLPs, experts and norms on one slice of the tokens at a time, and computes each again in the backward pass.

These layers then keep only their input, and never hold their wide tensors for all tokens at once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

from tutti_trainer.kernels.dropout import CurrentKeys
from tutti_trainer.model import architectures
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events, limits


def install(model: Any, keys: CurrentKeys, world: World) -> "Tiles | None":
    """Follows whatever else changes these layers' forward passes. Every rank must call this."""
    if not world.layout.tiled:
        return None
    if not architectures.is_known(model.config):
        events.notice(f"tiled_mlp is off, because tutti does not know that {model.config.model_type}'s MLPs allow it")
        return None
    # Under FSDP, experts are also fetched from beyond their group.
    tiles = Tiles(keys, world.layout.tiles, world.neighbours(world.size) if world.mesh.experts > 1 else None)
    for module in filter(_is_tiled, architectures.text_model(model).modules()):
        module.forward = partial(tiles.run, module.forward)
    return tiles


def _is_tiled(module: torch.nn.Module) -> bool:
    name = type(module).__name__
    if name.endswith("RMSNorm"):
        # A fused norm keeps only its input as it is. transformers' own keep copies in float32.
        return "forward" not in vars(module)
    # gpt-oss calls a router with its experts an MLP. Routers stay outside, so each is heard once.
    return architectures.is_experts(module) or (name.endswith("MLP") and not hasattr(module, "router"))


class Tiles:
    """`asked` is the number of slices, or 0 to go by the tokens. `peers` exchange tokens within each slice."""

    def __init__(self, keys: CurrentKeys, asked: int, peers: Any) -> None:
        self._keys, self._asked, self._peers = keys, asked, peers
        self.count, self._scoring = 1, False

    @contextmanager
    def scoring(self, tokens: int) -> Iterator[None]:
        """For a micro-batch's forward pass. Its count stays for the backward pass, which may recompute."""
        self.count, self._scoring = self._asked or -(-tokens // limits.TILE_TOKENS), True
        if self._peers is not None and not self._asked:
            dist.all_reduce(count := torch.tensor(self.count), dist.ReduceOp.MAX, self._peers)
            self.count = int(count)
        try:
            yield
        finally:
            self._scoring = False

    def run(self, forward: Callable[..., torch.Tensor], states: torch.Tensor, *routes: torch.Tensor) -> torch.Tensor:
        """`routes` are the experts that each token goes to, and their weights."""
        generating = not (self._scoring or torch.is_grad_enabled())
        if self.count == 1 or generating:
            return forward(states, *routes)
        rows = states.flatten(0, -2)
        sizes = [(len(rows) + self.count - 1 - tile) // self.count for tile in range(self.count)]
        keys = self._keys.keys
        of_keys = keys.split(sizes) if keys is not None and len(keys) == len(rows) else [None] * self.count
        outputs = []
        slices = zip(of_keys, *(whole.split(sizes) for whole in (rows, *routes)), strict=True)
        for number, (own_keys, *own) in enumerate(slices):
            exchanging = self._peers is not None and bool(routes)
            tile = partial(self._run_tile, partial(forward, tile=number) if exchanging else forward, own_keys)
            if len(own[0]):
                outputs.append(checkpoint(tile, *own, use_reentrant=False))
            elif exchanging:
                # The other ranks wait for this slice's exchange, so a token that nobody reads goes through it.
                outputs.append(checkpoint(tile, *(whole[:1] for whole in (rows, *routes)), use_reentrant=False)[:0])
        return torch.cat(outputs).unflatten(0, states.shape[:-1])

    def _run_tile(
        self, forward: Callable[..., torch.Tensor], keys: torch.Tensor | None, *inputs: torch.Tensor
    ) -> torch.Tensor:
        of_all, self._keys.keys = self._keys.keys, keys
        try:
            return forward(*inputs)
        finally:
            self._keys.keys = of_all
