"""Turns rows into questions: the tokens that came before an answer in training, and that answer."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tutti_trainer.data import conversion, preferences, preprocess, sources, token_rows
from tutti_trainer.data.chat import new_tokens
from tutti_trainer.data.chat.answer import Answer, Form, form_of
from tutti_trainer.data.chat.calls import TAGGED
from tutti_trainer.data.chat.chat_template import PLACEHOLDER, ImagesRefusedError
from tutti_trainer.data.chat.messages import (
    REASONING,
    TRAINS,
    Message,
    for_people,
    images_of,
    role_of,
    with_image_parts,
)
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Encoder
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.images.sources import Access
from tutti_trainer.data.labeller import Labeller
from tutti_trainer.data.prompt_ends import TextPrompts
from tutti_trainer.data.render import Renderer
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import Chat, Example, Pair, Schema, Shapes, SkippedRowError, Text
from tutti_trainer.spec import events
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import InputError

Asked = TypeVar("Asked")

_PROBLEMS_SHOWN = 10
# The column that holds the answer to each kind of question.
_ANSWER_COLUMNS = {
    "question": "answer",
    "instruction": "output",
    "input": "output",
    "prompt": "response",
    "query": "response",
}


@dataclass(frozen=True)
class Question:
    """`expected` is None for a row without a reference. `calls` are the tool calls that it makes.

    `given` is the prompt as the row has it: messages, or text. `form` reads the answers to this prompt.
    For a model that has its own tokenizer, a chat is asked as `messages` with `template_args`, which include its tools,
    and other rows as `prompt_text`, which has no start token.
    """

    where: str
    fields: dict[str, Any]
    text: str
    prompt: list[int]
    expected: str | None = None
    expected_tokens: int = 0
    calls: tuple[dict[str, Any], ...] = ()
    given: Any = None
    form: Form = dataclasses.field(default_factory=Form)
    messages: list[Message] | None = None
    template_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    prompt_text: str = ""
    # The row's columns before tutti.preprocess.
    as_read: dict[str, Any] = dataclasses.field(default_factory=dict)

    @cached_property
    def reference(self) -> Answer:
        return self.form.read_reference(self.expected or "")


def of_each(rows: Iterable[Row], question: Callable[[Row], Asked]) -> Iterator[Asked]:
    """Then raises for all bad rows at once."""
    problems: list[tuple[str, InputError]] = []
    for row in rows:
        try:
            if row.problem or any(value not in (None, "") for value in row.fields.values()):
                yield question(row)
        except InputError as error:
            problems.append((row.where, error))
    if problems:
        shown = problems[:_PROBLEMS_SHOWN]
        lines = [f"{where}: {error.message.removeprefix(where + ': ')}" for where, error in shown]
        more = [f"and {len(problems) - len(lines)} more bad rows"] if len(problems) > len(lines) else []
        raise InputError("\n".join(lines + more), problems[0][1].hint or "Correct or remove these rows.")


def check_length(tokens: Sized, model_config: Any) -> None:
    positions = longest_context(model_config)
    if not 0 < len(tokens) < positions:
        raise InputError(f"the prompt has {len(tokens)} tokens; this model reads 1 to {positions - 1}")


class QuestionMaker:
    def __init__(
        self,
        settings: DataSettings,
        row_format: type[Labeller],
        tokenizer: Any,
        model_config: Any,
        trained_shape: str,
        template: Any = None,
        processor: Processor | None = None,
        *,
        for_api: bool = False,
    ) -> None:
        """`tokenizer` is the base model's, as training had it. Without one, questions have no tokens.

        `trained_shape` settles rows that lack an answer. `template` is the chat template of a run's result, and
        `processor` its way with images. Without a tokenizer, only questions `for_api` may have any.
        """
        self._takes_images = for_api or tokenizer is not None
        self._data, self._format, self._trained_shape = settings.data, row_format, trained_shape
        self._shapes = Shapes(settings.data, "" if tokenizer is None else tokenizer.eos_token)
        self._text_prompts = TextPrompts(settings.data.response_marker, self._shapes.formatter)
        self._asker = None if tokenizer is None else _Asker(settings, tokenizer, model_config, template, processor)
        self.reader = sources.Reader(
            preprocess.recognises if self._data.preprocess else self._recognises, events.notice
        )

    def _recognises(self, columns: Iterable[str]) -> bool:
        keys = {column_key(column) for column in columns}
        asked = self._shapes.formatter.columns if self._shapes.formatter else _ANSWER_COLUMNS
        return self._shapes.recognises(keys) or not keys.isdisjoint((*asked, *preferences.CHOSEN, token_rows.SHAPE))

    def reads(self, row: Row) -> bool:
        return self._recognises(row.fields)

    def questions(self, rows: Iterable[Row]) -> Iterator[Question]:
        return of_each(rows, self.question)

    def question(self, row: Row) -> Question:
        if row.problem:
            raise InputError(row.problem)
        # A model that trained on text may not have the tokenizer that made the ids.
        takes_ids = self._trained_shape in ("", token_rows.SHAPE) or not self._shapes.recognises(row.fields)
        has_ids = self._format is Labeller and token_rows.has_tokens(row.fields, self._data) and takes_ids
        return dataclasses.replace(self._of_ids(row) if has_ids else self._of_columns(row), as_read=row.as_read.fields)

    def _of_ids(self, row: Row) -> Question:
        """The reference is the last stretch of tokens that train. Where all do, they are all the prompt."""
        if not self._asker:
            raise InputError("only a model whose tokenizer is here can be asked in input_ids", "Give rows of text.")
        # A row to predict for need not say which of its tokens train.
        data = dataclasses.replace(self._data, completion_only=None, assistant_only=None, response_marker="")
        if not (examples := token_rows.read(row, data, self._asker.vocabulary)):
            raise InputError("the row has no tokens")
        ids, trained = examples[-1].ids.tolist(), examples[-1].trained.tolist()
        start = end = len(ids)
        if any(trained) and not all(trained[1:]):
            end -= trained[::-1].index(True)
            start = end - trained[:end][::-1].index(False)
        prompt, answer = self._asker.texts(ids[:start], ids[start:end])
        size, form = end - start, Form().after(prompt)
        expected = self._expected(answer)
        return Question(
            row.where, row.fields, prompt, ids[:start], expected, size, (), prompt, form, prompt_text=prompt
        )

    def _of_columns(self, row: Row) -> Question:
        read = conversion.as_trained(row, self._data.train)
        fields, inferred = self._as_prompt_and_answer(read.fields)
        completed = read._replace(fields=self._with_an_answer(fields))
        example = self._read(completed)
        if isinstance(example, Chat):
            question = self._of_chat(row, example)
        else:
            question = self._of_text(row, *self._split_text(completed, example), inferred=inferred)
        if not self._format.has_answers:
            expected = preferences.reference_of(row.fields)
            size = self._asker.size(expected) if self._asker and expected else 0
            return dataclasses.replace(question, expected=expected, expected_tokens=size)
        return question

    def _of_chat(self, row: Row, chat: Chat) -> Question:
        if images_of(chat.messages) and not self._takes_images:
            raise ImagesRefusedError
        number = _answer_to_last_question(chat)
        before, turn = chat.messages[:number], chat.messages[number]
        calls = tuple(call["function"] for call in turn.get("tool_calls", ()))
        prompt, tokens, size, form = "", list[int](), 0, Form(call_form=TAGGED)
        if self._asker:
            prompt, images, answer = self._asker.split_chat(chat, number)
            (tokens, size), form = self._asker.tokens(prompt, answer), self._asker.chat_form
            tokens = self._asker.with_images(prompt, images) if images else tokens
        else:
            answer = _written(turn)
        asked = [for_people(message["content"]) for message in before if message["role"] == "user"]
        expected = self._expected(answer)
        return Question(
            row.where,
            row.fields,
            asked[-1] if asked else prompt,
            tokens,
            expected,
            size if expected else 0,
            calls,
            with_image_parts(before),
            form.after(prompt, chat.template_args.get("tools") or (), may_call=bool(calls)),
            messages=before,
            template_args=chat.template_args,
        )

    def _of_text(self, row: Row, prompt: str, answer: str, *, inferred: bool) -> Question:
        if PLACEHOLDER in prompt:
            raise InputError("a column of the question is missing or empty")
        tokens, size, expected = list[int](), 0, self._expected(answer)
        if self._asker:
            tokens, size = self._asker.tokens(self._asker.renderer.start(prompt) + prompt, answer, inferred=inferred)
        size, form = size if expected else 0, Form().after(prompt)
        return Question(row.where, row.fields, prompt, tokens, expected, size, (), prompt, form, prompt_text=prompt)

    def _expected(self, answer: str) -> str | None:
        if PLACEHOLDER in answer:
            return None
        return (self._asker.without_stop(answer) if self._asker else answer.strip()) or None

    def _as_prompt_and_answer(self, fields: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """The reference is the chosen answer, and a bad answer is none. Also says whether the prompt is inferred."""
        keys, is_pair = preferences.keyed(fields), preferences.is_pair(fields)
        only_a_pair = is_pair and not self._shapes.recognises(keys)
        if not (self._format.one_answer_per_example or only_a_pair) or list(keys) == ["text"]:
            return fields, False
        if is_pair and self._format.has_answers:
            sides = preferences.sides(fields, set(), as_served=self._data.prompts_as_served)
            return sides.chosen, sides.inferred
        if self._format.has_answers:
            with suppress(preferences.NoAnswerError):
                row = preferences.labelled(fields, set(), as_served=self._data.prompts_as_served)
                if preferences.label_of(preferences.given_label(fields)) is False:
                    row = preferences.joined(row, row["prompt"], PLACEHOLDER)
                return row, False
        prompt, rest = preferences.asking(fields, as_served=self._data.prompts_as_served)
        return preferences.joined(rest, prompt, PLACEHOLDER), False

    def _read(self, row: Row) -> Example:
        numeric = frozenset(column_key(name) for name, value in row.fields.items() if not isinstance(value, str))
        try:
            return self._shapes.read(row, Schema(self._shapes.choose(row), numeric), set())
        except SkippedRowError as skipped:
            raise InputError(f"the row has no answer to ask for ({skipped.note.what})") from None

    def _with_an_answer(self, original: dict[str, Any]) -> dict[str, Any]:
        """Puts a placeholder where a row has no answer, so that it is read as training's rows were."""
        fields = {column_key(name): value for name, value in original.items() if value not in (None, "")}
        if formatter := self._shapes.formatter:
            blank = {name: original.get(name) or "" for name in map(column_key, original)}
            missing = [name for name in formatter.columns if name not in blank or name == formatter.answer_column]
            return blank | dict.fromkeys(missing, PLACEHOLDER) | fields
        for name in ("messages", "conversations", column_key(self._data.text_field)):
            turns = fields.get(name)
            if isinstance(turns, list) and turns and isinstance(last := turns[-1], dict):
                role, content = ("from", "value") if "from" in last else ("role", "content")
                if _lacks_an_answer(turns):
                    fields[name] = [*turns, {role: "assistant", content: PLACEHOLDER}]
                return fields
        if list(fields) == ["text"] and self._trained_shape != "text":
            # A line of a text file is a question in the run's own shape.
            column = {"prompt/completion": "prompt", "input/output": "input"}.get(self._trained_shape, "question")
            fields = {column: fields["text"]}
        if self._shapes.recognises(fields):
            return fields
        if isinstance(fields.get("prompt"), list):
            return fields | {"completion": [{"role": "assistant", "content": PLACEHOLDER}]}
        if "prompt" in fields and self._trained_shape == "prompt/completion":
            return fields | {"completion": PLACEHOLDER}
        answer = next((answer for asked, answer in _ANSWER_COLUMNS.items() if asked in fields), None)
        return fields | {answer: PLACEHOLDER} if answer else original

    def _split_text(self, row: Row, example: Pair | Text) -> tuple[str, str]:
        if (end := self._text_prompts.end(row, example)) is not None:
            return example.text[:end], example.text[end:]
        if marker := self._data.response_marker:
            raise InputError(f"response_template {marker!r} is not in this row")
        raise InputError("plain text has no answer to ask for", "Use rows that have a question and an answer.")


