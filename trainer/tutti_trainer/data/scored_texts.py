"""The row formats of a model with a head: pairs for a reward model, and texts with a label for a classifier.

An example has the tokens that transformers would give the model. Its one marked token is where the score is read.
"""

import json
import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from tutti_trainer.data import preferences
from tutti_trainer.data.chat import messages
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.labeller import Labelled, Labeller, require_unicode
from tutti_trainer.data.notes import Note
from tutti_trainer.data.post_training import COMPLETIONS, SAME, checked_fields, rewritten
from tutti_trainer.data.render import Rendered
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import EMPTY, MESSAGES_AS_TEXT, UNUSED, Chat, Schema, SkippedRowError, holds_something
from tutti_trainer.data.tally import MOST_LABELS, Tally
from tutti_trainer.spec.errors import InputError

LABEL, MARGIN = "label", "margin"
_TEXTS = ("text", *preferences.CHATS, "prompt", *preferences.QUESTIONS)
_TEXT_ONLY = "A model with a head reads only text; remove the rest."
_LONGEST_LABEL = 200
_WHOLE_NUMBER = re.compile(r"-?\d+")


def pad_id(tokenizer: Any) -> int:
    """TRL's choice. transformers reads a text's score at its last token that is not this one."""
    return int(tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id)


def in_order(labels: list[str]) -> list[str]:
    """Numbers keep their order, so that the labels 0 to n are the head's outputs 0 to n."""
    return sorted(labels, key=lambda label: (int(label) if _WHOLE_NUMBER.fullmatch(label) else math.inf, label))


