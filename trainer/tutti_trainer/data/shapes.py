"""Recognises a data set's shape, and turns each row into a chat, a pair or a text."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tutti_trainer.data.formatter import Formatter
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.protocol.config import Data
from tutti_trainer.protocol.errors import InputError

Message = dict[str, Any]

_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "observation": "tool"}
_KNOWN_ROLES = ("system", "user", "assistant", "tool", "developer", "function", "ipython")


@dataclass(frozen=True)
class Chat:
    """`completion_from` is the first message of the completion, for rows that name one."""

    messages: list[Message]
    completion_from: int | None = None
    template_args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str


@dataclass(frozen=True)
class Text:
    text: str


Example = Chat | Pair | Text


def asks_nothing(example: Example) -> bool:
    """Whether a row has a place for a question, and nothing in it."""
    if isinstance(example, Chat):
        questions = [message["content"] for message in example.messages if message["role"] == "user"]
        return bool(questions) and not "".join(questions).strip()
    return isinstance(example, Pair) and not example.prompt.strip()


class EmptyRowError(Exception):
    """The row is well formed but has nothing to learn from."""


class Shapes:
    """Reads rows in the shape of the first one."""

    def __init__(self, data: Data, eos_token: str) -> None:
        self.formatter = Formatter(data.template, eos_token) if data.template else None
        self.text_field = column_key(data.text_field)
        self.name = ""
        self._reader: Callable[[dict[str, Any]], Example] | None = None
        self._holds_text: dict[str, bool] = {}
        self._shapes: list[tuple[str, tuple[str, ...], Callable[[dict[str, Any]], Example]]] = [
            ("prompt/completion", ("prompt", "completion"), self._prompt_completion),
            ("messages", ("messages",), lambda row: self._chat(row, "messages")),
            ("ShareGPT", ("conversations",), lambda row: self._chat(row, "conversations")),
            ("text", ("text",), lambda row: self._text_or_chat(row, "text")),
            ("question/answer", ("question", "answer"), lambda row: self._exchange(row, "question", "answer")),
            ("Alpaca", ("instruction", "output"), self._alpaca),
            ("prompt/response", ("prompt", "response"), lambda row: self._exchange(row, "prompt", "response")),
            ("input/output", ("input", "output"), self._input_output),
        ]
        if self.text_field not in ("", "text"):
            self._shapes = [("text", (self.text_field,), lambda row: self._text_or_chat(row, self.text_field))]
        if formatter := self.formatter:
            self._shapes = [("template", formatter.columns, lambda row: Text(formatter.render(row)))]

    def recognises(self, columns: Iterable[str]) -> bool:
        keys = {column_key(column) for column in columns}
        return any(keys.issuperset(needed) for _, needed, _ in self._shapes)

    def choose(self, row: Row) -> None:
        """Fixes the shape. Raises InputError if the row has none."""
        keys = {column_key(column) for column in row.fields}
        for name, needed, reader in self._shapes:
            if keys.issuperset(needed):
                self.name, self._reader = name, reader
                return
        expected = "; ".join(" + ".join(needed) for _, needed, _ in self._shapes)
        raise InputError(
            f"{row.where}: found the columns {', '.join(map(repr, row.fields)) or '(none)'}, expected {expected}",
            "Rename the columns, or name them in dataset_text_field or data_formatter_template.",
        )

    def read(self, row: Row) -> Example:
        assert self._reader is not None
        fields = {column_key(name): value for name, value in row.fields.items()}
        if all(value is None or value == "" for value in fields.values()):
            raise EmptyRowError
        return self._reader(fields)

    def _text(self, row: dict[str, Any], name: str, *, optional: bool = False) -> str:
        value = row.get(name)
        if value is None:
            if optional:
                return ""
            raise InputError(f"the field {name!r} is {'null' if name in row else 'missing'}")
        # A column of numbers is data; one number among texts is usually a slip.
        holds_text = self._holds_text.setdefault(name, isinstance(value, str))
        if isinstance(value, str):
            return value
        if not holds_text and type(value) in (int, float) and value == value:
            return str(value)
        raise InputError(f"the field {name!r} must be text in quotes, not {json.dumps(value, default=str)[:40]}")

    def _answer(self, row: dict[str, Any], name: str) -> str:
        if not (answer := self._text(row, name)).strip():
            raise EmptyRowError
        return answer

    def _opening(self, row: dict[str, Any]) -> list[Message]:
        system = self._text(row, "system", optional=True)
        return [{"role": "system", "content": system}] if system else []

    def _text_or_chat(self, row: dict[str, Any], name: str) -> Example:
        return self._chat(row, name) if isinstance(row.get(name), list) else Text(self._answer(row, name))

    def _exchange(self, row: dict[str, Any], question: str, answer: str) -> Chat:
        return Chat(self._opening(row) + _turns(self._text(row, question), self._answer(row, answer)))

    def _alpaca(self, row: dict[str, Any]) -> Chat:
        messages = self._opening(row)
        for pair in _listed(row.get("history") or [], "history"):
            if not (isinstance(pair, list) and len(pair) == 2 and all(isinstance(text, str) for text in pair)):
                raise InputError("the field 'history' must hold [question, answer] pairs of text")
            messages += _turns(*pair)
        parts = (self._text(row, "instruction"), self._text(row, "input", optional=True))
        return Chat(messages + _turns("\n".join(filter(None, parts)), self._answer(row, "output")))

    def _input_output(self, row: dict[str, Any]) -> Pair:
        prompt, completion = self._text(row, "input"), self._answer(row, "output")
        touching = not prompt[-1:].isspace() and not completion[0].isspace()
        return Pair(prompt, " " + completion if touching else completion)

    def _prompt_completion(self, row: dict[str, Any]) -> Example:
        if not isinstance(row.get("prompt"), list):
            return Pair(self._text(row, "prompt"), self._answer(row, "completion"))
        prompt = _messages(row, "prompt")
        return _answered(Chat(prompt + _messages(row, "completion"), len(prompt), _template_args(row)))

    def _chat(self, row: dict[str, Any], name: str) -> Chat:
        messages = _messages(row, name)
        opening = [] if messages and messages[0]["role"] == "system" else self._opening(row)
        return _answered(Chat(opening + messages, None, _template_args(row)))


def _turns(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _listed(value: Any, name: str) -> list[Any]:
    """Returns a list, which CSV can only hold as JSON text."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            raise InputError(f"the field {name!r} must be a list, or a list written as JSON") from None
    if not isinstance(value, list):
        raise InputError(f"the field {name!r} is {'missing' if value is None else 'not a list'}")
    return value


