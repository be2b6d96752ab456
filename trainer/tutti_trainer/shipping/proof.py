"""The run's side of an export's check: the tokens of training, and how the run's model would have answered."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import psutil
import torch

from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.model import hub, precision, tuned
from tutti_trainer.objectives import registry
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.spec.errors import InputError

_ROWS_READ, _ROWS_ASKED = 32, 4
_LONGEST_PROMPT = 1024
# In text without a prompt, the answer is what follows this many tokens.
_OPENING = 16

Prompt = dict[str, Any]


def of_chat(tokenizer: Any, messages: list[dict[str, str]]) -> Prompt:
    """Empty if the template refuses the chat, as some do a system message."""
    text = ""
    with suppress(jinja2.TemplateError):
        if tokenizer.chat_template:
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return {"text": text, "tokens": tokenizer.encode(text, add_special_tokens=False)}


def of_rows(recipe: Recipe) -> list[Prompt]:
    """The prompts of the first rows, as they were trained on. A cluster's rows may be out of reach."""
    prompts: dict[str, list[int]] = {}
    with suppress(InputError), events.silenced():
        tokenizer = hub.load_tokenizer(recipe.model)
        pipeline = Pipeline(recipe, registry.ROW_FORMATS, tokenizer, hub.load_config(recipe.model))
        rows = pipeline.examples(recipe.data.train, 0, Tally())
        for first, *_ in itertools.islice(rows, _ROWS_READ):
            trained = first.trained.tolist()
            start = trained.index(True) if any(trained) else len(trained)
            tokens = first.ids[: start if start > 1 else min(_OPENING, len(trained) - 1)].tolist()
            text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            # Where the text does not give the tokens back, no server could be sent this prompt.
            if 0 < len(tokens) <= _LONGEST_PROMPT and tokenizer.encode(text, add_special_tokens=False) == tokens:
                prompts[text] = tokens
    return [{"text": text, "tokens": tokens} for text, tokens in itertools.islice(prompts.items(), _ROWS_ASKED)]


@torch.no_grad()
def agreement(recipe: Recipe, merged: Path, answers: list[dict[str, list[int]]]) -> list[int]:
    """For each answer, how many of its tokens the run's model would have chosen after the same tokens."""
    config, cpu = hub.load_config(recipe.model), torch.device("cpu")
    stored = precision.stored_dtype(config)
    in_float32 = sum(file.stat().st_size for file in merged.glob("*.safetensors")) * 4 // stored.itemsize
    if in_float32 < psutil.virtual_memory().available // 2:
        model = tuned.load(recipe.model, recipe.output.model_dir, torch.float32, cpu)
    else:
        # Loaded in its stored dtype, the model is memory-mapped and needs little RAM.
        model = tuned.load(recipe.model, str(merged), stored, cpu)
    counts = []
    for answer in answers:
        ids, length = torch.tensor([answer["prompt"] + answer["tokens"]]), len(answer["tokens"])
        logits = model.eval()(input_ids=ids[:, :-1], use_cache=False).logits[0, -length:]
        counts.append(int((logits.argmax(-1) == ids[0, -length:]).sum()))
    return counts