class ScoredTexts(Labeller):
    one_answer_per_example = True

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        # Training puts one more token after each text (objectives/heads.py).
        self.limit = limit = min(max_length, positions - 1) if positions else max_length
        super().__init__(settings, tokenizer, vocabulary, limit, positions)
        self.cut = Note(f"rows cut at max_length {limit}, whose end the model does not see")

    def asked(self, row: Row) -> list[Tokens]:
        """What the model scores of a row that need not say what is right. A long text loses its end."""
        texts = self._asked(row, Schema(self.shape_of(row)), set(), Labelled())
        return [self._marked(example.cut(0, self.limit)) for example in self._examples(texts)]

    def _asked(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        raise NotImplementedError

    def _of_chat(self, chat: Chat, notes: set[Note], result: Labelled) -> Rendered:
        if any(messages.IMAGES in turn for turn in chat.messages):
            raise InputError("the row holds an image", _TEXT_ONLY)
        template, result.seen.has_chats = self.renderer.prompter.template, True
        text = template.render([template.fit(turn, notes) for turn in chat.messages], chat.template_args)
        require_unicode(text)
        return Rendered(text, None)

    def _of_text(self, text: str, end: str) -> Rendered:
        require_unicode(text)
        return Rendered(self.renderer.start(text) + text + ("" if text.endswith(end) else end), None)

    def _marked(self, example: Tokens) -> Tokens:
        end = int(np.flatnonzero(example.ids != pad_id(self._tokenizer)).max(initial=0)) + 1
        return replace(example, ids=example.ids[:end], trained=np.arange(end) == end - 1)

    def _usable(self, examples: list[Tokens]) -> list[Tokens]:
        marked = [self._marked(example) for example in examples]
        return [] if len(marked) == 2 and np.array_equal(marked[0].ids, marked[1].ids) else marked


class RankedPairs(ScoredTexts):
    """A row gives its chosen text, with the margin attached, and its rejected one."""

    @staticmethod
    def recognises(keys: set[str]) -> bool:
        return not keys.isdisjoint(preferences.REJECTED)

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        return "rejected" if position else "chosen"

    def shape_of(self, row: Row) -> str:
        return "chosen/rejected"

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        fields = checked_fields(row, schema)
        margin = _margin(fields.pop(MARGIN, None))
        if isinstance(chosen := fields.get("chosen"), str) and not MESSAGES_AS_TEXT.match(chosen):
            # Whole texts need not begin alike, since all of each is scored.
            fields = fields if fields.keys() & {*_TEXTS[1:], "input"} else fields | {"prompt": ""}
        sides = preferences.sides(fields, notes, as_served=True)
        first, second = (self._whole(row, side, notes, result) for side in sides[:2])
        if first.text == second.text:
            raise SkippedRowError(SAME)
        return [first._replace(attached=repr(margin).encode() if margin else b""), second]

    def _asked(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        fields = checked_fields(row, schema)
        if preferences.is_pair(fields):
            return self._render(row, schema, notes, result)
        if isinstance(text := fields.get("text"), str):
            return [self._of_text(text, self._tokenizer.eos_token)]
        try:
            return [self._whole(row, preferences.labelled(fields, notes, as_served=True), notes, result)]
        except preferences.NoAnswerError:
            hint = "Give prompt and completion, messages that end in an answer, a text, or chosen and rejected."
            raise InputError("the row has no answer to score", hint) from None

    def _whole(self, row: Row, fields: preferences.Fields, notes: set[Note], result: Labelled) -> Rendered:
        example = self.shapes.read(rewritten(row, fields), COMPLETIONS, notes)
        if isinstance(example, Chat):
            return self._of_chat(example, notes, result)
        return self._of_text(example.text, self._tokenizer.eos_token)


def _margin(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(margin := float(value or 0)):
            return margin
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"the field {MARGIN!r} must be a number, not {json.dumps(value, default=str)[:40]}")


class Classes(ScoredTexts):
    """A row gives one example, with its place and its label attached."""

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        super().__init__(settings, tokenizer, vocabulary, max_length, positions)
        named = column_key(settings.data.text_field)
        self._columns = (named,) if named not in ("", "text") else (*_TEXTS, "input")
        # Some tokenizers end every text with a token, as those of embedding models do.
        alone, whole = self.renderer.prompter.encode("a"), tokenizer.encode("a")
        self._end: str = tokenizer.decode(whole[-1:]) if whole[-1:] != alone[-1:] else ""

    @staticmethod
    def recognises(keys: set[str]) -> bool:
        return LABEL in keys

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        return f"label {Classes.attached_label(example)[1]}"

    @staticmethod
    def attached_label(example: Tokens) -> tuple[str, str]:
        """Where an example came from, and its label."""
        where, label = map(json.loads, example.attached.split(b"\n"))
        return where, label

    @staticmethod
    def label_of(row: Row) -> str:
        """As text, so that 1 in one file is "1" in another."""
        value = preferences.keyed(row.fields).get(LABEL)
        if isinstance(value, list):
            raise InputError(f"the field {LABEL!r} is a list", "Give each row one label.")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        label = (json.dumps(value) if isinstance(value, int) else value.strip()) if isinstance(value, int | str) else ""
        if not label or label == "-1" or len(label) > _LONGEST_LABEL:
            found = "missing" if value in (None, "") else json.dumps(value, default=str)[:40]
            hint = (
                f"A label is a name of up to {_LONGEST_LABEL} characters, or a whole number but -1, which means none."
            )
            raise InputError(f"the field {LABEL!r} is {found}", hint)
        require_unicode(label)
        return label

    def shape_of(self, row: Row) -> str:
        return "text/label"

    def check(self, name: str, tally: Tally) -> None:
        if len(tally.labels) == 1:
            message = f"{name}: all {tally.rows} rows have the label {tally.labels[0]!r}"
            raise InputError(message, "A classifier needs rows of at least two labels.")
        if len(tally.labels) > MOST_LABELS:
            raise InputError(f"{name}: the rows have over {MOST_LABELS:,} labels", "To write free text, train SFT.")

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        (text,) = self._asked(row, schema, notes, result)
        return [text._replace(attached=f"{json.dumps(row.where)}\n{json.dumps(self.label_of(row))}".encode())]

    def _fit(self, texts: list[Rendered], notes: set[Note], tally: Tally) -> list[list[Tokens]]:
        groups = super()._fit(texts, notes, tally)
        tally.add_labels(self.attached_label(example)[1] for (example,) in groups)
        return groups

    def _asked(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        fields = checked_fields(row, schema)
        if self.shapes.formatter:
            return [self._of_text(self.shapes.formatter.render(fields), self._end)]
        name = next((name for name in self._columns if fields.get(name) is not None), None)
        if name is None:
            found = f"found the columns {', '.join(map(repr, row.fields))}, and no text in {', '.join(self._columns)}"
            raise InputError(
                found, "Name its column in dataset_text_field, or join several in data_formatter_template."
            )
        for other in (other for other in fields.keys() - {name, LABEL} if holds_something(fields[other])):
            if other in messages.MEDIA_KEYS:
                raise InputError(f"the row holds {other!r}", _TEXT_ONLY)
            notes.add(UNUSED._replace(name=other))
        value = preferences.decoded(fields[name], is_chat=name in preferences.CHATS)
        if isinstance(value, list):
            return [self._of_chat(Chat(messages.read(value, name, name in row.padded, notes)), notes, result)]
        if not isinstance(value, str):
            raise InputError(f"the field {name!r} must be text in quotes, not {json.dumps(value, default=str)[:40]}")
        if not value.strip():
            raise SkippedRowError(EMPTY)
        return [self._of_text(value, self._end)]
