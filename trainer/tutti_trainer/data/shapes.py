"""Recognises a data set's shape, and turns each row into a chat, a pair or a text."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tutti_trainer.data import predictions
from tutti_trainer.data.chat import messages, tools
from tutti_trainer.data.chat.messages import Message as Message
from tutti_trainer.data.formatter import Formatter
from tutti_trainer.data.images import columns as image_columns
from tutti_trainer.data.notes import Note
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.spec.config import Data
from tutti_trainer.spec.errors import InputError

EMPTY = Note("rows skipped for an empty answer or text")
REJECTED = Note(
    "rows skipped because their label is false, which in KTO data marks a bad answer",
    change="rows whose label is false are now skipped",
)
MARKED_OFF = Note(
    "rows skipped because every answer is marked as not to train",
    change="turns that are marked as not to train, as by weight: 0, no longer train",
)
UNUSED = Note("rows with columns that are not trained on")
_MORE_COLUMNS = Note("", change="the columns system, tools and functions now reach every shape of chat")
_FROM_TEXT = Note("", change="messages that are written as JSON text are now read as a chat")
_ASKED_AS_CHAT = Note("rows with images whose prompt and answer are plain text, and train as a chat")

# The columns that call an answer good or bad.
LABELS = ("label", "kto_tag")
# With these shapes, `label` names a class, and does not mark a bad answer.
CLASSIFYING = ("text", "template", "question/answer", "input/output")
# How a list of messages begins in a table's cell.
MESSAGES_AS_TEXT = re.compile(r'\s*\[\s*\{\s*"(role|from|content|value)"\s*:')
_RENDERING_OPTIONS = {"chat_template", "tokenize", "add_generation_prompt", "continue_final_message", "messages"}
_RENDERING_OPTIONS |= {"conversations", "return_assistant_tokens_mask"}


@dataclass(frozen=True)
class Chat:
    """`completion_from` is the first message of the completion, for rows that name one."""

    messages: list[Message]
    completion_from: int | None = None
    template_args: dict[str, Any] = field(default_factory=dict)
    # Whether questions within the completion stay untrained.
    answers_only: bool = False


@dataclass(frozen=True)
class Pair:
    """An `inferred` prompt is nothing that anyone will ask, and may end within a word."""

    prompt: str
    completion: str
    inferred: bool = False

    @property
    def text(self) -> str:
        return self.prompt + self.completion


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


class SkippedRowError(Exception):
    """The row is well formed but has nothing to learn from."""

    def __init__(self, note: Note) -> None:
        super().__init__(note.what)
        self.note = note


@dataclass(frozen=True)
class Schema:
    """What the first rows of a source settle: its shape, and the columns that hold numbers."""

    shape: str
    numeric: frozenset[str] = frozenset()


class Shapes:
    def __init__(self, data: Data, eos_token: str) -> None:
        self.formatter = formatter = Formatter(data.template, eos_token) if data.template else None
        self._media_dir = data.media_dir
        self._text_field = text_field = column_key(data.text_field)
        self._shapes: dict[str, tuple[tuple[str, ...], Callable[[_Fields], Example]]] = {
            "prompt/completion": (("prompt", "completion"), _Fields.prompt_completion),
            "messages": (("messages",), lambda row: row.conversation("messages")),
            "ShareGPT": (("conversations",), lambda row: row.conversation("conversations")),
            "text": (("text",), lambda row: row.text_or_chat("text")),
            "question/answer": (("question", "answer"), lambda row: row.exchange("question", "answer")),
            "Alpaca": (("instruction", "output"), _Fields.alpaca),
            "prompt/response": (("prompt", "response"), lambda row: row.exchange("prompt", "response")),
            "input/output": (("input", "output"), _Fields.input_output),
            "query/response": (("query", "response"), _Fields.query_response),
        }
        if text_field not in ("", "text"):
            self._shapes = {"text": ((text_field,), lambda row: row.text_or_chat(text_field))}
        if formatter:
            self._shapes = {"template": (formatter.columns, lambda row: Text(formatter.render(row.values)))}

    def matching(self, columns: Iterable[str]) -> str:
        keys = {column_key(column) for column in columns}
        return next((name for name, (needed, _) in self._shapes.items() if keys.issuperset(needed)), "")

    def recognises(self, columns: Iterable[str]) -> bool:
        return bool(self.matching(columns))

    def choose(self, row: Row) -> str:
        """The name of a row's shape. Raises InputError if it has none."""
        if name := self.matching(row.fields):
            return name
        if media := [column for column in row.fields if column_key(column) in messages.MEDIA_KEYS]:
            raise _misplaced(media[0], f"{row.where}: ")
        expected = "; ".join(" + ".join(needed) for needed, _ in self._shapes.values())
        raise InputError(
            f"{row.where}: found the columns {', '.join(map(repr, row.fields)) or '(none)'}, expected {expected}",
            "Rename the columns, or name them in dataset_text_field or data_formatter_template.",
        )

    def read(self, row: Row, schema: Schema, notes: set[Note]) -> Example:
        if predictions.UNFINISHED in row.fields:
            raise SkippedRowError(predictions.SKIPPED)
        fields = _Fields(row, schema.numeric, notes)
        if all(value is None or value == "" for value in fields.values.values()):
            raise SkippedRowError(EMPTY)
        if schema.shape not in CLASSIFYING:
            fields.skip_if_rejected()
        example = self._shapes[schema.shape][1](fields)
        if self.formatter:
            notes.update(UNUSED._replace(name=name) for name in messages.IMAGE_KEYS if fields.values.get(name))
            return example
        if not isinstance(example, Text):
            example = fields.with_images(example, lambda: self._media_dir or os.path.dirname(row.where))
        for name in fields.unused():
            # Whoever names the column of plain text has chosen to leave out the others.
            if name in messages.MEDIA_KEYS and not (self._text_field and isinstance(example, Text)):
                raise _misplaced(name)
            notes.add(UNUSED._replace(name=name))
        return example


