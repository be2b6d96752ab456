"""Loads a finished run's model."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from tutti_trainer.model import adapter, base, hub, identity
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model


def in_folder(original: Model, folder: str) -> Model:
    return dataclasses.replace(original, name=folder, tokenizer="", revision="main", chat_template="")


def base_of(original: Model, folder: str) -> Model:
    """The base model at the commit that the result in `folder` was trained on, wherever its branch is now."""
    then = identity.recorded_base(folder)
    pinned = then.get("name") == original.name and then.get("commit")
    return dataclasses.replace(original, revision=pinned) if pinned else original


def load(
    original: Model, folder: str | None, dtype: torch.dtype, device: torch.device, *, any_base: bool = False
) -> Any:
    """The model in `folder` with any adapter merged in, or with no folder the base model."""
    if folder and not Path(folder, "adapter_config.json").exists():
        return _whole(in_folder(original, folder), dtype, device)
    if not folder:
        return _whole(original, dtype, device)
    spec = base_of(original, folder)
    model = _whole(spec, dtype, device)
    check_base(folder, spec, any_base=any_base)
    return _merged(model, folder)


def _whole(spec: Model, dtype: torch.dtype, device: torch.device) -> Any:
    return base.load(base.unquantised(spec), hub.load_config(spec), dtype, device, dtype)


def check_base(folder: str, spec: Model, *, any_base: bool) -> None:
    """With `any_base` the user has named the base, and may mean another than the adapter's own."""
    if not any_base:
        identity.check_base_of(folder, spec)
    elif not identity.is_base_of(folder, spec):
        events.notice(f"the weights of {spec.origin or spec.name} are not those that the adapter was trained on")


def mark_untied(config: Any) -> None:
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False


def _merged(model: Any, folder: str) -> Any:
    adapted = adapter.load(model, folder, trainable=False)
    config, head = adapted.peft_config["default"], model.get_output_embeddings()
    changed = {*(config.modules_to_save or ()), *adapted.base_model.targeted_module_names}
    ends = [name for name, module in model.named_modules() if module in (head, model.get_input_embeddings())]
    if getattr(model.config, "tie_word_embeddings", False) and any(e.endswith(c) for e in ends for c in changed):
        # Merging into one of two tied matrices would change both, and saving would keep only one.
        layer = head.get_base_layer() if hasattr(head, "get_base_layer") else getattr(head, "original_module", head)
        layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
        mark_untied(model.config)
    return adapted.merge_and_unload()
