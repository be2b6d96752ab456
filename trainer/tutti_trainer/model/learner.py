"""Assembles the model, its adapter and its parallelism for this rank."""

from dataclasses import dataclass
from typing import Any

import torch

from tutti_trainer.distributed import parallel, weights
from tutti_trainer.distributed.world import World
from tutti_trainer.model import attention, base, heap, precision, varlen
from tutti_trainer.model.objective import Objective
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe


@dataclass(frozen=True)
class Learner:
    """`adapter` is peft's wrapper around `model`, or None in full fine-tuning."""

    model: Any
    adapter: Any
    objective: Objective
    strategy: parallel.Single
    dtype: torch.dtype

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}


def build(recipe: Recipe, config: Any, world: World) -> Learner:
    events.phase(f"Loading {recipe.model.name}")
    on_cpu = world.device.type == "cpu"
    formats = precision.choose(recipe, config, world.device)
    fsdp = recipe.fsdp
    if fsdp and world.size == 1 and (on_cpu or not fsdp.offload):
        events.notice("FSDP has nothing to shard over with one rank, so it is off")
        fsdp = None

    if on_cpu:
        (heap.give_back if fsdp or recipe.train.recompute else heap.keep)()
    if fsdp:
        # Shards that train are float32, or small updates would round away.
        model, locations = _unloaded(recipe, config, formats.weights if recipe.lora else torch.float32)
    else:
        compute = torch.bfloat16 if formats.autocast else formats.weights
        model, locations = base.load(recipe.model, config, formats.weights, world.device, compute), None

    flat = attention.is_exact_for(model.config) and recipe.model.attention != "eager"
    if flat:
        model.set_attn_implementation(attention.NAME)
        if not on_cpu and (formats.autocast or formats.weights == torch.bfloat16):
            varlen.verify(model.config, world.device)
    else:
        events.notice(f"{config.model_type} trains through transformers' own attention and head, with padding")
    adapter = base.add_adapter(model, recipe, recipe.lora) if recipe.lora else None
    if adapter and on_cpu:
        from tutti_trainer.model import fused_lora

        fused_lora.install(model)
    # Micro-batches on a CPU are small enough without it.
    if not on_cpu if recipe.train.recompute is None else recipe.train.recompute:
        base.enable_recompute(model)

    objective = Objective(model, flat=flat, neftune_alpha=recipe.train.neftune_alpha, autocast=formats.autocast)
    strategy: parallel.Single
    if fsdp:
        strategy = parallel.Sharded(objective, fsdp, formats, world, adapter=adapter is not None)
        if locations:
            weights.fill(model, locations)
    else:
        strategy = parallel.Replicated(objective) if world.size > 1 else parallel.Single(objective)
    return Learner(model, adapter, objective, strategy, formats.weights)


def _unloaded(recipe: Recipe, config: Any, dtype: torch.dtype) -> tuple[Any, dict[str, weights.Location] | None]:
    """A model to shard, and where to read its weights afterwards."""
    # DoRA starts from the norms of the base weights.
    if not (recipe.lora and recipe.lora.dora):
        model = base.skeleton(recipe.model, config, dtype)
        if locations := weights.locate(recipe.model, model):
            return model, locations
    events.notice("these weights cannot be read shard by shard, so each rank first loads all of them into host memory")
    return base.load(recipe.model, config, dtype, torch.device("cpu"), dtype), None
