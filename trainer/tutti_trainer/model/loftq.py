"""LoftQ: an adapter starts as the best low-rank correction of the error that quantising its base has made."""

from typing import Any

import torch
import torch.distributed as dist
from peft.tuners.lora import LoraLayer

from tutti_trainer.model import base, four_bit, quantised, weights
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

NAME = "loftq"


@torch.no_grad()
def start(model: Any, spec: Model, config: Any, dtype: torch.dtype, world: World) -> None:
    """For a new adapter that is not sharded yet. The exact weights come from the files, one matrix at a time."""
    exact = None if quantised.stored_method(config) else base.skeleton(base.unquantised(spec), config, dtype)
    if exact is None or not (locations := weights.locate(spec, exact)):
        message = f"LoftQ needs the exact weights of {spec.origin or spec.name}, in safetensors files"
        raise InputError(message, "Name the model from before it was quantised, or remove init_lora_weights.")
    layers = [
        (name, layer)
        for name, layer in model.named_modules()
        if isinstance(layer, LoraLayer) and four_bit.is_packed(layer.base_layer)
    ]
    events.phase(f"LoftQ: correcting the quantisation of {len(layers)} layers")
    round_trips = quantised.round_trips(exact, spec, dtype)
    for name, layer in layers[world.rank :: world.size]:
        dense = exact.get_submodule(name)
        matrix = torch.empty(dense.weight.shape, dtype=dtype)
        weights.read(locations[f"{name}.weight"], matrix, 0)
        matrix = matrix.to(world.device)
        error = matrix.float() - round_trips[f"{name}.weight"](matrix)
        error = error if isinstance(dense, torch.nn.Linear) else error.T
        _approximate(error / layer.scaling["default"], *_factors(layer))
        heartbeat.beat(steady=False)
    for number, (_, layer) in enumerate(layers if world.size > 1 else []):
        for factor in _factors(layer):
            dist.broadcast(sent := factor.to(world.device), number % world.size)
            factor.copy_(sent)


def _factors(layer: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return layer.lora_A["default"].weight.data, layer.lora_B["default"].weight.data


def _approximate(matrix: torch.Tensor, down: torch.Tensor, up: torch.Tensor) -> None:
    """Makes `up @ down` the product of its rank that is nearest to the matrix."""
    left, sizes, right = torch.linalg.svd(matrix, full_matrices=False)
    rank = min(len(down), len(sizes))
    roots = sizes[:rank].sqrt()
    down[:rank], up[:, :rank] = roots[:, None] * right[:rank], left[:, :rank] * roots
