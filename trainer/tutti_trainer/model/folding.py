"""Folds an adapter into loaded weights, without losing its updates to a 16-bit format."""

import warnings
import zlib
from typing import Any

import torch
from peft.tuners import lora

from tutti_trainer.model import vocabulary
from tutti_trainer.spec.errors import InputError

# Rounding to the nearest may shrink or stretch an update by this share.
_TOLERANCE = 0.01
# A CPU is three times as fast with pieces that stay in its cache and its heap.
_NUMBERS_AT_ONCE, _NUMBERS_AT_ONCE_ON_CPU = 1 << 20, 1 << 17


def weight_of(layer: Any) -> torch.nn.Parameter:
    """The base model's weight that a LoRA layer adapts."""
    weight: torch.nn.Parameter = (
        layer.get_param() if isinstance(layer, lora.ParamWrapper) else layer.get_base_layer().weight
    )
    return weight


@torch.no_grad()
def fold(layer: Any, dtype: torch.dtype, name: str) -> None:
    """Merges one LoRA layer in float32, and leaves its weight in `dtype`. `name` seeds the rounding."""
    weight = weight_of(layer)
    before = None if dtype == torch.float32 else weight.data.to(dtype)
    weight.data = weight.data.float()
    layer.merge()
    if before is not None:
        weight.data = rounded(weight.data, before, name)


def rounded(merged: torch.Tensor, before: torch.Tensor, name: str) -> torch.Tensor:
    """`merged` in the format of `before`, the weight without the update.

    An update below half a step of that format, as a low learning rate gives, would round back to the old weight. If
    that changes the update as a whole, each number is rounded up or down by chance instead, and is right on average.
    """
    result = merged.to(before.dtype).contiguous()
    at_once = _NUMBERS_AT_ONCE_ON_CPU if merged.is_cpu else _NUMBERS_AT_ONCE
    pieces = list(zip(*(t.reshape(-1).split(at_once) for t in (merged, before, result)), strict=True))
    lost = whole = 0.0
    for exact, old, nearest in pieces:
        update = exact - old
        lost, whole = lost + float(update @ (exact - nearest)), whole + float(update @ update)
    if abs(lost) > _TOLERANCE * whole:
        chance = torch.Generator(merged.device).manual_seed(zlib.crc32(name.encode()))
        for exact, _, nearest in pieces:
            rest = exact - nearest
            other = nearest.nextafter(torch.full_like(nearest, torch.inf).copysign(rest).to(nearest.dtype))
            step = (other.float() - nearest).abs()
            draws = torch.rand(len(rest), generator=chance, device=rest.device)
            nearest.copy_(other.where(draws * step < rest.abs(), nearest))
    return result


def take_rows(model: Any, settings: Any, saved: dict[str, torch.Tensor]) -> dict[str, tuple[list[int], torch.Tensor]]:
    """Removes from an adapter the rows that have trained for single tokens, and gives them by their table's name."""
    rows = {}
    for name, ids in vocabulary.trained_rows(settings, model).items():
        values = saved.pop(f"base_model.model.{name}{vocabulary.STORED_ROWS}", None)
        if values is not None and len(values) == len(ids):
            rows[name] = ids, values
        # A tied head has the rows of the embeddings.
        elif not any(vocabulary.tables(model)[name].weight is vocabulary.tables(model)[n].weight for n in rows):
            raise InputError(f"the adapter does not fit its base model: it lacks {len(ids)} trained rows of {name}")
    settings.trainable_token_indices = None
    return rows


def mark_untied(config: Any) -> None:
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False


def fold_all(adapted: Any) -> Any:
    """From peft's wrapper to the plain model."""
    model = adapted.get_base_model()
    _untie_if_changed(adapted, model)
    for name, layer in model.named_modules():
        if isinstance(layer, lora.LoraLayer):
            fold(layer, weight_of(layer).dtype, name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A(ll adapters are already merged|lready following adapters)")
        return adapted.merge_and_unload()


def _untie_if_changed(adapted: Any, model: Any) -> None:
    """Merging into one of two tied matrices would change both, and saving would keep only one."""
    config, head = adapted.peft_config["default"], model.get_output_embeddings()
    changed = {*(config.modules_to_save or ()), *adapted.base_model.targeted_module_names}
    ends = [name for name, module in model.named_modules() if module in (head, model.get_input_embeddings())]
    if getattr(model.config, "tie_word_embeddings", False) and any(e.endswith(c) for e in ends for c in changed):
        layer = head.get_base_layer() if hasattr(head, "get_base_layer") else getattr(head, "original_module", head)
        layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
        mark_untied(model.config)
