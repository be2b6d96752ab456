"""The run's side of an export's check: the tokens of training, and how the run's model would have answered."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil
import torch

from tutti_trainer.data.chat import tools as tool_data
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.images import prompt_tokens
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.generation import images
from tutti_trainer.model import hub, precision
from tutti_trainer.model.tuned import TunedModel
from tutti_trainer.objectives import registry
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.spec.errors import InputError

_ROWS_READ, _ROWS_ASKED = 32, 4
_LONGEST_PROMPT = 1024
_ANSWER_TOKENS = 16
_CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
# A request in OpenAI's form, with a call and its result.
TOOL_CHAT: dict[str, Any] = {
    "messages": [
        {"role": "user", "content": "Will it rain?"},
        {"role": "assistant", "content": "", "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": _CALL["id"], "name": "weather", "content": "rain"},
    ],
    "tools": [
        {"type": "function", "function": {"name": "weather", "description": "<Today's> °C", "parameters": _CITY}}
    ],
}

Prompt = dict[str, Any]
Tools = list[dict[str, Any]]
# A prompt, the tokens after it, and for some of their positions the candidates to score.
Answer = dict[str, Any]


def of_chat(tokenizer: Any, messages: list[dict[str, Any]], tools: Sequence[Any] = ()) -> Prompt:
    """Empty if there is no template, or if it refuses the chat."""
    with suppress(InputError):
        if tokenizer.chat_template:
            return Prompter(tokenizer).chat(messages, tools)._asdict()
    return {"text": "", "tokens": []}


def of_rows(recipe: Recipe) -> tuple[list[Prompt], list[Tools]]:
    """The first rows as they were trained on: each one's prompt, and the start of its answer.

    Also their lists of tools.
    """
    tool_lists: list[Tools] = []
    prompts: dict[str, Prompt] = {}
    # A cluster's rows may be out of reach.
    with suppress(InputError), events.silenced():
        tokenizer = hub.load_tokenizer(recipe.model)
        pipeline = Pipeline(DataSettings.of(recipe), registry.ROW_FORMATS, tokenizer, hub.load_config(recipe.model))
        for part in recipe.data.train.mixture or [recipe.data.train]:
            for row in itertools.islice(pipeline.rows(part), _ROWS_READ):
                if (listed := _tools_of(row)) and listed not in tool_lists:
                    tool_lists.append(listed)
        rows = pipeline.examples(recipe.data.train, 0, Tally())
        for first, *_ in itertools.islice(rows, _ROWS_READ):
            if first.images:
                # image_proof.py asks about these.
                continue
            trained = first.trained.tolist()
            start = trained.index(True) if any(trained) else len(trained)
            if start <= 1:
                # In a row that trains whole, the end says more than the opening, which all rows may share.
                length = min(len(trained), _LONGEST_PROMPT)
                start = max(length // 2, length - _ANSWER_TOKENS)
            tokens, answer = first.ids[:start].tolist(), first.ids[start : start + _ANSWER_TOKENS].tolist()
            text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            # Where the text does not give the tokens back, no server could be sent this prompt.
            if 0 < len(tokens) <= _LONGEST_PROMPT and tokenizer.encode(text, add_special_tokens=False) == tokens:
                prompts[text] = {"text": text, "tokens": tokens, "answer": answer}
    return list(prompts.values())[:_ROWS_ASKED], tool_lists


def _tools_of(row: Row) -> Tools:
    for name, value in row.fields.items():
        if value and column_key(name) in ("tools", "functions"):
            listed = tool_data.decoded(value, name) or []
            return tool_data.read_tools(
                listed if isinstance(listed, list) else [listed], column_key(name) in map(column_key, row.padded), set()
            )
    return []


def with_tools(tokenizer: Any, tool_lists: list[Tools]) -> list[Prompt]:
    """For a run with tools: a chat with a call, and a question with each list. llama.cpp rebuilds each tool."""
    questions = [{"messages": TOOL_CHAT["messages"][:1], "tools": listed} for listed in tool_lists]
    requests = [TOOL_CHAT, *questions] if questions else []
    return [{"request": request, **of_chat(tokenizer, **request)} for request in requests]


def score(model: TunedModel, stored_bytes: int, answers: list[Answer], processor: Processor) -> list[dict[str, Any]]:
    """For each answer: how many of its tokens the run's model would have chosen, and the log-probabilities of its
    candidates in that model and in the base model.
    """
    stored, cpu = precision.stored_dtype(model.config), torch.device("cpu")
    # In its stored dtype a model is memory-mapped, and needs little RAM.
    dtype = torch.float32 if stored_bytes * 4 // stored.itemsize < psutil.virtual_memory().available // 2 else stored
    # Not merged, so that a fault of merging shows too.
    run = _scores(model.load_unmerged(dtype, cpu), answers, processor)
    scores: list[dict[str, Any]] = [{"agreeing": agreeing, "run": values, "base": None} for agreeing, values in run]
    # A whole model is exported without its base, which may be gone.
    with suppress(InputError):
        if untuned := model.untuned():
            wanted = [number for number, answer in enumerate(answers) if answer["candidates"]]
            base = _scores(untuned.load(dtype, cpu), [answers[number] for number in wanted], processor)
            for number, (_, values) in zip(wanted, base, strict=True):
                scores[number]["base"] = values
    return scores


@torch.no_grad()
def _scores(model: Any, answers: list[Answer], processor: Processor) -> list[tuple[int, list[float]]]:
    results, tower = [], images.tower_of(model, processor)
    for answer in answers:
        tokens, length = answer["tokens"], len(answer["tokens"])
        inputs = images.whole_inputs(prompt_tokens.continued(answer["prompt"], tokens[:-1]), tower, model.device)
        logits = model(**inputs, use_cache=False, logits_to_keep=length).logits[0, -length:]
        log_probs = logits.float().log_softmax(-1).clamp(min=torch.finfo(torch.float32).min)
        values = [
            value for at, ids_at in enumerate(answer["candidates"] or ()) for value in log_probs[at, ids_at].tolist()
        ]
        results.append((int((logits.argmax(-1) == torch.tensor(tokens)).sum()), values))
    return results
