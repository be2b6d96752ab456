"""The tower and the projector of a model that reads images, and which of them train."""

import re
from dataclasses import replace
from typing import Any

import torch

from tutti_trainer.data.image_families import registry
from tutti_trainer.model import architectures
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Lora, Model


def _children(model: Any) -> dict[str, torch.nn.Module]:
    text, prefix = architectures.text_model(model), model.base_model_prefix
    children = model.base_model.named_children()
    return {f"{prefix}.{name}": child for name, child in children if child is not text and "audio" not in name}


def modules(model: Any) -> list[torch.nn.Module]:
    """Between them they hold both parts. In some families the projector lies within the tower."""
    return list(_children(model).values())


def unfrozen(model: Any, spec: Model) -> dict[str, torch.nn.Module]:
    """Every module of the parts that the recipe trains, by name."""
    if False not in (spec.freeze_tower, spec.freeze_projector):
        return {}
    projector = set(registry.of(model.config).projector)
    every = (item for name, child in _children(model).items() for item in child.named_modules(prefix=name))
    return {
        name: module
        for name, module in every
        if (spec.freeze_tower if projector.isdisjoint(name.split(".")) else spec.freeze_projector) is False
    }


def frozen(spec: Model) -> Model:
    """For data without images, from which neither part could learn."""
    if False in (spec.freeze_tower, spec.freeze_projector):
        events.notice("no row has an image, so the vision tower and its projector stay frozen")
    return replace(spec, freeze_tower=None, freeze_projector=None)


def to_adapt(model: Any, spec: Model, lora: Lora) -> tuple[list[str], list[str]]:
    """Under LoRA, the layers of the unfrozen parts that get an adapter, and the modules that train in full."""
    parts = unfrozen(model, spec)
    # MultiheadAttention reads its last layer's weight, and never calls it.
    kinds = ("Linear", "Linear4bit", "Linear8bitLt")
    linear = [name for name, module in parts.items() if type(module).__name__ in kinds]
    if lora.choose_in_tower:
        return [name for name in linear if any(_is_target(name, target) for target in lora.targets or ())], []
    # Gemma 3's projector is a bare matrix.
    projectors = [name for name in parts if name.rpartition(".")[2] in registry.of(model.config).projector]
    return linear, [name for name in projectors if not any(layer.startswith(name + ".") for layer in linear)]


def _is_target(name: str, target: str) -> bool:
    """As in peft, a target is the end of a name, or an expression for all of it."""
    return target == "all-linear" or name.endswith(f".{target}") or bool(re.fullmatch(target, name))


def gather_with_root(model: Any) -> None:
    """Has FSDP gather the tower with the embeddings, once in each pass, and not layer by layer.

    Ranks call the tower for as many images as they have, so its own collectives would pair wrongly and hang.
    """
    own = {type(module).__name__ for part in modules(model) for module in part.modules()}
    model._no_split_modules = sorted(set(model._no_split_modules or ()) - own)
