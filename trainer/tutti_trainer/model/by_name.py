"""Chooses by name, as Axolotl does, which weights train and which layers get an adapter."""

import re
from typing import Any

import torch

from tutti_trainer.model import architectures
from tutti_trainer.planning import unfrozen
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError


def linear_names(model: Any) -> list[str]:
    """The last part of the name of every linear layer that text reaches, but for the head."""
    layers = architectures.text_model(model).named_modules()
    return sorted({name.rpartition(".")[2] for name, layer in layers if isinstance(layer, torch.nn.Linear)})


def freeze_all_but(model: Any, patterns: list[str]) -> None:
    """Without patterns, nothing changes. A tied weight goes by its first name."""
    if not patterns:
        return
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    matched = {pattern: set(filter(_compiled(pattern).match, weights)) for pattern in patterns}
    kept = set[str]().union(*matched.values())
    example = f"names look like {list(weights)[len(weights) // 2]}"
    if not kept:
        raise InputError("unfrozen_parameters matches no weight, so nothing would train", f"Its {example}.")
    for name, weight in weights.items():
        weight.requires_grad_(name in kept)
    if unmatched := [pattern for pattern, names in matched.items() if not names]:
        events.notice(f"unfrozen_parameters: no weight's name begins with {', '.join(unmatched)}; {example}")
    events.notice(f"unfrozen_parameters: {len(kept)} of {len(weights)} weights train")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return unfrozen.expression(pattern)
    except re.error as error:
        raise InputError(f"unfrozen_parameters: {pattern!r} is no regular expression: {error}") from None
