"""What a token costs in GPU memory, learned from the model itself, and how much memory there is for tokens."""

import os
from typing import Any

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.parallel.strategies import local
from tutti_trainer.parallel.world import ENV_SHARED_GPUS, World
from tutti_trainer.spec.limits import RUNTIME_BYTES
from tutti_trainer.training.budget import Costs
from tutti_trainer.training.prepared_model import PreparedModel

# Attention kernels round some sizes up to 32, and the interpreter is slow.
_PROBE_TOKENS = {"cuda": 32, "cpu": 4}
# The rest is for the allocator's scraps, and for the libraries' workspaces.
_USABLE = 0.9
# The backward pass works on this many tensors as wide as the widest that is kept.
_WORKING_TENSORS = 4
_SIMULATED_BYTES = 80 << 30


def free_bytes(world: World, limit: int) -> int:
    """`limit` is the most that this rank may take in all, or 0."""
    if world.device.type != "cuda":
        return limit or _SIMULATED_BYTES
    torch.cuda.empty_cache()
    world.barrier()
    sharing = -(-world.local_size // torch.cuda.device_count()) if os.environ.get(ENV_SHARED_GPUS) else 1
    free = int(torch.cuda.mem_get_info(world.device)[0]) // sharing
    return min(free, limit - RUNTIME_BYTES - torch.cuda.memory_reserved(world.device)) if limit else free


def _saved_sizes(prepared: PreparedModel, length: int) -> list[int]:
    """The bytes of each tensor that a forward pass over one row keeps for the backward pass, parameters aside."""
    saved: dict[int, Any] = {}

    def note(tensor: torch.Tensor) -> None:
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            # Holding the storage keeps its identity from being used again.
            storage = tensor.untyped_storage()
            saved[id(storage)] = (storage, storage.nbytes())

    row = Tokens(np.arange(length, dtype=np.int32), np.arange(length) > 0)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        prepared.criterion(prepared.scorer.collate([[row]]), each_token=True)
    prepared.strategy.rest()
    return [size for _, size in saved.values()]


def measure(
    prepared: PreparedModel, optimizer: torch.optim.Optimizer, world: World, longest: int, limit: int = 0
) -> tuple[Costs, float]:
    """A token's costs in a row of `longest`, and the room for tokens. Every rank must call this."""
    graphs, prepared.scorer.graphs = prepared.scorer.graphs, None
    prepared.criterion.train()
    unit = _PROBE_TOKENS[world.device.type]
    probes = [_saved_sizes(prepared, number * unit) for number in (1, 2, 3)]
    prepared.scorer.graphs = graphs
    # Three sizes give a constant, such as rounded weights, a part for each token, and attention's for each pair.
    one, two, three = map(sum, probes)
    per_pair = max(0.0, (one - 2 * two + three) / (2 * unit**2))
    per_token = (two - one) / unit - 3 * unit * per_pair
    constant = one - per_token * unit - per_pair * unit**2
    kept = max(1.0, per_token + per_pair * longest)
    # What has one size in both probes does not grow with the tokens.
    widest = max(set(probes[2]) - set(probes[1]), default=0) / (3 * unit)

    config = prepared.model.config.get_text_config()
    layers, working = config.num_hidden_layers, _WORKING_TENSORS * widest
    recomputed = min(kept, layers * config.hidden_size * prepared.formats.weights.itemsize + 2 * kept / layers)
    room = _USABLE * free_bytes(world, limit) - constant - _yet_to_come(prepared, optimizer, world)
    return Costs(kept + working, recomputed + working), min(world.gather(room))


def _yet_to_come(prepared: PreparedModel, optimizer: torch.optim.Optimizer, world: World) -> int:
    """The bytes that a step needs whatever its tokens, and that are not yet taken."""
    on_device = [p for p in prepared.trainable().values() if local(p).device == world.device]
    moments = 0 if isinstance(optimizer, torch.optim.SGD) else 2
    state = sum(local(p).nbytes * (1 if optimizer.state.get(p) else 1 + moments) for p in on_device)
    head = prepared.scorer.choice.head
    # A chunk of logits with a float32 copy, and the head's matrix or its gradient in both formats.
    logits = 6 * head.rows_at_once(world.device) * head.vocabulary if head else 0
    matrix = prepared.model.get_output_embeddings().weight
    return int(state + logits + 2 * matrix.numel() + prepared.strategy.passing_bytes())
