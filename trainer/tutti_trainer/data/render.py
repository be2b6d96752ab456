"""Decides each row's text and which parts of it train.

Spans are found in the text, never by token id: ids change with their neighbours.
"""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tutti_trainer.data import conversion, trained_turns
from tutti_trainer.data.chat import new_tokens, templates
from tutti_trainer.data.chat.chat_template import PLACEHOLDER, QUESTION, Span
from tutti_trainer.data.chat.messages import IMAGES, TRAINS
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.chats import Chats, Layout
from tutti_trainer.data.encode import within
from tutti_trainer.data.formatter import Formatter
from tutti_trainer.data.images.columns import TAG
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.notes import Note
from tutti_trainer.data.prompt_ends import TextPrompts, TokenBoundaries
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import Chat, Example, Pair, Text
from tutti_trainer.data.turns import Piece, agreeing
from tutti_trainer.spec.errors import InputError

# Tells a fixed prefix such as "Question: " from opening words that the questions happen to share.
_LABEL = re.compile(r".*[:\n>\]] ?", re.DOTALL)
_ALL_TOKENS_IN_TRL = ("messages", "ShareGPT", "question/answer", "prompt/response", "text")
_WHOLE_TEXT = Note("rows of plain text, which has no answer, so that all of it trains")
_NO_SYSTEM = Note("rows that are not chats, and so get no system prompt")
_RESULTS = Note("", change="only the assistant's own words now train in a chat with tool results")
_FIRST_WORD = Note("", change="the first word of plain text now has the tokens that SentencePiece gives it")
APART = Note(
    "rows whose prompt is tokenised apart from its answer, as when it is served, because its end would otherwise join "
    "the answer's first token",
    "a model learns more easily from a prompt that ends without a space or newline",
    change="a prompt now has the tokens with which it is served",
)


class Rendered(NamedTuple):
    """`spans` is None when every token trains. Packing splits a `document` without being asked, and one that
    `always_splits` needs no packing for that.

    With a `prompt_end`, the text before it must be tokenised by itself.
    """

    text: str
    spans: list[Span] | None
    document: bool = False
    attached: bytes = b""
    prompt_end: int = 0
    always_splits: bool = False
    images: tuple[Image, ...] = ()


class MarkerMissingError(InputError):
    pass


@dataclass
class Prompting:
    """What rows show of how the model must be prompted and stopped."""

    has_chats: bool = False
    terminators: set[str] = field(default_factory=set)
    # The first row that is not a chat, and its text.
    first: tuple[Row, Example, str] | None = None
    # What the marked texts all begin with.
    shared_start: str | None = None

    def share_start(self, question: str) -> None:
        known = question if self.shared_start is None else self.shared_start
        self.shared_start = known[: agreeing(known, question)]

    def merge(self, later: "Prompting") -> None:
        self.has_chats |= later.has_chats
        self.terminators |= later.terminators
        self.first = self.first or later.first
        if later.shared_start is not None:
            self.share_start(later.shared_start)


