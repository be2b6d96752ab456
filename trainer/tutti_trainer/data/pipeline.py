"""Rows in, labelled examples out, with every row and token accounted for."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tutti_trainer.data import sources
from tutti_trainer.data.encode import Tokens, encode
from tutti_trainer.data.render import MarkerMissingError, Rendered, Renderer
from tutti_trainer.data.row import Row
from tutti_trainer.data.shapes import EmptyRowError, Shapes, asks_nothing
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe, Source
from tutti_trainer.protocol.errors import InputError

_BATCH_CHARS = 1 << 18
_PROBLEMS_SHOWN = 10


@dataclass
class Tally:
    shape: str = ""
    rows: int = 0
    tokens: int = 0
    trained_tokens: int = 0
    longest: int = 0
    truncated_rows: int = 0
    truncated_tokens: int = 0
    split_rows: int = 0
    dropped_rows: int = 0
    empty_rows: int = 0
    unasked_rows: int = 0


class Pipeline:
    def __init__(self, recipe: Recipe, tokenizer: Any, model_config: Any) -> None:
        self.data, self.tokenizer = recipe.data, tokenizer
        self.shapes = Shapes(recipe.data, tokenizer.eos_token)
        self.renderer = Renderer(recipe, tokenizer, self.shapes)
        text_config = model_config.get_text_config()
        self._vocabulary = getattr(text_config, "vocab_size", len(tokenizer))
        positions = getattr(text_config, "max_position_embeddings", None) or 0
        self.max_length: int = recipe.data.max_length or 1 << 30
        if 0 < positions < self.max_length:
            events.notice(f"max_length is lowered to {positions}, the most that this model reads")
            self.max_length = positions

    def examples(self, source: Source, max_rows: int, tally: Tally) -> Iterator[tuple[Tokens, ...]]:
        """Yields each usable row as its examples (several if it was split), then raises for all bad rows at once."""
        problems = _Problems()
        first: dict[str, str] = {}
        rows = itertools.islice(sources.read(source, self.shapes.recognises), max_rows or None)
        for batch in _batched(self._rendered(rows, tally, problems, first)):
            for (row, rendered), tokens in zip(batch, encode(self.tokenizer, [r for _, r in batch]), strict=True):
                try:
                    parts = self._fit(tokens, rendered, tally, first, row.where)
                except InputError as error:
                    problems.add(row, error)
                    continue
                if parts:
                    tally.rows += 1
                    tally.tokens += sum(map(len, parts))
                    tally.trained_tokens += sum(int(part.trained.sum()) for part in parts)
                    yield parts
        problems.check(tally, self.data.response_marker)
        self._account(source, tally, first)

    def _rendered(
        self, rows: Iterator[Row], tally: Tally, problems: "_Problems", first: dict[str, str]
    ) -> Iterator[tuple[Row, Rendered]]:
        for row in rows:
            if row.fields and not tally.shape:
                self.shapes.choose(row)
                tally.shape = self.shapes.name
            try:
                if row.problem:
                    raise InputError(row.problem)
                if not row.fields:
                    raise EmptyRowError
                example = self.shapes.read(row)
                rendered = self.renderer.render(row, example)
                rendered.text.encode()
            except EmptyRowError:
                tally.empty_rows += 1
                first.setdefault("empty", row.where)
            except UnicodeEncodeError:
                problems.add(row, InputError("the text holds half of a Unicode surrogate pair"))
            except InputError as error:
                problems.add(row, error)
            else:
                if asks_nothing(example):
                    tally.unasked_rows += 1
                    first.setdefault("unasked", row.where)
                yield row, rendered

    def _fit(
        self, tokens: Tokens, rendered: Rendered, tally: Tally, first: dict[str, str], where: str
    ) -> tuple[Tokens, ...]:
        limit = self.max_length
        tally.longest = max(tally.longest, len(tokens))
        if len(tokens) and tokens.ids.max() >= self._vocabulary:
            token = self.tokenizer.decode([int(tokens.ids.max())])
            raise InputError(f"the model has no embedding for the token {token!r}", "Use the model's own tokenizer.")
        if len(tokens) > limit:
            if self.data.packing and rendered.document:
                tally.split_rows += 1
                return tuple(tokens.pieces(limit))
            if self.data.long_rows == "fail":
                hint = "Raise max_length, or set tutti.long_rows to truncate or drop."
                raise InputError(f"{len(tokens)} tokens is more than max_length {limit}", hint)
        kept = tokens.cut(0, limit)
        if not kept.trained.any() or (len(kept) < len(tokens) and self.data.long_rows == "drop"):
            tally.dropped_rows += 1
            first.setdefault("dropped", where)
            return ()
        if len(kept) < len(tokens):
            tally.truncated_rows += 1
            tally.truncated_tokens += len(tokens) - len(kept)
            first.setdefault("truncated", where)
        return (kept,)

    def _account(self, source: Source, tally: Tally, first: dict[str, str]) -> None:
        limit = f"max_length {self.max_length}"
        if not tally.trained_tokens:
            name = source.hub or ", ".join(source.files or [])
            if tally.dropped_rows and tally.longest > self.max_length:
                raise InputError(
                    f"{name}: nothing is left to train on: no row has an answer within {limit}",
                    f"Raise max_length; the longest row has {tally.longest} tokens.",
                )
            raise InputError(f"{name}: nothing to train on: no row has any text to learn", "Check the data.")
        if tally.truncated_rows:
            events.notice(
                f"rows cut at {limit}, which lose their stop token: {tally.truncated_rows} (first: "
                f"{first['truncated']}); raise it to {tally.longest}, or set tutti.long_rows to drop or fail"
            )
        if tally.dropped_rows:
            why = "are longer than" if self.data.long_rows == "drop" else "have nothing to train on within"
            events.notice(f"rows dropped because they {why} {limit}: {tally.dropped_rows} (first: {first['dropped']})")
        if tally.empty_rows:
            events.notice(f"rows skipped for an empty answer or text: {tally.empty_rows} (first: {first['empty']})")
        if tally.unasked_rows:
            events.notice(f"rows that train an answer to no question: {tally.unasked_rows} (first: {first['unasked']})")


def _batched(rows: Iterator[tuple[Row, Rendered]]) -> Iterator[list[tuple[Row, Rendered]]]:
    batch, size = [], 0
    for item in rows:
        batch.append(item)
        if (size := size + len(item[1].text)) >= _BATCH_CHARS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class _Problems:
    def __init__(self) -> None:
        self.shown: list[str] = []
        self.count = self.missing_marker = 0
        self.hint = ""

    def add(self, row: Row, error: InputError) -> None:
        self.count += 1
        self.missing_marker += isinstance(error, MarkerMissingError)
        self.hint = self.hint or error.hint
        if len(self.shown) < _PROBLEMS_SHOWN:
            self.shown.append(f"{row.where}: {error.message}")

    def check(self, tally: Tally, marker: str) -> None:
        if not self.count:
            return
        if self.missing_marker == self.count and not tally.longest:
            hint = "Copy it from the text exactly, spaces and newlines included; in YAML, \\n needs double quotes."
            raise InputError(f"response_template {marker!r} is in no row, such as {self.shown[0].split(': ')[0]}", hint)
        more = [f"and {self.count - len(self.shown)} more bad rows"] if self.count > len(self.shown) else []
        raise InputError("\n".join(self.shown + more), self.hint or "Correct or remove these rows.")
