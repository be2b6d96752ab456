"""Loads a finished run's model."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from tutti_trainer.model import adapter, base, hub
from tutti_trainer.protocol.config import Model


def in_folder(original: Model, folder: str) -> Model:
    return dataclasses.replace(original, name=folder, tokenizer="", revision="main", chat_template="")


def load(original: Model, folder: str | None, dtype: torch.dtype, device: torch.device) -> Any:
    """The model in `folder` with any adapter merged in, or with no folder the base model."""
    has_adapter = folder is not None and Path(folder, "adapter_config.json").exists()
    spec = base.unquantised(original if folder is None or has_adapter else in_folder(original, folder))
    model = base.load(spec, hub.load_config(spec), dtype, device, dtype)
    return _merged(model, folder) if folder and has_adapter else model


def _merged(model: Any, folder: str) -> Any:
    adapted = adapter.load(model, folder, trainable=False)
    config, head = adapted.peft_config["default"], model.get_output_embeddings()
    changed = {*(config.modules_to_save or ()), *adapted.base_model.targeted_module_names}
    ends = [name for name, module in model.named_modules() if module in (head, model.get_input_embeddings())]
    if getattr(model.config, "tie_word_embeddings", False) and any(e.endswith(c) for e in ends for c in changed):
        # Merging into one of two tied matrices would change both, and saving would keep only one.
        layer = head.get_base_layer() if hasattr(head, "get_base_layer") else getattr(head, "original_module", head)
        layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
        model.config.tie_word_embeddings = False
    return adapted.merge_and_unload()