def _misplaced(column: str, where: str = "") -> InputError:
    hint = messages.TEXT_AND_IMAGES_ONLY
    if column_key(column) in messages.IMAGE_KEYS:
        hint = "An image needs messages, or a question and an answer. tutti.preprocess can make those."
    return InputError(f"{where}the row holds {column!r}", hint)


class _Fields:
    """One row's columns, which remember being used."""

    def __init__(self, row: Row, numeric: frozenset[str], notes: set[Note]) -> None:
        self.values = {column_key(name): value for name, value in row.fields.items()}
        self._twice = repeated(row.fields) if len(self.values) < len(row.fields) else set()
        self._padded, self._numeric, self._notes = row.padded, numeric, notes
        self._used: set[str] = set()

    def unused(self) -> list[str]:
        return [name for name, value in self.values.items() if name not in self._used and holds_something(value)]

    def skip_if_rejected(self) -> None:
        for name in self.values.keys() & LABELS:
            if messages.is_false(self.values.get(name)):
                raise SkippedRowError(REJECTED)
            if str(self.values.get(name)).lower() == "true":
                self._used.add(name)

    def _take(self, name: str) -> Any:
        if name in self._twice:
            raise twice(name)
        self._used.add(name)
        return self.values.get(name)

    def _text(self, name: str, *, optional: bool = False) -> str:
        value = self._take(name)
        if isinstance(value, str):
            return value
        if value is None:
            if optional:
                return ""
            raise InputError(f"the field {name!r} is {'null' if name in self.values else 'missing'}")
        # Numbers pass in a numeric column. A lone number in a column of texts is usually a mistake.
        if name in self._numeric and type(value) in (int, float) and value == value:
            return str(value)
        raise InputError(f"the field {name!r} must be text in quotes, not {json.dumps(value, default=str)[:40]}")

    def _answer(self, name: str) -> str:
        if not (answer := self._text(name)).strip():
            raise SkippedRowError(EMPTY)
        return answer

    def _list(self, name: str, *, optional: bool = False) -> list[Any]:
        value = self._take(name)
        if optional and not value:
            return []
        return _as_list(value, name)

    def _holds_messages(self, name: str) -> bool:
        value = self.values.get(name)
        if not isinstance(value, str) or not MESSAGES_AS_TEXT.match(value):
            return isinstance(value, list)
        try:
            return all("role" in item or "from" in item for item in json.loads(value))
        except (ValueError, TypeError, RecursionError):
            return False

    def _messages(self, name: str) -> list[Message]:
        return messages.read(self._list(name), name, name in self._padded, self._notes)

    def _template_args(self) -> dict[str, Any]:
        if self.values.keys().isdisjoint(("chat_template_kwargs", "tools", "functions")):
            return {}
        name = "chat_template_kwargs"
        args = tools.decoded(self._take(name) or {}, f"the field {name!r}")
        if not isinstance(args, dict) or args.keys() & _RENDERING_OPTIONS:
            raise InputError(f"the field {name!r} must be an object of template variables")
        if name in self._padded:
            args = tools.unpadded(args)
        name = "tools" if self.values.get("tools") else "functions"
        if listed := self._list(name, optional=True):
            return {**args, "tools": tools.read_tools(listed, name in self._padded, self._notes)}
        return dict(args)

    def _chat(self, turns: list[Message], prompt_turns: int | None = None) -> Chat:
        has_system = bool(turns) and turns[0]["role"] == "system"
        if not has_system and (system := self._text("system", optional=True)):
            turns = [{"role": "system", "content": system}, *turns]
            if prompt_turns is not None:
                prompt_turns += 1
                self._notes.add(_MORE_COLUMNS)
        elif has_system and self.values.get("system") == turns[0]["content"]:
            self._used.add("system")
        answers = [message for message in turns[prompt_turns or 0 :] if message["role"] == "assistant"]
        if not answers:
            raise InputError("no message has the role 'assistant', so there is no answer to learn")
        answers = [answer for answer in answers if answer.get(messages.TRAINS, True)]
        if not answers:
            raise SkippedRowError(MARKED_OFF)
        if not any(answer["content"].strip() or "tool_calls" in answer for answer in answers):
            raise SkippedRowError(EMPTY)
        return Chat(turns, prompt_turns, self._template_args())

    def with_images(self, example: Chat | Pair, folder: Callable[[], str]) -> Chat | Pair:
        names = [name for name in messages.IMAGE_KEYS if self.values.get(name) is not None]
        # Data sets often keep the address from which the image came beside it.
        name = next((name for name in names if holds_something(self.values[name])), names[0] if names else "")
        given = image_columns.listed(self._take(name), name) if name else None
        if given and name != "image_url":
            self._used.add("image_url")
        if isinstance(example, Pair):
            if not given:
                return example
            self._notes.add(_ASKED_AS_CHAT)
            example = self._chat(_turns(example.prompt, example.completion.removeprefix(" ")), 1)
        if given is None and not any(messages.IMAGES in turn for turn in example.messages):
            return example
        return replace(example, messages=image_columns.placed(example.messages, given, folder()))

    def conversation(self, name: str) -> Chat:
        return self._chat(self._messages(name))

    def text_or_chat(self, name: str) -> Example:
        if not self._holds_messages(name):
            return Text(self._answer(name))
        if isinstance(self.values[name], str):
            self._notes.add(_FROM_TEXT)
        return self.conversation(name)

    def exchange(self, question: str, answer: str) -> Chat:
        return self._chat(_turns(self._text(question), self._answer(answer)))

    def alpaca(self) -> Chat:
        turns = history_turns(self._take("history"))
        parts = (self._text("instruction"), self._text("input", optional=True))
        return self._chat(turns + _turns("\n".join(filter(None, parts)), self._answer("output")))

    def query_response(self) -> Chat:
        return self._chat(history_turns(self._take("history")) + _turns(self._text("query"), self._answer("response")))

    def input_output(self) -> Pair:
        prompt = self._text("input")
        return Pair(prompt, spaced(prompt, self._answer("output")))

    def prompt_completion(self) -> Example:
        if not self._holds_messages("prompt"):
            return Pair(self._text("prompt"), self._answer("completion"))
        if isinstance(self.values["prompt"], str):
            self._notes.add(_FROM_TEXT)
        prompt = self._messages("prompt")
        return self._chat(prompt + self._messages("completion"), len(prompt))


def _as_list(value: Any, name: str) -> list[Any]:
    """CSV can hold a list only as JSON text."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise InputError(f"the field {name!r} must be a list, or a list written as JSON") from None
    if not isinstance(value, list):
        raise InputError(f"the field {name!r} is {'missing' if value is None else 'not a list'}")
    return value


def history_turns(value: Any) -> list[Message]:
    turns = []
    for pair in _as_list(value or [], "history"):
        if not (isinstance(pair, list) and len(pair) == 2 and all(isinstance(text, str) for text in pair)):
            raise InputError("the field 'history' must hold [question, answer] pairs of text")
        turns += _turns(*pair)
    return turns


def spaced(prompt: str, answer: str) -> str:
    """An output, with a space that keeps it from its input."""
    return answer if prompt[-1:].isspace() or answer[:1].isspace() else " " + answer


def twice(name: str) -> InputError:
    return InputError(f"the field {name!r} appears twice, but for case or spacing", "Rename or remove one.")


def repeated(names: Iterable[str]) -> set[str]:
    return {key for key, count in Counter(map(column_key, names)).items() if count > 1}


def holds_something(value: Any) -> bool:
    return value is not None and value not in ("", "[]", [], {})


def _turns(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
