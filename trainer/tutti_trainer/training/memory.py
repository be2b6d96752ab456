"""What a token costs in GPU memory, learned from the model itself, and how much memory there is for tokens."""

from typing import Any

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import adam8
from tutti_trainer.parallel.strategies import local
from tutti_trainer.parallel.world import World
from tutti_trainer.planning import budget, state
from tutti_trainer.spec.limits import RUNTIME_BYTES
from tutti_trainer.training.optimizer import AdamW8bit
from tutti_trainer.training.prepared_model import PreparedModel

# Attention kernels round some sizes up to 32, and the interpreter is slow.
_PROBE_TOKENS = {"cuda": 32, "cpu": 4}
_SIMULATED_BYTES = 80 << 30


def free_bytes(world: World, limit: int) -> int:
    """`limit` is the most that this rank may take in all, or 0."""
    if world.device.type != "cuda":
        return (limit or _SIMULATED_BYTES) - RUNTIME_BYTES
    torch.cuda.empty_cache()
    world.barrier()
    free = world.free_gpu_memory()
    # The layout is chosen before the allocator has been told of the limit.
    return min(free, limit - RUNTIME_BYTES - torch.cuda.memory_reserved(world.device)) if limit else free


def _saved_sizes(prepared: PreparedModel, length: int) -> list[int]:
    """The bytes of each tensor that a forward pass over one row keeps for the backward pass, parameters aside."""
    saved: dict[int, Any] = {}
    weights = {id(storage): storage for storage in (local(p).untyped_storage() for p in prepared.model.parameters())}

    def note(tensor: torch.Tensor) -> None:
        # FSDP's gathered weights are new parameters. Holding a storage keeps its identity from being used again.
        gathered = isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)
        if not gathered and id(storage := tensor.untyped_storage()) not in weights:
            saved[id(storage)] = (storage, storage.nbytes())

    row = Tokens(np.arange(length, dtype=np.int32), np.arange(length) > 0)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        prepared.criterion(prepared.scorer.collate([[row]]), each_token=True)
    prepared.strategy.rest()
    return [size for _, size in saved.values()]


def measure(
    prepared: PreparedModel, optimizer: torch.optim.Optimizer, world: World, longest: int, limit: int = 0
) -> tuple[budget.Costs, float]:
    """A token's costs in a row of `longest`, and the room for tokens. Every rank must call this."""
    graphs, prepared.scorer.graphs = prepared.scorer.graphs, None
    prepared.criterion.train()
    # Ranks that share a row get equal slices of it, and the costs are then those of a token of the whole row.
    unit = _PROBE_TOKENS[world.device.type] * world.mesh.context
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

    config, head = prepared.model.config.get_text_config(), prepared.scorer.choice.head
    inputs = config.num_hidden_layers * config.hidden_size * prepared.formats.weights.itemsize / world.mesh.context
    logits = head.rows_at_once(world.device) * head.vocabulary if head else 0
    coming = constant + _state_to_come(prepared, optimizer, world) + prepared.strategy.passing_bytes()
    room = budget.room(free_bytes(world, limit), coming, logits, prepared.model.get_output_embeddings().weight.numel())
    # Ranks with different budgets would wait for each other for ever.
    kept, widest, lacking = map(max, zip(*world.gather((kept, widest, -room)), strict=True))
    return budget.costs(kept, widest, config.num_hidden_layers, inputs), -lacking


def _state_to_come(prepared: PreparedModel, optimizer: torch.optim.Optimizer, world: World) -> int:
    """The gradients, and the moments that are not yet there."""
    parts = [(p, local(p)) for p in prepared.trainable().values() if local(p).device == world.device]
    name = {torch.optim.SGD: "sgd", AdamW8bit: adam8.NAME}.get(type(optimizer), "adamw")
    moments = (state.moment_bytes(name, part.shape, part.itemsize) for p, part in parts if not optimizer.state.get(p))
    return sum(part.nbytes for _, part in parts) + sum(moments)
