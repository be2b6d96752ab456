"""Answers a chat, piece by piece."""

from collections.abc import Callable
from typing import Any

import jinja2
import torch
from transformers import GenerationConfig, TextStreamer

from tutti_trainer.data.shapes import Message
from tutti_trainer.spec.errors import InputError


def answer(
    model: Any,
    tokenizer: Any,
    messages: list[Message],
    stops: list[int],
    *,
    max_tokens: int,
    temperature: float = 0.0,
    on_text: Callable[[str], None] | None = None,
) -> tuple[str, bool]:
    """Returns the answer, and whether the model ended it by itself."""
    try:
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    except jinja2.TemplateError as error:
        raise InputError(f"the chat template fails: {error}") from None
    ids = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")["input_ids"].to(model.device)
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 30
    if not 0 < ids.shape[1] < positions:
        raise InputError(f"the prompt has {ids.shape[1]} tokens; this model reads 1 to {positions - 1}")
    # A fresh config, so that the base model's penalties do not bend a taught answer.
    model.generation_config = GenerationConfig(
        max_new_tokens=min(max_tokens, positions - ids.shape[1]),
        eos_token_id=stops,
        pad_token_id=stops[0],
        use_cache=True,
        **({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}),
    )
    streamer = None
    if on_text:
        streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
        streamer.on_finalized_text = lambda text, stream_end=False: on_text(text)
    with torch.no_grad():
        output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), streamer=streamer)
    new = output[0, ids.shape[1] :].tolist()
    return tokenizer.decode(new, skip_special_tokens=True), new[-1] in stops
