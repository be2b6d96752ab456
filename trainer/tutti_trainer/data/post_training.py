"""The row formats of post-training: pairs, answers with a label, and prompts alone."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from tutti_trainer.data import preferences
from tutti_trainer.data.chat.chat_template import PLACEHOLDER
from tutti_trainer.data.chat.messages import with_image_parts
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.sources import as_text
from tutti_trainer.data.labeller import Labelled, Labeller, require_unicode
from tutti_trainer.data.notes import Note
from tutti_trainer.data.render import APART, Rendered
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import EMPTY, LABELS, Chat, Pair, Schema, SkippedRowError, repeated, twice
from tutti_trainer.data.tally import Tally
from tutti_trainer.spec.errors import InputError

SAME = Note("rows skipped because chosen and rejected are the same")
# What a KTO example has attached.
GOOD, BAD = b"true", b"false"
COMPLETIONS = Schema("prompt/completion")
_READ = {"prompt", *preferences.CHATS, *preferences.QUESTIONS, *preferences.ANSWERS}
_READ |= {*preferences.CHOSEN, *preferences.REJECTED}
_LATER_QUESTIONS = Note("", change="questions within a chosen or rejected answer are no longer scored")


class _Completions(Labeller):
    one_answer_per_example = True

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        # Only completions are scored, whatever else the keys say.
        settings = replace(settings, data=replace(settings.data, completion_only=True, assistant_only=None))
        super().__init__(settings, tokenizer, vocabulary, max_length, positions)


class Pairs(_Completions):
    """A row gives its chosen and its rejected example, or neither."""

    has_preferences = True

    @staticmethod
    def recognises(keys: set[str]) -> bool:
        return not keys.isdisjoint(preferences.REJECTED) or has_labelled_answers(keys)

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        return "rejected" if position else "chosen"

    def shape_of(self, row: Row) -> str:
        return "chosen/rejected"

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        sides = preferences.sides(checked_fields(row, schema), notes, as_served=self._data.prompts_as_served)
        texts = [self._one(row, side, notes, result, inferred=sides.inferred) for side in sides[:2]]
        if texts[0].text == texts[1].text:
            raise SkippedRowError(SAME)
        return texts

    def _one(
        self, row: Row, fields: preferences.Fields, notes: set[Note], result: Labelled, *, inferred: bool = False
    ) -> Rendered:
        row = rewritten(row, fields)
        example = self.shapes.read(row, COMPLETIONS, notes)
        if isinstance(example, Pair):
            example = replace(example, inferred=inferred)
        elif isinstance(example, Chat) and self._data.prompts_as_served and _asks_again(example):
            example = replace(example, answers_only=True)
            notes.add(_LATER_QUESTIONS)
        first, *more = self._texts(row, example, COMPLETIONS.shape, notes, result)
        if more:
            hint = "Make the earlier turns part of the prompt."
            raise InputError("an answer has several turns, and the chat template rewrites the earlier ones", hint)
        return first

    def _examples(self, texts: list[Rendered]) -> list[Tokens]:
        """Where a token joins an inferred prompt's end to one answer only, both are scored from there."""
        examples = super()._examples(texts)
        if self._data.prompts_as_served and len({text.spans[0][0] for text in texts if text.spans}) > 1:
            return examples
        starts = [int(example.trained.argmax()) for example in examples]
        for example, start in zip(examples, starts, strict=True):
            example.trained[min(starts) : start] = True
        return examples

    def _usable(self, examples: list[Tokens]) -> list[Tokens]:
        differ = len(examples) == 2 and not np.array_equal(examples[0].ids, examples[1].ids)
        return examples if differ and all(example.trained.any() for example in examples) else []

    def _fit(self, texts: list[Rendered], notes: set[Note], tally: Tally) -> list[list[Tokens]]:
        before = tally.split_rows
        groups = super()._fit(texts, notes, tally)
        tally.split_rows = before
        return groups


class Labels(Pairs):
    """A row gives one example that is good or bad, and a pair one of each."""

    has_labels = True

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        return "good" if example.attached == GOOD else "bad"

    def shape_of(self, row: Row) -> str:
        return super().shape_of(row) if preferences.is_pair(row.fields) else "prompt/completion/label"

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        if schema.shape == "chosen/rejected":
            chosen, rejected = super()._render(row, schema, notes, result)
            return [chosen._replace(attached=GOOD), rejected._replace(attached=BAD)]
        fields = checked_fields(row, schema)
        given = preferences.given_label(row.fields)
        if (label := preferences.label_of(given)) is None:
            raise InputError(f"the field 'label' must be true or false, not {json.dumps(given, default=str)[:40]}")
        text = self._one(
            row, preferences.labelled(fields, notes, as_served=self._data.prompts_as_served), notes, result
        )
        return [text._replace(attached=GOOD if label else BAD)]

    def _usable(self, examples: list[Tokens]) -> list[Tokens]:
        return super()._usable(examples) if len(examples) == 2 else Labeller._usable(self, examples)