class _Asker:
    """What takes a tokenizer."""

    def __init__(
        self, settings: DataSettings, tokenizer: Any, model_config: Any, template: Any, processor: Processor | None
    ) -> None:
        self._as_served = as_served = settings.data.prompts_as_served
        template = template or Prompter.as_trained(tokenizer, settings.model, as_served=as_served).source
        processor = processor or Processor(
            settings.model, tokenizer, Access.of_rows(settings.data.image_urls), model_config
        )
        self._prompter = Prompter(tokenizer, template, as_served=as_served, processor=processor)
        self.renderer = Renderer(settings, self._prompter, None)
        self._encoder, self._specials = Encoder(tokenizer), new_tokens.possible_stops(settings.model, tokenizer)
        self._model_config = model_config

    @cached_property
    def chat_form(self) -> Form:
        return form_of(self._prompter.template, self._prompter.tokenizer)

    def split_chat(self, chat: Chat, number: int) -> tuple[str, list[Image], str]:
        """The prompt for one message, its images, and what the model is to write for it."""
        before, written = chat.messages[:number], None
        # A greeting follows no message, and nobody can ask for it.
        if images_of(before) or (self._as_served and any(turn["role"] == "user" for turn in before)):
            written = self._prompter.written(before, variables=chat.template_args)
        until = dataclasses.replace(chat, messages=chat.messages[: number + 1])
        piece = self.renderer.chats.lay_out(until, number, set(), all_tokens=False).pieces[-1]
        start, end = piece.turns[number]
        return *(written or (piece.text[:start], [])), piece.text[start:end]

    def with_images(self, prompt: str, images: list[Image]) -> list[int]:
        tokens = self._prompter.tokenised(prompt, images).for_decoder()
        check_length(tokens, self._model_config)
        return tokens

    def tokens(self, prompt: str, answer: str, *, inferred: bool = False) -> tuple[list[int], int]:
        """The prompt's, and about how many the answer has."""
        if PLACEHOLDER in answer or not answer.strip():
            answer = "the" if prompt[-1:].isspace() else " the"
        both = self._encoder.encode(prompt + answer, [(len(prompt), len(prompt + answer))])
        start = int(both.trained.argmax())
        # The encoder's memory is bounded, and the tokenizer's is not: so the length is checked first.
        check_length(both.ids[: max(start, bool(prompt))], self._model_config)
        # An inferred prompt trained together with its answer, as all of a stored run's did.
        tokens = self._prompter.encode(prompt) if self._as_served and not inferred else both.ids[:start].tolist()
        check_length(tokens, self._model_config)
        return tokens, len(both) - start

    @cached_property
    def vocabulary(self) -> int:
        return max(len(self._prompter.tokenizer), getattr(self._model_config.get_text_config(), "vocab_size", 0))

    def texts(self, prompt: list[int], answer: list[int]) -> tuple[str, str]:
        check_length(prompt, self._model_config)
        asked, both = self._prompter.tokenizer.batch_decode([prompt, prompt + answer])
        return asked, both[len(asked) :]

    def size(self, text: str) -> int:
        return len(self._encoder.encode(text, None))

    def without_stop(self, answer: str) -> str:
        answer = answer.strip()
        # A template may end a call with a special token of the call's own, and then the turn with another.
        return answer.removesuffix(next((token for token in self._specials if answer.endswith(token)), "")).strip()


