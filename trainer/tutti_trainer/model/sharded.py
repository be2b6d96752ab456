"""A model that answers, sharded over the ranks with FSDP because one card cannot hold it."""

from typing import Any

import torch

from tutti_trainer.data.image_families import registry
from tutti_trainer.model import (
    adapter,
    base,
    experts,
    four_bit,
    four_bit_experts,
    hub,
    image_parts,
    precision,
    quantised,
    unread_base,
    weights,
)
from tutti_trainer.model.tuned import TunedModel
from tutti_trainer.parallel.strategies import Sharded
from tutti_trainer.parallel.world import World
from tutti_trainer.planning import model_config, state
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Fsdp


def is_needed(tuned: TunedModel) -> bool:
    """Whether this card lacks room for the weights, and sharding could help."""
    dtype, device = precision.for_answering()
    spec, config = tuned.stored, hub.load_config(tuned.stored)
    if quantised.stored_method(config) not in quantised.EXPANDABLE:
        return False
    try:
        shape = model_config.read(config.to_dict())
    except model_config.UnreadableError:
        return False
    return not quantised.has_room(state.answering_bytes(spec, shape, dtype.itemsize), device)


def load(tuned: TunedModel, world: World) -> tuple[Any, Sharded]:
    """Every rank must call this. Each reads its own rows of the layers, and keeps the embeddings and the head whole."""
    dtype = precision.for_answering()[0]
    model, unread = _without_layers(tuned, dtype, world.device) or (None, {})
    if model is None:
        events.notice("these weights cannot be read shard by shard, so each rank first loads all into host memory")
        model = tuned.load(dtype, torch.device("cpu"))
    model.requires_grad_(False).eval()
    if registry.can_see(model.config):
        image_parts.gather_with_root(model)
    sharding = Fsdp(hybrid=False, reshard=True, offload=False)
    strategy = Sharded(torch.nn.Sequential(model), model, sharding, None, world, adapter=False)
    weights.fill(model, unread, world.device)
    # This pass gathers what lies outside the layers, for good. From then on the model can be called by itself.
    with torch.no_grad():
        strategy.gathered(lambda: model(input_ids=torch.zeros((1, 1), dtype=torch.long, device=world.device)))
    return model, strategy


def _without_layers(
    tuned: TunedModel, dtype: torch.dtype, device: torch.device
) -> tuple[Any, dict[str, weights.Location]] | None:
    """The model with its adapter and new tokens, and where the weights are that it still lacks."""
    spec, config = tuned.stored, hub.load_config(tuned.stored)
    if quantised.stored_method(config) not in ("", *base.FOR_INFERENCE) or spec.bits == 8:
        return None
    model = base.skeleton(spec, config, dtype)
    settings = adapter.read_for(model, tuned.folder)[0] if tuned.folder and tuned.is_adapter else None
    locations = weights.locate(spec, model)
    if not locations or (settings and (not adapter.leaves_base(settings) or (settings.use_dora and spec.bits))):
        return None
    locations = unread_base.read_tables(model, locations)
    if tuned.folder and settings:
        locations = unread_base.not_in_adapter(model, tuned.folder, locations)
    if spec.bits:
        quantised.check(spec)
        # What is quantised decides the codes, so it has training's format.
        first = precision.loaded_dtype(spec, config)
        packed = [model.get_parameter(name) for name in quantised.round_trips(model, spec, first)]
        base.retype(packed, first, None, loaded=False)
        if base.quantises_experts(spec, config):
            four_bit_experts.pack(model, spec, device, loaded=False)
            experts.install(model)
    # Only frozen layers are packed.
    tuned.add_what_trained(tuned.with_stops(model)).requires_grad_(False)
    if spec.bits:
        four_bit.make_shardable(model, spec, device, loaded=False)
    return model, locations
