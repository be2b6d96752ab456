"""Decodes one prompt through transformers' own loop, for a model whose cache and padding may be unusual."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationConfig

from tutti_trainer.generation import images


@torch.no_grad()
def write(
    model: Any,
    prompt: list[int],
    limit: int,
    stops: list[int],
    choose: Callable[[torch.Tensor], int],
    tower: images.LazyTower,
) -> None:
    """`choose` gets the logits for each token, as a matrix of one row, and ends the answer by returning a stop."""

    def only_the_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        token = torch.tensor([choose(images.without_image_token(logits, model.config))], device=logits.device)
        return torch.full_like(logits, -torch.inf).index_fill_(1, token, 0)

    # A fresh config, so that the base model's penalties do not bend a taught answer. peft goes by its base's.
    owner = model.get_base_model() if hasattr(model, "get_base_model") else model
    fresh = GenerationConfig(max_new_tokens=limit, eos_token_id=stops, pad_token_id=stops[0], do_sample=False)
    inputs = images.whole_inputs(prompt, tower, model.device)
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    own, owner.generation_config = owner.generation_config, fresh
    try:
        # Under FSDP, transformers' own collectives would cross those of Lockstep.
        model.generate(**inputs, logits_processor=[only_the_choice], synced_gpus=False)
    finally:
        owner.generation_config = own