def _written(turn: Message) -> str:
    """An answer in the commonest notation, where the model's template is not known."""
    thought = f"<think>{turn[REASONING]}</think>" if REASONING in turn else ""
    functions = [call["function"] for call in turn.get("tool_calls", ())]
    calls = [f["name"] + TAGGED.middle + json.dumps(f["arguments"], ensure_ascii=False, default=str) for f in functions]
    return f"{thought}{turn['content']}" + "".join(TAGGED.opening + call + TAGGED.closing for call in calls)


def _lacks_an_answer(turns: list[Any]) -> bool:
    """A chat may end with a tool's result, after the call that is its answer."""
    roles = [role_of(turn) for turn in turns]
    asked = max((n for n, name in enumerate(roles) if name == "user"), default=0)
    return "assistant" not in roles[asked:]


def _answer_to_last_question(chat: Chat) -> int:
    """The first answer after the last question that has one, which in a chat with tools is the call."""
    turns = chat.messages
    answers = [n for n, turn in enumerate(turns) if turn["role"] == "assistant" and turn.get(TRAINS, True)]
    answers = [n for n in answers if n >= (chat.completion_from or 0)]
    asked = max((n for n in range(answers[-1]) if turns[n]["role"] == "user"), default=0)
    return next(n for n in answers if n >= asked)


def need_references(questions: list[Question]) -> None:
    if lacking := [question.where for question in questions if question.expected is None]:
        message = f"{lacking[0]}: no reference answer; {len(lacking)} of {len(questions)} rows have none"
        raise InputError(message, "Add the answers, or use `tutti predict`, a judge or a function of your own.")
