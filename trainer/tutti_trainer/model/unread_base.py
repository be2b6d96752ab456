"""For an adapter that is more than plain LoRA, on a base whose weights each rank reads later, and only in part."""

from typing import Any

import peft
import torch

from tutti_trainer.model import adapter, vocabulary, weights
from tutti_trainer.runtime import hub_errors

Locations = dict[str, weights.Location]


def allows(earlier: str) -> bool:
    """Whether the adapter in the folder `earlier`, or without one a new adapter, can be added to such a base."""
    with hub_errors.explained("adapter", earlier):
        return not earlier or adapter.leaves_base(peft.PeftConfig.from_pretrained(earlier))


def read_tables(model: Any, locations: Locations) -> Locations:
    """Reads the embeddings and the head whole, since further rows are made from theirs. Gives what is left to read."""
    tables = tuple(f"{name}." for name in vocabulary.tables(model))
    weights.fill(model, {n: place for n, place in locations.items() if n.startswith(tables)}, torch.device("cpu"))
    return {name: place for name, place in locations.items() if not name.startswith(tables)}


def not_in_adapter(model: Any, folder: str, locations: Locations) -> Locations:
    """Reading those that it holds would undo their training."""
    held = set(map(adapter.name_in_model, adapter.read_for(model, folder)[1]))
    return {name: place for name, place in locations.items() if name not in held}


@torch.no_grad()
def start_dora(model: Any, locations: Locations) -> None:
    """A new DoRA starts from the norms of the base's weights, which are read for that one at a time."""
    for name, layer in list(model.named_modules()):
        if getattr(layer, "lora_magnitude_vector", None) and (place := locations.get(f"{name}.weight")):
            weight = layer.get_base_layer().weight
            weights.read(place, weight.data, 0)
            layer.lora_variant["default"].init(layer, "default")
            # peft computes them in the base's format, and widens them afterwards.
            norms = layer.lora_magnitude_vector["default"].weight
            norms.data = norms.data.to(weight.dtype).float()
            weight.data = torch.empty_like(weight)
