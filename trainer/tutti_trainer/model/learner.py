"""Assembles the model, its adapter, its kernels and its parallelism for this rank."""

from dataclasses import dataclass
from typing import Any

import torch

from tutti_trainer.distributed import parallel, weights
from tutti_trainer.distributed.world import World
from tutti_trainer.kernels import choice, graphs, simulation
from tutti_trainer.kernels.scorer import Scorer
from tutti_trainer.model import adapter as adapters
from tutti_trainer.model import architectures, base, four_bit, heap, precision
from tutti_trainer.objectives.objective import Criterion, Objective
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Fsdp, Recipe


@dataclass(frozen=True)
class Learner:
    """`adapter` is peft's wrapper around `model`, or None in full fine-tuning."""

    model: Any
    adapter: Any
    scorer: Scorer
    criterion: Criterion
    strategy: parallel.Single
    formats: precision.Precision

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}


def build(recipe: Recipe, config: Any, world: World, objective: Objective) -> Learner:
    events.phase(f"Loading {recipe.model.name}")
    plain_lora = adapters.ignores_base(recipe)
    formats = precision.choose(recipe, config, world.device)
    fsdp = _sharding(recipe, config, world, plain_lora=plain_lora)
    if world.device.type == "cpu":
        (heap.give_back if fsdp or recipe.train.recompute else heap.keep)()
    # Shards that train are float32, or small updates would round away.
    dtype = torch.float32 if fsdp and not recipe.lora else formats.weights
    narrow = simulation.is_gpu(world.device) and plain_lora and formats.autocast and dtype == torch.float32

    if fsdp or (narrow and not recipe.model.bits and not base.is_quantised(config)):
        model, locations = _unloaded(
            recipe, config, dtype, sharded=fsdp is not None, late=plain_lora or not recipe.lora
        )
    else:
        model, locations = base.load(recipe.model, config, dtype, world.device, formats.compute), None
    adapter = adapters.add(model, recipe, recipe.lora) if recipe.lora else None
    if adapter:
        adapters.report(model)
    else:
        base.freeze_towers(model)
    if recipe.model.bits and any(map(architectures.is_experts, model.modules())):
        events.notice("bitsandbytes quantises linear layers only, so the experts keep their full size")
    packed = fsdp is not None and recipe.model.bits == 4
    if packed:
        four_bit.make_shardable(model, recipe.model, world.device, loaded=locations is None)
    # FSDP rounds all that it gathers, unless that would spoil packed bytes.
    gathered = torch.bfloat16 if fsdp and not packed and formats.compute == torch.bfloat16 else None
    if narrow:
        rounded = precision.rounded_anyway(model, everything=gathered is not None)
        base.retype(rounded, torch.bfloat16, None if fsdp else world.device, loaded=locations is None)
        if not fsdp and not recipe.model.bits:
            model.to(world.device)

    chosen = choice.install(model, recipe, formats, world, summed=objective.summed, sharded=gathered is not None)
    scorer = Scorer(
        model,
        chosen,
        world.device,
        autocast=formats.autocast,
        noise=recipe.train.neftune_alpha,
        routers=objective.routers,
    )
    criterion = Criterion(scorer, objective)
    strategy: parallel.Single
    if fsdp:
        strategy = parallel.Sharded(criterion, model, fsdp, gathered, world, adapter=adapter is not None)
    else:
        strategy = parallel.Replicated(criterion) if world.size > 1 else parallel.Single(criterion)
    if locations:
        weights.fill(model, locations)
    if recipe.kernels.cuda_graphs:
        _add_graphs(scorer, recipe, sharded=fsdp is not None)
    return Learner(model, adapter, scorer, criterion, strategy, formats)


def _sharding(recipe: Recipe, config: Any, world: World, *, plain_lora: bool) -> Fsdp | None:
    if recipe.fsdp and world.size == 1 and (world.device.type == "cpu" or not recipe.fsdp.offload):
        events.notice("FSDP has nothing to shard over with one rank, so it is off")
        return None
    if recipe.fsdp and recipe.model.bits and (not plain_lora or base.is_quantised(config)):
        kind = "that is stored quantised" if plain_lora else "under DoRA, or under an adapter that holds other weights,"
        events.notice(f"fsdp: a 4-bit base {kind} is not sharded; each rank holds a copy, as in DDP")
        return None
    return recipe.fsdp


def _unloaded(
    recipe: Recipe, config: Any, dtype: torch.dtype, *, sharded: bool, late: bool
) -> tuple[Any, dict[str, weights.Location] | None]:
    """A model in host memory, yet to be sharded or narrowed, and where its weights are if they can be read `late`."""
    # Quantised weights mean nothing without their scales.
    if late and not base.is_quantised(config):
        model = base.skeleton(recipe.model, config, dtype)
        if locations := weights.locate(recipe.model, model):
            return model, locations
    if sharded:
        events.notice("these weights cannot be read shard by shard, so each rank first loads all into host memory")
    return base.load(base.unquantised(recipe.model), config, dtype, torch.device("cpu"), dtype), None


def _add_graphs(scorer: Scorer, recipe: Recipe, *, sharded: bool) -> None:
    trained = {name: p for name, p in architectures.text_model(scorer.model).named_parameters() if p.requires_grad}
    obstacles = {
        "they need a GPU": not scorer.choice.on_gpu,
        "they need FlashAttention": scorer.choice.names["attention"] != "flash",
        "recurrent layers run a row for each example": scorer.choice.recurrent,
        "experts get other tokens in every pass": any(map(architectures.is_experts, scorer.model.modules())),
        "FSDP moves the weights that they read": sharded,
        "NEFTune's noise is drawn for each example": recipe.train.neftune_alpha > 0,
        "nothing trains below the head": not trained,
    }
    if obstacle := next((reason for reason, applies in obstacles.items() if applies), ""):
        events.notice(f"CUDA graphs are off: {obstacle}")
        return
    scorer.graphs = graphs.Graphs(scorer.states, trained, graphs.Recorder())
    scorer.choice.names["graphs"] = "cuda"