class Renderer:
    def __init__(self, settings: DataSettings, prompter: Prompter, formatter: Formatter | None) -> None:
        self.data, self.prompter, self.tokenizer = settings.data, prompter, prompter.tokenizer
        self._model, self._dialect, self._formatter = settings.model, settings.dialect, formatter
        self._specials = new_tokens.possible_stops(settings.model, self.tokenizer)
        self._boundaries = TokenBoundaries(self.tokenizer)
        self._text_prompts = TextPrompts(self.data.response_marker, formatter)

    @functools.cached_property
    def chats(self) -> Chats:
        template = self.prompter.template
        system = [{"role": "system", "content": PLACEHOLDER}, QUESTION]
        if self._model.system_prompt and PLACEHOLDER not in template.attempt(system, prompt=True):
            hint = "Remove the key, or set chat_template_path."
            raise InputError("the chat template has no place for tutti.system_prompt", hint)
        return Chats(template)

    def render(self, row: Row, example: Example, shape: str, notes: set[Note], seen: Prompting) -> list[Rendered]:
        """A row's texts: several for a chat that is split."""
        how = row.conversion
        if isinstance(example, Chat):
            seen.has_chats = True
            images = self.prompter.images(example.messages)
            if how and trained_turns.applies(how):
                self._note_stops(example, self.chats.lay_out(example, 0, set(), all_tokens=False).pieces, seen)
                texts = [Rendered(*trained_turns.label(self.chats.template, example, how))]
            else:
                texts = self._chat(example, self._answers_only(shape), notes, seen)
            return self._with_images(example, texts, images)
        if isinstance(example, Pair) and how and how.kind == "instruction" and not example.completion.startswith(" "):
            # Axolotl tokenises the answer as a text of its own, which SentencePiece begins with a space.
            example = replace(example, completion=self._leading_space + example.completion)
        rendered, answers = self._plain(row, example, self._answers_only(shape), notes, seen)
        seen.first = seen.first or (row, example, rendered.text)
        if how and how.kind == "document":
            return [rendered._replace(always_splits=True)]
        return self._as_served(rendered, answers, notes)

    def _with_images(self, chat: Chat, texts: list[Rendered], images: list[Image]) -> list[Rendered]:
        """Writes out each image's tokens, of which none trains."""
        if not (images and (processor := self.prompter.processor)):
            if self.prompter.processor and TAG in texts[-1].text and TAG in self.tokenizer.all_special_tokens:
                raise InputError(f"the row has {TAG} in its text, and no image", "Name it in a column `images`.")
            return texts
        answers = [n for n, m in enumerate(chat.messages) if m["role"] == "assistant" and m.get(TRAINS, True)]
        needed = sum(len(message.get(IMAGES, ())) for message in chat.messages[: answers[-1]])
        written = []
        for rendered in texts:
            text, own, moved = processor.expand(rendered.text, images, needed if rendered is texts[-1] else 0)
            spans = [(0, len(text))] if rendered.spans is None else [(moved(a), moved(b)) for a, b in rendered.spans]
            bounds = [0, *(place for span in own for place in span), len(text)]
            spans = [span for gap in zip(bounds[::2], bounds[1::2], strict=True) for span in within(spans, *gap)]
            prompt_end, shown = moved(rendered.prompt_end), tuple(images[: len(own)])
            written.append(rendered._replace(text=text, spans=spans, prompt_end=prompt_end, images=shown))
        return written

    @functools.cached_property
    def _leading_space(self) -> str:
        return " " if self.tokenizer.tokenize("a")[0].startswith("\u2581") else ""

    def _as_served(self, rendered: Rendered, answers: list[Span], notes: set[Note]) -> list[Rendered]:
        """Gives each answer its prompt in the tokens that a server would.

        For a later answer, the server tokenises an earlier one together with its prompt. So where that makes a
        difference, the earlier answer gets an example of its own.
        """
        text = rendered.text
        joining = [(start, end) for start, end in answers if not self._boundaries.keeps_prompt(text, start)]
        if not joining or not self.data.prompts_as_served:
            return [rendered]
        notes.add(APART)
        spans, parts, done = [(0, len(text))] if rendered.spans is None else rendered.spans, [], 0
        for start, end in joining:
            until = len(text) if start == answers[-1][0] else end
            parts.append(rendered._replace(text=text[:until], spans=within(spans, done, until), prompt_end=start))
            done = until
        if rest := within(spans, done, len(text)):
            parts.append(rendered._replace(spans=rest))
        return parts

    def _answers_only(self, shape: str) -> bool:
        choices = [choice for choice in (self.data.assistant_only, self.data.completion_only) if choice is not None]
        if any(choices):
            return True
        if self.data.completion_only is False:
            return False
        if shape in _ALL_TOKENS_IN_TRL:
            return self._dialect != "trl" and not choices
        return True

    def _chat(self, chat: Chat, answers_only: bool, notes: set[Note], seen: Prompting) -> list[Rendered]:
        marker = self.data.response_marker
        all_turns = marker or not answers_only or self.data.completion_only is False
        first = 0 if all_turns else chat.completion_from or 0
        all_tokens = not answers_only and not marker
        layout = self.chats.lay_out(chat, first, notes, all_tokens=all_tokens)
        self._note_stops(chat, layout.pieces, seen)
        answers = {piece.text: list(piece.turns.values()) for piece in layout.pieces}
        texts = self._spans(chat, layout, first, notes, all_tokens=all_tokens)
        return [part for whole in texts for part in self._as_served(whole, answers.get(whole.text, []), notes)]

    def _spans(self, chat: Chat, layout: Layout, first: int, notes: set[Note], *, all_tokens: bool) -> list[Rendered]:
        marker = self.data.response_marker
        if all_tokens and layout.whole:
            return [Rendered(layout.whole, None)]
        has_results = any(message["role"] in ("tool", "function", "ipython") for message in chat.messages[first:])
        if has_results:
            notes.add(_RESULTS)
        regular = layout.whole and not has_results
        if marker and regular:
            return [Rendered(layout.whole, self._marked(layout.whole, self.chats.template.terminator))]
        if marker:
            return [Rendered(piece.text, self._marked_turns(piece)) for piece in layout.pieces]
        if regular and chat.completion_from is not None and not (self.data.assistant_only or chat.answers_only):
            return [Rendered(layout.whole, [(self.chats.completion_start(chat, layout.pieces[0]), len(layout.whole))])]
        return [Rendered(piece.text, list(piece.masks.values())) for piece in layout.pieces]

    def _note_stops(self, chat: Chat, pieces: list[Piece], seen: Prompting) -> None:
        """A call may end with a token of its own, on which the model must stop to wait for the result."""
        seen.terminators.add(self.chats.template.terminator)
        for piece in pieces:
            for number, (start, end) in piece.turns.items():
                if "tool_calls" in chat.messages[number] and (token := self._ending(piece.text[start:end])):
                    seen.terminators.add(token)

    def _marked_turns(self, piece: Piece) -> list[Span]:
        """What follows the marker, but only within the turns that train in this piece."""
        spans = []
        for after, until in self._marked(piece.text, self.chats.template.terminator):
            for start, end in piece.turns.values():
                if after < end and start < until:
                    spans.append((start if piece.text[after:start].strip() else after, end))
        return spans

    def start(self, text: str) -> str:
        """What stands before plain text."""
        return self.prompter.start(text) if self.data.add_bos else ""

    def _plain(
        self, row: Row, example: Pair | Text, answers_only: bool, notes: set[Note], seen: Prompting
    ) -> tuple[Rendered, list[Span]]:
        """The text, and its answers, each from its prompt's end."""
        start, rest = self.start(example.text), example.completion if isinstance(example, Pair) else example.text
        if start.endswith(" "):
            notes.add(_FIRST_WORD)
        terminator = self._ending(rest)
        text = start + example.text + ("" if terminator else self.tokenizer.eos_token)
        seen.terminators.add(terminator or self.tokenizer.eos_token)
        if self._model.system_prompt:
            notes.add(_NO_SYSTEM)
        if self.data.response_marker:
            seen.share_start(rest.partition(self.data.response_marker)[0].rstrip())
            spans = self._marked(text, "")
            return Rendered(text, spans), [(self._text_prompts.after_marker(row, text, at), end) for at, end in spans]
        end = self._text_prompts.end(row, example)
        inferred = isinstance(example, Pair) and example.inferred
        answers = [(len(start) + end, len(text))] if end and not inferred else []
        if isinstance(example, Pair):
            return Rendered(text, [(len(start + example.prompt), len(text))] if answers_only else None), answers
        if self.data.assistant_only or self.data.completion_only:
            if len(self.data.train.mixture or []) < 2:
                raise InputError(
                    "plain text has no answer for assistant_only_loss or completion_only_loss to find",
                    "Set response_template to the text that comes before each answer.",
                )
            notes.add(_WHOLE_TEXT)
        return Rendered(text, None, document=not any(token in rest[:-40] for token in self._specials)), answers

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

    def serving_template(self, seen: Prompting) -> Any:
        """The chat template that prompts the model as the rows did."""
        if seen.has_chats or seen.first is None:
            return self.prompter.source
        row, example, text = seen.first
        own, marker = self.tokenizer.chat_template, self.data.response_marker
        frame = conversion.frame(row)
        if self._model.chat_template and not frame:
            return own
        if self._formatter:
            frame = templates.frame_of(self._formatter, row.fields, marker)
        elif isinstance(example, Pair):
            frame = frame or ("", "")
        elif marker and not any(
            token in text[len(self.prompter.bos) : text.rindex(marker)] for token in self._specials
        ):
            question = text[: text.rindex(marker)]
            label = _LABEL.match(seen.shared_start or "")
            frame = (label.group() if label else "", question[len(question.rstrip()) :] + marker)
        if frame is None and own:
            return own
        opening, between = frame or ("", "")
        start = self.start(opening or "a")
        bos = start.rstrip(" ")
        return templates.framed(bos, start[len(bos) :], opening, between, self._ending(text))
