"""The prompts of tutti.retain, as tokens: those that come with tutti, or a user's."""

import itertools
import json
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources
from typing import Any

import numpy as np

from tutti_trainer.data import sources
from tutti_trainer.data.chat import messages as message_data
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.spec import config, events
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import InputError

# Checkpoints keep the answers, which bounds their number.
MOST_PROMPTS = 1024
_MOST_ROWS, _MOST_TOKENS = 100_000, 2048
_COLUMNS = ("messages", "conversations", "prompt", "question", "instruction", "text")
_HINT = f"Give each row one of the columns {', '.join(_COLUMNS)}; or use a .txt file with a prompt on each line."


def shipped() -> list[list[dict[str, str]]]:
    text = resources.files("tutti_trainer.training").joinpath("retained_prompts.json").read_bytes()
    turns = ([entry] if isinstance(entry, str) else entry for entry in json.loads(text)["prompts"])
    return [[{"role": r, "content": c} for r, c in zip(("system", "user")[-len(t) :], t, strict=True)] for t in turns]


def read(spec: config.Retain, tokenizer: Any, template: Any, model_config: Any) -> list[list[int]]:
    """`tokenizer` still has the base model's chat template, and `template` is the result's."""
    prompter, room = Prompter(tokenizer, template), min(_MOST_TOKENS, longest_context(model_config) - 1)
    rows = _of_file(spec.file) if spec.file else [Row("tutti.retain", {"messages": turns}) for turns in shipped()]
    prompts = []
    for number, row in enumerate(rows):
        try:
            messages = _messages(row)
            if tokenizer.chat_template:
                # A model that can think is held to its answers both with and without that.
                tokens = prompter.chat(messages, variables={"enable_thinking": False} if number % 2 else {}).tokens
            else:
                # A model that knows no chats would only be held to what it makes of an unknown template.
                tokens = prompter.completion("".join(f"{turn['content']}\n" for turn in messages)).tokens
        except InputError as error:
            # Some templates refuse a system prompt.
            if not spec.file and len(row.fields["messages"]) > 1:
                continue
            raise InputError(f"{row.where}: {error.message}", error.hint) from None
        if len(tokens) > room:
            raise InputError(f"{row.where}: the prompt has {len(tokens)} tokens, of at most {room}", "Shorten it.")
        prompts.append(tokens)
    return prompts


def _recognises(columns: Iterable[str]) -> bool:
    return any(column_key(column) in _COLUMNS for column in columns)


def _of_file(path: str) -> list[Row]:
    """Shuffled, since a short run takes only the first, and a file may be sorted by topic."""
    read = sources.Reader(_recognises, events.notice).rows(config.Source(files=[path]))
    rows = list(itertools.islice(read, _MOST_ROWS + 1))
    if len(rows) > _MOST_ROWS:
        raise InputError(f"tutti.retain: {path} has more than {_MOST_ROWS:,} rows", f"Keep {MOST_PROMPTS:,} of them.")
    rows = [row for row in rows if row.problem or any(value not in (None, "") for value in row.fields.values())]
    if not rows:
        raise InputError(f"tutti.retain: {path} has no prompts", _HINT)
    if problem := next((row for row in rows if row.problem), None):
        raise InputError(f"{problem.where}: {problem.problem.removeprefix(problem.where + ': ')}", "Correct this row.")
    if len(rows) > MOST_PROMPTS:
        events.notice(f"tutti.retain takes a sample of {MOST_PROMPTS:,} of the {len(rows):,} prompts")
    return [rows[number] for number in np.random.RandomState(0).permutation(len(rows))[:MOST_PROMPTS]]


def _messages(row: Row) -> list[Any]:
    """Up to the last question. An answer after it is left out, since the base model gives its own."""
    fields = {column_key(name): value for name, value in row.fields.items()}
    column = next((name for name in _COLUMNS if fields.get(name) not in (None, "", [])), None)
    if column is None:
        raise InputError("the row has no prompt", _HINT)
    given = fields[column]
    if isinstance(given, str) and column in ("messages", "conversations"):
        with suppress(ValueError):
            given = json.loads(given)
    elif isinstance(given, str):
        # Alpaca's rows have the question in two columns.
        more = fields.get("input") if column == "instruction" else None
        given = [{"role": "user", "content": f"{given}\n\n{more}" if more else given}]
    if not isinstance(given, list):
        raise InputError(f"{column} is neither text nor a list of messages", _HINT)
    messages = message_data.read(given, column, False, set())
    if fields.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": str(fields["system"])})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] == "user" for message in messages):
        raise InputError(f"{column} has no message of the user's", _HINT)
    return messages