def _template_args(row: dict[str, Any]) -> dict[str, Any]:
    extra = row.get("chat_template_kwargs") or {}
    if not isinstance(extra, dict) or extra.keys() & {"chat_template", "tokenize", "add_generation_prompt"}:
        raise InputError("the field 'chat_template_kwargs' must be an object of template variables")
    return {**extra, "tools": _listed(row["tools"], "tools")} if row.get("tools") else extra


def _messages(row: dict[str, Any], name: str) -> list[Message]:
    return [_message(item, f"{name}[{i}]") for i, item in enumerate(_listed(row.get(name), name))]


def _message(item: Any, name: str) -> Message:
    if not isinstance(item, dict):
        raise InputError(f"{name} must be an object with a role and content")
    # Parquet gives every message every field, as null where it had none.
    message = {column_key(key): value for key, value in item.items() if value is not None}
    role = str(message.pop("from", message.get("role", ""))).strip().lower()
    role = _ROLES.get(role, role)
    if role not in _KNOWN_ROLES:
        raise InputError(f"{name} has the role {role!r}; expected system, user, assistant or tool")
    content = message.pop("value", message.get("content", "" if message.get("tool_calls") else None))
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"the content of {name} must be text, not {json.dumps(content, default=str)[:40]}")
    return {**message, "role": role, "content": content}


def _answered(chat: Chat) -> Chat:
    answers = [m for m in chat.messages[chat.completion_from or 0 :] if m["role"] == "assistant"]
    if not answers:
        raise InputError("no message has the role 'assistant', so there is no answer to learn")
    if not any(answer["content"].strip() or answer.get("tool_calls") for answer in answers):
        raise EmptyRowError
    return chat
