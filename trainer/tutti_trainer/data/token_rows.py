"""Rows that are tokenised already: `input_ids`, and the columns that say which of them train."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.chat import new_tokens
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.labeller import Labelled, Labeller
from tutti_trainer.data.notes import Note
from tutti_trainer.data.render import Rendered
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import EMPTY, UNUSED, Schema, SkippedRowError, holds_something
from tutti_trainer.spec.config import Data
from tutti_trainer.spec.errors import InputError

SHAPE = "input_ids"
_IGNORED_LABEL = -100
_MASKS = ("completion_mask", "assistant_masks")
_PER_TOKEN = ("labels", "attention_mask", "position_ids", *_MASKS)
# Axolotl writes each row's length.
_COLUMNS = {SHAPE, *_PER_TOKEN, "seq_lengths", "length"}
_UNLABELLED = Note("rows skipped because none of their tokens trains")


def has_tokens(columns: Iterable[str], data: Data) -> bool:
    """As in TRL, ids win over text beside them, unless the recipe says how to read the text."""
    reads_text = data.template or data.text_field not in ("", "text")
    return data.prefer_tokens and not reads_text and SHAPE in map(column_key, columns)


def _integers(fields: dict[str, Any], name: str) -> NDArray[np.int64] | None:
    if (value := fields.get(name)) is None:
        return None
    try:
        # A table's cell holds a list as JSON text.
        numbers = np.asarray(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):
        numbers = np.asarray(None)
    if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in ("i" if name in (SHAPE, "labels") else "ib")):
        raise InputError(f"the field {name!r} must be a flat list of whole numbers, not {value!r:.40}")
    return numbers.astype(np.int64)


def read(row: Row, data: Data, vocabulary: int) -> list[Tokens]:
    """A row's examples: without its padding, and several if it was packed."""
    fields = {column_key(name): value for name, value in row.fields.items()}
    if (ids := _integers(fields, SHAPE)) is None:
        raise InputError(f"the field {SHAPE!r} is missing")
    columns = {name: found for name in _PER_TOKEN if (found := _integers(fields, name)) is not None}
    for name, column in columns.items():
        if len(column) != len(ids):
            raise InputError(f"{SHAPE} has {len(ids)} numbers, and {name} has {len(column)}", "Give one for each id.")
    attention = columns.get("attention_mask", np.ones_like(ids))
    kept = np.flatnonzero(attention)
    if not len(kept):
        return []
    if kept[-1] - kept[0] >= len(kept):
        raise InputError("attention_mask has a 0 between tokens; it may only mark padding, at either end")
    if len(outside := kept[(ids[kept] < 0) | (ids[kept] >= vocabulary)]):
        message = f"{SHAPE}[{outside[0]}] is {ids[outside[0]]}, and the model's ids are 0 to {vocabulary - 1}"
        raise InputError(message, "Tokenise the rows with this model's tokenizer.")
    tokens = Tokens(ids.astype(np.int32), _trained(ids, columns, data) & (attention != 0))
    if (labels := columns.get("labels")) is not None and len(other := np.flatnonzero(tokens.trained & (labels != ids))):
        message = f"labels[{other[0]}] is {labels[other[0]]}, and {SHAPE}[{other[0]}] is {ids[other[0]]}"
        raise InputError(message, f"A label is its token's id, or {_IGNORED_LABEL}. Do not shift labels: tutti does.")
    starts = _starts(attention, columns.get("position_ids"), _integers(fields, "seq_lengths"))
    bounds = [kept[0], *starts[(starts > kept[0]) & (starts <= kept[-1])], kept[-1] + 1]
    return [tokens.cut(start, end) for start, end in itertools.pairwise(bounds)]


def _trained(ids: NDArray[np.int64], columns: dict[str, NDArray[np.int64]], data: Data) -> NDArray[np.bool_]:
    """As in TRL, labels win over masks."""
    if "labels" in columns:
        return np.not_equal(columns["labels"], _IGNORED_LABEL)
    # TRL applies assistant_masks whatever assistant_only_loss says.
    applied = ["assistant_masks"] if data.completion_only is False else _MASKS
    masks = [columns[name] for name in applied if name in columns]
    if not masks and (data.completion_only or data.assistant_only or data.response_marker):
        message = "the recipe trains only answers, and nothing says which of these ids are one"
        raise InputError(message, f"Add labels, {' or '.join(_MASKS)} to the rows.")
    trained: NDArray[np.bool_] = np.all([np.ones_like(ids), *masks], axis=0)
    return trained


def _starts(
    attention: NDArray[np.int64], positions: NDArray[np.int64] | None, lengths: NDArray[np.int64] | None
) -> NDArray[np.int64]:
    """Where a packed row's examples begin. TRL lists their lengths, and Axolotl numbers them in the mask."""
    begins = np.diff(attention, prepend=0) != 0
    if positions is not None:
        begins |= positions == 0
    if lengths is not None:
        if lengths.sum() != len(attention) or (lengths < 1).any():
            raise InputError(f"seq_lengths must be above 0 and add up to the {len(attention)} of {SHAPE}")
        begins[np.cumsum(lengths)[:-1]] = True
    return np.flatnonzero(begins)


class _Tokenised(Rendered):
    """Stands where a row of text has its rendering."""

    tokens: Tokens

    @classmethod
    def of(cls, tokens: Tokens) -> Rendered:
        rendered = cls("", None)
        rendered.tokens = tokens
        return rendered


class TokenRows(Labeller):
    """Nothing is added to the ids: no start token, no stop token and no template."""

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        super().__init__(settings, tokenizer, vocabulary, max_length, positions)
        stops = new_tokens.possible_stops(settings.model, tokenizer)
        self._stops = {tokenizer.convert_tokens_to_ids(token): token for token in stops}

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        if row.problem:
            raise InputError(row.problem)
        if not (row.fields and (examples := read(row, self._data, self._vocabulary))):
            raise SkippedRowError(EMPTY)
        if not (examples := self._usable(examples)):
            raise SkippedRowError(_UNLABELLED)
        for name, value in row.fields.items():
            if column_key(name) not in _COLUMNS and holds_something(value):
                notes.add(UNUSED._replace(name=column_key(name)))
        last_ids = {int(example.ids[example.trained][-1]) for example in examples}
        result.seen.terminators |= {self._stops[last] for last in last_ids & self._stops.keys()}
        return [_Tokenised.of(example) for example in examples]

    def _examples(self, texts: list[Rendered]) -> list[Tokens]:
        return [text.tokens for text in texts if isinstance(text, _Tokenised)]
