"""Decides each row's text and which parts of it train.

Spans are found in the text, never by token id: ids change with their neighbours.
"""

import re
from dataclasses import dataclass
from typing import Any

from tutti_trainer.data import templates
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.data.shapes import Chat, Example, Pair, Shapes, Text
from tutti_trainer.data.turns import Span, Turns, agreeing, special_tokens
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import InputError

# Fixed text before a question ends like a label; first words that the questions merely share do not.
_LABEL = re.compile(r".*[:\n>\]] ?", re.DOTALL)
_ALL_TOKENS_IN_TRL = ("messages", "ShareGPT", "question/answer", "prompt/response", "text")


@dataclass(frozen=True)
class Rendered:
    """`spans` is None when every token trains. Only a `document` may be split over packs."""

    text: str
    spans: list[Span] | None
    document: bool = False


class MarkerMissingError(InputError):
    pass


class Renderer:
    def __init__(self, recipe: Recipe, tokenizer: Any, shapes: Shapes) -> None:
        self.data, self.tokenizer, self.shapes = recipe.data, tokenizer, shapes
        self._dialect = recipe.dialect
        self._own_template = bool(recipe.model.chat_template)
        self._specials = special_tokens(tokenizer)
        self._turns: Turns | None = None
        probe = tokenizer("a")["input_ids"]
        adds_bos = tokenizer.bos_token is not None and probe[0] == tokenizer.bos_token_id
        self._bos: str = tokenizer.bos_token if adds_bos else ""
        self._first: tuple[Row, Example, str] | None = None
        # What the marked texts so far all begin with.
        self._shared_start: str | None = None
        self.terminators: set[str] = set()

    def render(self, row: Row, example: Example) -> Rendered:
        rendered = self._chat(example) if isinstance(example, Chat) else self._plain(example)
        self._first = self._first or (row, example, rendered.text)
        return rendered

    def _answers_only(self) -> bool:
        choices = [choice for choice in (self.data.assistant_only, self.data.completion_only) if choice is not None]
        if any(choices):
            return True
        if self.data.completion_only is False:
            return False
        if self.shapes.name in _ALL_TOKENS_IN_TRL:
            return self._dialect != "trl" and not choices
        return True

    def _chat(self, chat: Chat) -> Rendered:
        if self._turns is None:
            if not self.tokenizer.chat_template:
                events.notice("the model has no chat template, so a plain '### User:' one is used and saved with it")
                self.tokenizer.chat_template = templates.literal(self._bos) + templates.PLAIN_CHAT
            self._turns = Turns(self.tokenizer)
            self.terminators.add(self._turns.terminator)
        text = self._turns.text(chat)
        if self.data.response_marker:
            return Rendered(text, self._marked(text, self._turns.terminator))
        if not self._answers_only():
            return Rendered(text, None)
        if chat.completion_from is not None and not self.data.assistant_only:
            return Rendered(text, self._turns.completion(chat, text))
        first = 0 if self.data.completion_only is False else chat.completion_from or 0
        return Rendered(text, self._turns.answers(chat, text, first))

    def _plain(self, example: Pair | Text) -> Rendered:
        prompt, rest = (example.prompt, example.completion) if isinstance(example, Pair) else ("", example.text)
        if self.data.add_bos and not (prompt + rest).startswith(self._bos):
            prompt = self._bos + prompt
        terminator = self._ending(rest)
        text = prompt + rest + ("" if terminator else self.tokenizer.eos_token)
        self.terminators.add(terminator or self.tokenizer.eos_token)
        if self.data.response_marker:
            question = rest.partition(self.data.response_marker)[0].rstrip()
            known = question if self._shared_start is None else self._shared_start
            self._shared_start = known[: agreeing(known, question)]
            return Rendered(text, self._marked(text, ""))
        if isinstance(example, Pair):
            return Rendered(text, [(len(prompt), len(text))] if self._answers_only() else None)
        if self.data.assistant_only or self.data.completion_only:
            raise InputError(
                "plain text has no answer for assistant_only_loss or completion_only_loss to find",
                "Set response_template to the text that comes before each answer.",
            )
        return Rendered(text, None, document=not any(token in rest[:-40] for token in self._specials))

    def _ending(self, text: str) -> str:
        """The special token that already ends `text`, if any."""
        end = text.rstrip()
        return next((token for token in self._specials if end.endswith(token)), "")

    def _marked(self, text: str, turn_end: str) -> list[Span]:
        marker, stop = self.data.response_marker, self.data.instruction_marker
        if marker not in text:
            raise MarkerMissingError(f"response_template {marker!r} is not in this row")
        if not stop and not turn_end:
            return [(text.rindex(marker) + len(marker), len(text))]
        spans, end = [], 0
        while (at := text.find(marker, end)) >= 0:
            start = at + len(marker)
            found = text.find(stop or turn_end, start)
            end = len(text) if found < 0 else found + (0 if stop else len(turn_end))
            spans.append((start, end))
        return spans

    def serving_template(self) -> Any:
        """The chat template that prompts the model as the rows so far did."""
        assert self._first is not None
        row, example, text = self._first
        own, marker = self.tokenizer.chat_template, self.data.response_marker
        if isinstance(example, Chat) or self._own_template:
            return own
        frame = None
        if self.shapes.formatter:
            fields = {column_key(name): value for name, value in row.fields.items()}
            frame = templates.frame_of(self.shapes.formatter, fields, marker)
        elif isinstance(example, Pair):
            frame = ("", "")
        elif marker and not any(token in text[len(self._bos) : text.rindex(marker)] for token in self._specials):
            question = text[: text.rindex(marker)]
            label = _LABEL.match(self._shared_start or "")
            frame = (label.group() if label else "", question[len(question.rstrip()) :] + marker)
        if frame is None and own:
            return own
        opening, between = frame or ("", "")
        bos = self._bos if self.data.add_bos and not opening.startswith(self._bos) else ""
        return templates.framed(bos, opening, between, self._ending(text))
