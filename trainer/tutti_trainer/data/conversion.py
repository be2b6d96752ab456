"""Brings a row into one of tutti's shapes, as a data set's `type` in Axolotl or its handlers in fms-hf-tuning say."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tutti_trainer.data import predictions
from tutti_trainer.data.chat import messages
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.spec.config import Conversion, Data, Objective, Source
from tutti_trainer.spec.errors import InputError

Fields = dict[str, Any]

_SLOT = re.compile(r"\{\{|\}\}|\{(\w+)\}")
# Columns that a shape would take for its own, although the config names others.
_SHADOWING = frozenset(
    (
        *("prompt", "completion", "messages", "conversations", "system", "tools", "functions", "history", "label"),
        *("kto_tag", "text", "question", "instruction", "input", "problem", "query", "chosen", "rejected"),
    )
)
_THOUGHT = re.compile(
    r"<think>(.*?)</think>|<reasoning>(.*?)</reasoning>|<\|begin_of_thought\|>(.*?)<\|end_of_thought\|>", re.DOTALL
)
_SOLUTION = re.compile(r"<\|begin_of_solution\|>(.*?)<\|end_of_solution\|>", re.DOTALL)


def for_training(data: Data, objective: Objective) -> Callable[[Row], Row]:
    """Gives a row the shape that the recipe reads, whether `tutti predict` wrote it or its source has a conversion."""
    predicted = predictions.for_training(data, objective)
    return lambda row: predicted(_converted(row, row.conversion) if row.conversion else row)


def _converted(row: Row, how: Conversion) -> Row:
    """A row that cannot be converted gets a problem. Rows of ids, and those of `tutti predict`, have their shape."""
    fields = {column_key(name): value for name, value in row.fields.items()}
    if not any(fields.values()) or predictions.ROW in fields or {"input_ids", "labels"} <= fields.keys():
        return row
    own = {name: column_key(column) for name, column in (how.columns or {}).items()}
    named = {name: fields[column] for name, column in own.items() if fields.get(column) is not None}
    padded = row.padded | {name for name, column in own.items() if column in row.padded}
    if not how.kind:
        return row._replace(fields=fields | named, padded=padded)
    if missing := [column for column in _needed(how) if fields.get(column) is None]:
        found = ", ".join(map(repr, row.fields))
        problem = f"the field {missing[0]!r}, which the config names, is missing or null; found {found}"
        return row._replace(fields={}, problem=problem)
    others = {name: value for name, value in fields.items() if name not in _SHADOWING and name not in own.values()}
    return row._replace(fields=others | _KINDS[how.kind][1](named, how), padded=padded, conversion=how)


def as_trained(row: Row, train: Source) -> Row:
    """For a row that is asked later. It is read as the first source whose columns it has."""
    if row.conversion:
        return row
    keys = set(map(column_key, row.fields))
    fitting = (how for part in train.mixture or [] if (how := part.conversion) and keys.issuperset(_needed(how)))
    return _converted(row, first) if (first := next(fitting, None)) else row


def _needed(how: Conversion) -> list[str]:
    """The row's own columns without which it asks nothing."""
    return [column_key(column) for name, column in (how.columns or {}).items() if name in _KINDS[how.kind][0]]


def frame(row: Row) -> tuple[str, str] | None:
    """The text before and after an instruction without input, if the row has such a prompt."""
    if not (row.conversion and row.conversion.kind == "instruction"):
        return None
    opening, _, between = _prompt({"instruction": "\ue000"}, row.conversion).partition("\ue000")
    return opening, between.replace("\ue000", "")


def _filled(form: str, values: Fields) -> str:
    """Python's format, without its access to attributes."""
    return _SLOT.sub(lambda found: str(values.get(found[1], "")) if found[1] else found[0][0], form)


def _prompt(named: Fields, how: Conversion) -> str:
    system = named.get("system", how.system)
    opening = _filled(how.system_format, {"system": system}) if system else ""
    return opening + _filled(how.prompt if named.get("input") else how.prompt_without_input, named)


def _instruction(named: Fields, how: Conversion) -> Fields:
    return {"prompt": _prompt(named, how), "completion": named.get("output")}


def _message(item: Any, how: Conversion) -> Any:
    """What is no message stays as it is, for the shape to report."""
    if not isinstance(item, dict):
        return item
    names = how.message_keys or {}
    message = {key: value for key, value in item.items() if key not in names.values() and value is not None}
    marks = {key: message.pop(key) for key in messages.MARKS if how.own_marks and key in message}
    message |= {key: item[name] for key, name in names.items() if item.get(name) is not None}
    for key, other in (("role", "from"), ("content", "value")):
        if other in message:
            message.setdefault(key, message.pop(other))
    if isinstance(role := message.get("role"), str):
        message["role"] = (how.roles or {}).get(role, role)
    if messages.role_of(message) == "assistant":
        with suppress(InputError):
            if messages.take_mark(marks, "") is False:
                message[messages.IGNORED_MARK] = True
        if how.split_thinking and isinstance(message.get("content"), str):
            message |= _thought_apart(message["content"])
    return message


def _thought_apart(content: str) -> Fields:
    if not (thought := _THOUGHT.search(content)):
        return {}
    rest = content[thought.end() :].lstrip()
    solution = _SOLUTION.search(rest)
    return {
        messages.REASONING: thought[thought.lastindex or 0].strip(),
        "content": solution[1].strip() if solution else rest,
    }


def _turns(value: Any, how: Conversion) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return [_message(item, how) for item in value] if isinstance(value, list) else value


def _chat(named: Fields, how: Conversion) -> Fields:
    turns = _turns(named["messages"], how)
    if how.drop_system and isinstance(turns, list):
        named.pop("system", None)
        turns = turns[1:] if turns and messages.role_of(turns[0]) == "system" else turns
    return named | {"messages": turns}


def _preference(named: Fields, how: Conversion) -> Fields:
    """Each answer is one turn: the last, if its column has a whole chat. Without a prompt, the rest is that."""
    result = dict(named)
    for name, role in (("prompt", "user"), *((name, "assistant") for name in ("chosen", "rejected", "completion"))):
        if isinstance(value := named.get(name), str):
            result[name] = [{"role": role, "content": value}]
        elif isinstance(value, dict | list):
            turns = _turns([value] if isinstance(value, dict) else value, how)
            result[name] = turns if name == "prompt" else turns[-1:]
            result.setdefault("prompt", turns[:-1])
    return result


def _formatted_pair(named: Fields, how: Conversion) -> Fields:
    """What is no text stays as it is, for the shape to read or report."""
    return {
        name: _filled(form, named) if isinstance(named[name], str | int | float) else named[name]
        for name, form in (how.formats or {}).items()
    }


def _as_named(named: Fields, how: Conversion) -> Fields:
    return named


# For each kind, the columns without which a row asks nothing, and its conversion.
_KINDS: dict[str, tuple[tuple[str, ...], Callable[[Fields, Conversion], Fields]]] = {
    "": ((), _as_named),
    "instruction": (("instruction",), _instruction),
    "chat": (("messages",), _chat),
    "preference": (("prompt", "chosen", "rejected", "completion"), _preference),
    "formatted_pair": (("prompt", "chosen", "rejected"), _formatted_pair),
    "input_output": (("input",), _as_named),
    "text": (("text",), _as_named),
    "document": (("text",), _as_named),
}
