"""Reads only this rank's rows of each weight from a model's safetensors files."""

import re
from typing import Any

import torch
from safetensors import safe_open

from tutti_trainer.distributed.parallel import first_row, local
from tutti_trainer.model import hub
from tutti_trainer.model.four_bit import ShardableLinear
from tutti_trainer.protocol.config import Model

# What peft adds to the names of the weights that it wraps or copies.
_WRAPPING = re.compile(r"\.(base_layer|original_module|modules_to_save\.default)(?=\.)")
# Mapped pages count as this process's memory until the file is closed.
_ELEMENTS_PER_READ = 1 << 22

Location = tuple[str, str]


def locate(spec: Model, model: Any) -> dict[str, Location] | None:
    """The file and key of each of the model's tensors, or None if transformers would have to convert some."""
    stored: dict[str, tuple[str, list[int]]] = {}
    with hub.explained("model", spec.name):
        for path in hub.weight_files(spec):
            with safe_open(path, "pt") as file:
                stored.update({key: (path, file.get_slice(key).get_shape()) for key in file.keys()})  # noqa: SIM118
    tensors = model.state_dict(keep_vars=True)
    found: dict[int, Location] = {}
    for name, tensor in tensors.items():
        for key in (name, name.removeprefix(model.base_model_prefix + ".")):
            if key in stored and stored[key][1] == list(tensor.shape):
                found[id(tensor)] = (stored[key][0], key)
    # Tied weights are one tensor, stored under one of its names.
    if any(id(tensor) not in found for tensor in tensors.values()):
        return None
    return {name: found[id(tensor)] for name, tensor in tensors.items()}


@torch.no_grad()
def fill(model: Any, locations: dict[str, Location]) -> None:
    filled = set()
    for name, layer in model.named_modules():
        if isinstance(layer, ShardableLinear):
            # Scales belong to blocks of the whole matrix, so each rank reads all of one matrix at a time.
            matrix = torch.empty(layer.stored_shape)
            _read(locations[_WRAPPING.sub("", f"{name}.weight")], matrix, 0)
            layer.pack(matrix)
            filled.add(id(layer.weight))
    for name, tensor in model.state_dict(keep_vars=True).items():
        location = locations.get(_WRAPPING.sub("", name))
        if location is None or id(tensor) in filled:
            continue
        filled.add(id(tensor))
        _read(location, local(tensor), first_row(tensor))


def _read(location: Location, into: torch.Tensor, first: int) -> None:
    path, key = location
    if into.ndim == 0:
        with safe_open(path, "pt") as file:
            into.copy_(file.get_tensor(key))
    elif into.numel():
        for part in into.split(max(1, _ELEMENTS_PER_READ // into[0].numel())):
            with safe_open(path, "pt") as file:
                part.copy_(file.get_slice(key)[first : first + len(part)])
            first += len(part)
