"""Reads what an answer says: its words after any thinking, its final number, its JSON and its tool calls."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

_END_OF_THOUGHT = re.compile(r"</think>|<channel\|>|<\|channel\|>final<\|message\|>|\[/THINK\]")
_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\w)(?=\.\d))(?:\.\d+)?")
_FINAL = re.compile(r"####|\\boxed\{")
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)
_XML_CALL = re.compile(r"<function=([^>\s]+)>(.*?)</function>", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
# gpt-oss and Mistral write the name, and then the arguments alone as JSON.
_NAMED_CALL = re.compile(r"(?:to=functions\.|\[TOOL_CALLS\])([\w.-]+)[^{]*+")
INVALID = object()


def said(answer: str) -> str:
    return _END_OF_THOUGHT.split(answer)[-1].strip()


def final_number(text: str) -> Decimal | None:
    """The first number after GSM8K's #### or in a \\boxed{}, and otherwise the last."""
    *before, after = _FINAL.split(text)
    numbers = _NUMBER.findall(after)[:1] if before else _NUMBER.findall(text)[-1:]
    return Decimal(re.sub(r"[,$]", "", numbers[0])) if numbers else None


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or (_FINAL.search(text) and final_number(text) is not None))


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def json_value(text: str) -> Any:
    """An object or an array that is the whole text, or all of its one code block. Otherwise INVALID."""
    fenced = _FENCED.fullmatch(text)
    with suppress(ValueError, RecursionError):
        value = json.loads(fenced[1] if fenced else text, parse_constant=_refuse)
        if isinstance(value, dict | list):
            return value
    return INVALID


def same(one: Any, other: Any) -> bool:
    """As JSON values: 1 is 1.0, and is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def tool_calls(text: str) -> list[tuple[str, Any]]:
    """Names and arguments, in the formats of Hermes, Llama, Granite, Qwen's XML, Mistral and gpt-oss."""
    if found := _XML_CALL.findall(text):
        return [(name, {key: _or_text(value) for key, value in _XML_ARGUMENT.findall(body)}) for name, body in found]
    if named := list(_NAMED_CALL.finditer(text)):
        return [(match[1], _object_at(text, match.end())[0]) for match in named]
    calls, at = [], text.find("{")
    while at >= 0:
        value, end = _object_at(text, at)
        if isinstance(value, dict) and isinstance(value.get("name"), str):
            for key in value.keys() & {"arguments", "parameters"}:
                calls.append((value["name"], _or_text(value[key]) if isinstance(value[key], str) else value[key]))
        at = text.find("{", end)
    return calls


def _object_at(text: str, at: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder().raw_decode(text, at)
    except (ValueError, RecursionError):
        return INVALID, at + 1


def _or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
