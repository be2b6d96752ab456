"""Turns a batch of rows into labelled tokens. A batch depends on no other, so any process can take it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Encoder, Tokens
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.images.sources import Access
from tutti_trainer.data.notes import Note
from tutti_trainer.data.render import MarkerMissingError, Prompting, Rendered, Renderer
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import EMPTY, Example, Schema, Shapes, SkippedRowError, asks_nothing
from tutti_trainer.data.tally import Tally
from tutti_trainer.data.textfile import NOT_UTF8
from tutti_trainer.spec.errors import InputError

_UNASKED = Note("rows that train an answer to no question")
_SPLIT_NOT_CUT = Note("", change="packing_strategy bfd_split splits every long row, where bfd cuts chats and answers")


class Batch(NamedTuple):
    schema: Schema
    rows: list[Row]


class Problem(NamedTuple):
    where: str
    message: str
    hint: str = ""
    marker_missing: bool = False


@dataclass
class Labelled:
    """The examples lie end to end, because many small arrays are slow to pass between processes."""

    tokens: Tokens = field(default_factory=lambda: Tokens(np.empty(0, np.int32), np.empty(0, np.bool_)))
    # The lengths of the examples, in groups that must stay together: the pieces of one row.
    groups: list[list[int]] = field(default_factory=list)
    # Each example's payload, such as its label or the row that its rewards need.
    attached: list[bytes] = field(default_factory=list)
    # The images of the examples that have any, by their number.
    images: dict[int, tuple[Image, ...]] = field(default_factory=dict)
    # How many groups each row gave.
    counts: list[int] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    notes: list[tuple[str, set[Note]]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    seen: Prompting = field(default_factory=Prompting)


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        # The reader keeps a byte that it cannot decode as one of these.
        if "\udc80" <= error.object[error.start] <= "\udcff":
            raise InputError(NOT_UTF8, "Save the file as UTF-8.") from None
        raise InputError("the text holds half of a Unicode surrogate pair") from None


class Labeller:
    """A row format: this one reads texts and chats, and post_training.py has others. Each objective names its own."""

    # Whether each example is one prompt with one answer. Otherwise a row's examples are pieces of one text or chat.
    one_answer_per_example = False
    # Whether rows give the answers, which the model otherwise writes itself.
    has_answers = True
    # Whether rows say which answers are the better ones, and whether they do so with a true or false label.
    has_preferences = False
    has_labels = False

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        """`positions` is the most tokens that the model reads, or 0 if it does not say."""
        self._positions = positions
        self._data, self._tokenizer = settings.data, tokenizer
        self._vocabulary, self._limit = vocabulary, max_length
        self.pack_length = min(settings.data.pack_length or max_length, max_length)
        self.shapes = Shapes(settings.data, tokenizer.eos_token)
        self._processor = Processor(settings.model, tokenizer, Access(files=True, web=settings.data.image_urls))
        as_served = settings.data.prompts_as_served
        prompter = Prompter.as_trained(tokenizer, settings.model, as_served=as_served, processor=self._processor)
        self.renderer = Renderer(settings, prompter, self.shapes.formatter)
        self._encoder = Encoder(tokenizer)
        why = "are longer than" if settings.data.long_rows == "drop" else "have nothing to train on within"
        self.dropped = Note(f"rows dropped because they {why} max_length {max_length}")
        self._short = Note(f"rows dropped because they are shorter than min_sample_len {settings.data.min_length}")
        self.cut = Note(f"rows cut at max_length {max_length}, which lose their stop token")
        self._split = Note(f"rows split every {self.pack_length} tokens, whose later pieces train without their start")
        usual = settings.data.default_length
        self._kept_whole = Note("", change=f"rows of over {usual} tokens stay whole unless max_length is {usual}")

    @staticmethod
    def recognises(keys: set[str]) -> bool:
        """Whether these columns are of this format, although `Shapes` may not know them."""
        return False

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        """What `tutti preview` calls the example at this position among a row's."""
        return ""

    def remedy(self, longest: int) -> str:
        """How to keep a row of that length whole."""
        if 0 < self._positions < longest:
            return f"choose a model that reads more than this one's {self._positions} tokens"
        return f"raise max_length to {longest}"

    def shape_of(self, row: Row) -> str:
        """The shape that a source's first row settles."""
        return self.shapes.choose(row)

    def check(self, name: str, tally: Tally) -> None:
        """Raises InputError if the training rows, all of which are counted by now, can teach nothing together."""

    def label(self, batch: Batch) -> Labelled:
        result = Labelled()
        examples: list[Tokens] = []
        # Rendering every row before tokenising any keeps each stage's tables in the processor's cache.
        rendered = [self._try_render(row, batch.schema, result) for row in batch.rows]
        for row, (texts, notes) in zip(batch.rows, rendered, strict=True):
            try:
                if isinstance(texts, InputError):
                    raise texts
                groups = self._fit(texts, notes, result.tally) if texts else []
            except InputError as error:
                is_marker = isinstance(error, MarkerMissingError)
                result.problems.append(Problem(row.where, error.message, error.hint, is_marker))
                continue
            result.tally.rows += bool(groups)
            result.tally.images += max(len(example.images) for example in groups[0]) if groups else 0
            result.counts.append(len(groups))
            for group in groups:
                result.groups.append([len(example) for example in group])
                examples += group
            if notes:
                result.notes.append((row.where, notes))
        if examples:
            ids, trained = np.concatenate([e.ids for e in examples]), np.concatenate([e.trained for e in examples])
            result.tokens, result.attached = Tokens(ids, trained), [example.attached for example in examples]
            result.tally.tokens, result.tally.trained_tokens = len(ids), int(trained.sum())
            result.tally.longest_example = max(map(len, examples))
            result.images = {number: example.images for number, example in enumerate(examples) if example.images}
        return result

    def _try_render(self, row: Row, schema: Schema, result: Labelled) -> tuple[list[Rendered] | InputError, set[Note]]:
        """A row that is skipped has no texts."""
        notes: set[Note] = set()
        try:
            return self._render(row, schema, notes, result), notes
        except SkippedRowError as skipped:
            result.tally.empty_rows += skipped.note == EMPTY
            result.tally.excluded_rows += skipped.note != EMPTY
            return [], {skipped.note}
        except InputError as error:
            return error, notes
        except RecursionError:
            return InputError("nested too deeply"), notes

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        if row.problem:
            raise InputError(row.problem)
        if not row.fields:
            raise SkippedRowError(EMPTY)
        return self._texts(row, self.shapes.read(row, schema, notes), schema.shape, notes, result)

    def _texts(self, row: Row, example: Example, shape: str, notes: set[Note], result: Labelled) -> list[Rendered]:
        texts = self.renderer.render(row, example, shape, notes, result.seen)
        for rendered in texts:
            require_unicode(rendered.text)
        if asks_nothing(example):
            notes.add(_UNASKED)
            result.tally.unasked_rows += 1
        return texts

    def _fit(self, texts: list[Rendered], notes: set[Note], tally: Tally) -> list[list[Tokens]]:
        """Tokenises one row and applies the length limit."""
        limit, examples = self._limit, self._examples(texts)
        longest = max(map(len, examples))
        tally.longest = max(tally.longest, longest)
        kept, is_over_a_pack = examples, self._data.packing and longest > self.pack_length
        if longest < self._data.min_length:
            tally.dropped_rows += 1
            notes.add(self._short)
            return []
        if texts[0].always_splits and longest > self.pack_length:
            tally.split_rows += 1
            pieces = self._usable(list(examples[0].pieces(self.pack_length)))
            if len(pieces[-1]) < self._data.min_length:
                notes.add(self._short._replace(what=f"last pieces of {self._short.what}"))
                pieces.pop()
            return [[piece] for piece in pieces]
        if is_over_a_pack and texts[0].document:
            tally.split_rows += 1
            return [[piece] for piece in examples[0].pieces(self.pack_length)]
        if is_over_a_pack and self._data.long_rows == "split" and not texts[-1].images:
            kept = [piece for example in examples for piece in example.pieces(self.pack_length)]
            longest = self.pack_length
            notes |= {self._split, _SPLIT_NOT_CUT}
        elif 0 < self._data.default_length < min(longest, limit):
            notes.add(self._kept_whole)
        if longest > limit:
            if self._data.long_rows == "fail":
                hint = f"Set tutti.long_rows to truncate or drop, or {self.remedy(longest)}."
                raise InputError(f"{longest} tokens is more than max_length {limit}", hint)
            kept = [] if self._data.long_rows == "drop" else [example.cut(0, limit) for example in examples]
        kept = self._usable(kept)
        if not kept:
            tally.dropped_rows += 1
            notes.add(self.dropped)
            return []
        if longest > limit:
            tally.truncated_rows += 1
            tally.truncated_tokens += sum(map(len, examples)) - sum(map(len, kept))
            notes.add(self.cut)
        tally.split_rows += len(kept) > 1
        return [kept]

    def _examples(self, texts: list[Rendered]) -> list[Tokens]:
        return [self._encode(rendered) for rendered in texts]

    def _usable(self, examples: list[Tokens]) -> list[Tokens]:
        """Those of a row's examples that still teach something once they are cut."""
        return [example for example in examples if example.trained.any()]

    def _encode(self, rendered: Rendered) -> Tokens:
        tokens = self._encoder.encode(rendered.text, rendered.spans, rendered.prompt_end)
        embedded = tokens.ids
        if rendered.images:
            tokens = replace(tokens, images=self._processor.locate(tokens.ids, rendered.images))
            embedded = embedded[embedded != self._processor.family.token_id]
        if len(embedded) and embedded.max() >= self._vocabulary:
            token = self._tokenizer.decode([int(embedded.max())])
            raise InputError(f"the model has no embedding for the token {token!r}", "Use the model's own tokenizer.")
        return replace(tokens, attached=rendered.attached) if rendered.attached else tokens


# The row format of each objective, by its name: objectives/registry.py.
RowFormats = Mapping[str, type[Labeller]]