class Prompts(_Completions):
    """A row gives the tokens after which the model writes, with the row attached for the rewards."""

    has_answers = False

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        assert settings.objective.sampling
        room = positions - settings.objective.sampling.max_tokens if positions else max_length
        if room < 1:
            raise InputError(f"max_completion_length leaves no room for a prompt in {positions} tokens", "Lower it.")
        super().__init__(settings, tokenizer, vocabulary, min(max_length, room), positions)
        sampling, self._reads_only_text = settings.objective.sampling, ""
        if sampling.toolset or any(reward.model for reward in sampling.rewards or ()):
            self._reads_only_text = "rollouts with tools take" if sampling.toolset else "a reward model reads"
        self._has_tools = bool(sampling.toolset)
        remedy = "shorten them, raise max_prompt_length, or lower max_completion_length"
        self.dropped = Note(f"rows dropped because their prompt has more than {self._limit} tokens", remedy)

    @staticmethod
    def recognises(keys: set[str]) -> bool:
        return not keys.isdisjoint(("prompt", *preferences.CHATS, *preferences.QUESTIONS))

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        return "prompt"

    def shape_of(self, row: Row) -> str:
        return "prompt"

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        prompt, rest = preferences.asking(checked_fields(row, schema), as_served=self._data.prompts_as_served)
        if not (prompt.strip() if isinstance(prompt, str) else prompt):
            raise SkippedRowError(EMPTY)
        if self._has_tools and isinstance(prompt, str):
            # Only a chat has a place for tools.
            prompt = [{"role": "user", "content": prompt}]
        # Rendering it with an answer checks that all of it reaches the text, and finds the stop token.
        answered = rewritten(row, preferences.joined(rest, prompt, PLACEHOLDER))
        example, found = self.shapes.read(answered, COMPLETIONS, notes), set[Note]()
        self.renderer.render(answered, example, COMPLETIONS.shape, found, result.seen)
        notes |= found - {APART}
        if isinstance(example, Chat):
            asked = example.messages[:-1]
            text, images = self.renderer.prompter.written(asked, variables=example.template_args)
            if images and self._reads_only_text:
                raise InputError(f"the row has an image, and {self._reads_only_text} only text", "Remove one of them.")
            text = self._processor.expand(text, images)[0] if images else text
            # Rewards read messages in one form, as in `tutti eval`.
            prompt = with_image_parts(asked) if self._data.prompts_as_served else prompt
        else:
            text, images = self.renderer.start(prompt) + prompt, []
        require_unicode(text)
        return [
            Rendered(text, [], attached=attachment(row.where, {**row.fields, "prompt": prompt}), images=tuple(images))
        ]

    def _fit(self, texts: list[Rendered], notes: set[Note], tally: Tally) -> list[list[Tokens]]:
        """A prompt that was cut would ask something else."""
        (prompt,) = self._examples(texts)
        tally.longest = max(tally.longest, len(prompt))
        if len(prompt) <= self._limit:
            return [[prompt]]
        if self._data.long_rows == "fail":
            raise InputError(f"the prompt has {len(prompt)} tokens, and may have {self._limit}", self.dropped.remedy)
        tally.dropped_rows += 1
        notes.add(self.dropped)
        return []


def attachment(where: str, fields: dict[str, Any]) -> bytes:
    return f"{json.dumps(where)}\n{json.dumps(fields, default=as_text)}".encode()


def attached_row(tokens: Tokens) -> tuple[str, dict[str, Any]]:
    """Where an example came from, and its row."""
    where, fields = map(json.loads, tokens.attached.split(b"\n"))
    return where, fields


def has_labelled_answers(keys: set[str]) -> bool:
    return not keys.isdisjoint(LABELS) and not keys.isdisjoint((*preferences.ANSWERS, *preferences.CHATS))


def checked_fields(row: Row, schema: Schema) -> preferences.Fields:
    """Checked as SFT's are. Numbers pass for text in a column of numbers."""
    if row.problem:
        raise InputError(row.problem)
    if all(value in (None, "") for value in row.fields.values()):
        raise SkippedRowError(EMPTY)
    fields = preferences.keyed(row.fields)
    if len(fields) < len(row.fields) and (names := repeated(row.fields) & _READ):
        raise twice(min(names))
    numbers = [name for name in schema.numeric & _READ if type(fields.get(name)) in (int, float)]
    return fields | {name: str(fields[name]) for name in numbers if not math.isnan(fields[name])}


def _asks_again(chat: Chat) -> bool:
    return any(turn["role"] != "assistant" for turn in chat.messages[chat.completion_from :])


def rewritten(row: Row, fields: preferences.Fields) -> Row:
    """The messages have moved to other columns, and so has Arrow's padding."""
    return row._replace(fields=fields, padded=row.padded and frozenset(("prompt", "completion", *row.padded)))
