"""Loads a model with its adapter, in the formats and the place that training needs, without holding more on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tutti_trainer.model import adapter as adapters
from tutti_trainer.model import (
    architectures,
    base,
    by_name,
    experts,
    four_bit,
    four_bit_experts,
    heap,
    loftq,
    precision,
    quantised,
    unread_base,
    untrained,
    vocabulary,
    weights,
)
from tutti_trainer.parallel.experts import Spread
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Fsdp, Lora, Model, Train

# The tokens whose rows train, or what chooses them once the base's weights can be read.
NewTokens = Sequence[vocabulary.NewToken] | untrained.Chooser


@dataclass(frozen=True)
class Loaded:
    model: Any
    adapter: Any
    # How the model is to be sharded, and the format into which FSDP rounds all that it gathers.
    fsdp: Fsdp | None
    gathered: torch.dtype | None
    # Under expert parallelism, which has sharded the experts already.
    spread: Spread | None
    # Where the weights are, if they are yet to be read.
    locations: dict[str, weights.Location] | None
    # The tokens whose rows train, and those rows' first values, which the files do not have.
    new_tokens: Sequence[vocabulary.NewToken]
    first_rows: vocabulary.Rows


def load(
    spec: Model,
    lora: Lora | None,
    sharding: Fsdp | None,
    train: Train,
    config: Any,
    formats: precision.Precision,
    world: World,
    new_tokens: NewTokens,
    *,
    on_gpu: bool,
    frozen: bool = False,
) -> Loaded:
    """A `frozen` model does not train, and so loads as the base of a plain adapter does."""
    plain_lora = frozen or adapters.ignores_base(spec, lora)
    fsdp = _sharding(sharding, spec.bits, config, world, plain_lora=plain_lora)
    spread = Spread(world, fsdp) if world.mesh.experts > 1 else None
    # bitsandbytes' own layers are made only as transformers loads a whole model.
    own_layers = not spec.bits or (spec.bits == 4 and plain_lora and not base.is_quantised(config))
    in_parts = bool(fsdp or (spread and own_layers))
    if world.device.type == "cpu":
        (heap.give_back if in_parts or train.recompute else heap.keep)()
    dtype = formats.weights
    narrow = on_gpu and plain_lora and formats.autocast and dtype == torch.float32
    on_host = in_parts or (narrow and not spec.bits and not base.is_quantised(config))
    if on_host:
        # tutti reads the weights itself where ranks hold parts, and otherwise only for tested architectures.
        read_later = unread_base.allows(spec.adapter) if in_parts else architectures.is_known(config)
        model, locations = _on_host(spec, config, dtype, read_later=read_later)
    else:
        model, locations = base.load(spec, config, dtype, world.device, formats.compute), None
    if (fsdp or spread) and not locations:
        place = "host memory" if on_host else "its own device"
        events.notice(f"these weights cannot be read shard by shard, so each rank first loads all into {place}")
    loaded, packed = locations is None, in_parts and spec.bits == 4

    read = weights.rows_in(locations, model) if locations else vocabulary.rows_in(model)
    if isinstance(new_tokens, untrained.Chooser):
        new_tokens = new_tokens.choose(model, read, adapters.rows_needed(model, spec.adapter))
    first_rows: vocabulary.Rows = {}
    if locations and lora and not plain_lora:
        locations = unread_base.read_tables(model, locations)
        vocabulary.start(model, new_tokens, read)
        locations = unread_base.not_in_adapter(model, spec.adapter, locations) if spec.adapter else locations
    else:
        first_rows = vocabulary.start(model, new_tokens, read, loaded=loaded)
    if packed and base.quantises_experts(spec, config):
        four_bit_experts.pack(model, spec, world.device, loaded=loaded)
    adapter = _adapt(model, spec, lora, train.seed, new_tokens)
    if frozen:
        model.requires_grad_(False)
    else:
        by_name.freeze_all_but(model, train.unfrozen or [])
    if locations and not spec.adapter:
        unread_base.start_dora(model, locations)
    if fsdp:
        # FSDP wants one format for all that trains, and peft widens only the adapter itself.
        trained_as = torch.float32 if lora else dtype
        trained = [weight for weight in model.parameters() if weight.requires_grad and weight.dtype != trained_as]
        base.retype(trained, trained_as, None, loaded=loaded or lora is not None)
    if packed:
        four_bit.make_shardable(model, spec, world.device, loaded=loaded)
    four_bit.keep_packing(model)
    if lora and lora.init == loftq.NAME and not spec.adapter:
        loftq.start(model, spec, config, dtype, world)
    # Casting to bf16 as FSDP gathers would corrupt packed 4-bit weights.
    gathered = torch.bfloat16 if fsdp and not packed and formats.compute == torch.bfloat16 else None
    if narrow:
        rounded = set(precision.rounded_anyway(model, everything=gathered is not None)) - {*four_bit_experts.of(model)}
        base.retype(list(rounded), torch.bfloat16, None if in_parts else world.device, loaded=loaded)
    if spread:
        experts.spread(model, spread)
    if on_host and not fsdp:
        model.to(world.device)
    return Loaded(model, adapter, fsdp, gathered, spread, locations, new_tokens, first_rows)


def _sharding(asked: Fsdp | None, bits: int, config: Any, world: World, *, plain_lora: bool) -> Fsdp | None:
    if asked and world.size == 1 and (world.device.type == "cpu" or not asked.offload):
        events.notice("FSDP has nothing to shard over with one rank, so it is off")
        return None
    if asked and bits and (not plain_lora or base.is_quantised(config)):
        kind = "that is stored quantised" if plain_lora else "under DoRA, or under an adapter that holds other weights,"
        events.notice(f"fsdp: a 4-bit base {kind} is not sharded; each rank holds a copy, as in DDP")
        return None
    return asked


def _on_host(
    spec: Model, config: Any, dtype: torch.dtype, *, read_later: bool
) -> tuple[Any, dict[str, weights.Location] | None]:
    # Other formats mean nothing without their own layers.
    if read_later and quantised.stored_method(config) in ("", *base.FOR_INFERENCE):
        model = base.skeleton(spec, config, dtype)
        if locations := weights.locate(spec, model):
            return model, locations
    return base.load(base.unquantised(spec), config, dtype, torch.device("cpu"), dtype), None


def _adapt(model: Any, spec: Model, lora: Lora | None, seed: int, new_tokens: Sequence[vocabulary.NewToken]) -> Any:
    if not lora:
        base.freeze_towers(model, spec)
        return None
    adapter = adapters.add(model, spec, lora, seed, new_tokens)
    adapters.report(model)
    if spec.bits and any(map(architectures.is_experts, model.modules())) and not four_bit_experts.of(model):
        why = "as the recipe says, or as they were when this run or its adapter began"
        if spec.bits == 8 or spec.quantize_experts:
            why = "since they are quantised only to 4 bits, and only from a checkpoint that is not quantised itself"
        events.notice(f"the experts keep their full size, {why}")
    return adapter
