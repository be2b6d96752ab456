"""Rows in, labelled examples out, with every row and token accounted for."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from tutti_trainer.data import (
    conversion,
    kept_rows,
    mixture,
    objective,
    preferences,
    preprocess,
    sources,
    token_rows,
    workers,
)
from tutti_trainer.data.chat import new_tokens
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.image_families import registry
from tutti_trainer.data.images import processor
from tutti_trainer.data.labeller import Batch, Labelled, Labeller, Problem, RowFormats
from tutti_trainer.data.notes import Notes
from tutti_trainer.data.preprocess import Preprocessor
from tutti_trainer.data.render import Prompting
from tutti_trainer.data.row import Row, column_key
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import MARKED_OFF, REJECTED, UNUSED, Schema, Shapes
from tutti_trainer.data.tally import Tally as Tally
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.config import Source
from tutti_trainer.spec.context_length import UNLIMITED, longest_context
from tutti_trainer.spec.errors import InputError

BATCH_CHARS = 1 << 18
# Decoding an image takes at least as long as tokenising this much, however short its path.
_IMAGE_CHARS = 1 << 13
MAX_DEPTH = 100
PROGRESS_SECONDS = 5.0
_PROBLEMS_SHOWN = 10


class Pipeline:
    def __init__(self, settings: DataSettings, formats: RowFormats, tokenizer: Any, model_config: Any) -> None:
        self._settings, self._tokenizer, self._model_config = settings, tokenizer, model_config
        # The notices so far, which are repeated when the tokens come from the cache.
        self.notices: list[str] = []
        # Why these rows may get other tokens than an earlier tutti gave them.
        self.changes: set[str] = set()
        self.seen = Prompting()
        # Maps the latest source's groups of examples back to its rows: "rows" counts the rows of each part of a
        # mixture, and "irregular" has (row number, group count) for each row that did not give exactly one group.
        # With tutti.preprocess those numbers are of its rows, and "made" has (number, count) for each row that was
        # read and did not give exactly one.
        self.origins: dict[str, list[Any]] = {}
        text_config = model_config.get_text_config()
        rows = getattr(text_config, "vocab_size", len(tokenizer))
        self.vocabulary = new_tokens.vocabulary_size(settings.model, tokenizer, rows)
        if new_tokens.added(tokenizer):
            self.changes.add("a chat template's markers now become tokens; `tutti resume` keeps a run's own")
        positions = longest_context(model_config)
        self.max_length: int = settings.data.max_length or UNLIMITED
        if positions < self.max_length:
            if settings.data.max_length:
                events.notice(f"max_length is lowered to {positions}, the most that this model reads")
            self.max_length = positions
        shapes, names = Shapes(settings.data, tokenizer.eos_token), settings.objective.names()

        def recognises(columns: Iterable[str]) -> bool:
            columns = list(columns)
            keys = set(map(column_key, columns))
            is_known = shapes.recognises(columns) or token_rows.has_tokens(columns, settings.data)
            return is_known or any(formats[name].recognises(keys) for name in names)

        self._reshaped = conversion.for_training(settings.data, settings.objective)
        self.preprocessor = Preprocessor(settings.data.preprocess) if settings.data.preprocess else None
        if self.preprocessor:
            self.reader = sources.Reader(preprocess.recognises, self._notice)
        else:
            self.reader = sources.Reader(recognises, self._notice, self._reshaped)
        with events.silenced():
            self.objective, self.objective_notice = objective.detect(settings, formats, shapes, self.rows)
        self.notices.clear()
        rates = {candidate.name: candidate.learning_rate for candidate in settings.objective.candidates or []}
        if (rate := rates.get(self.objective)) != rates.get(names[0]):
            self.objective_notice += f"; learning_rate is {rate:g}, as in TRL"
        self._labeller = formats[self.objective](settings, tokenizer, self.vocabulary, self.max_length, positions)
        self._token_rows = token_rows.TokenRows(settings, tokenizer, self.vocabulary, self.max_length, positions)
        self.pack_length = self._labeller.pack_length
        self._shown_at = time.monotonic()

    def image_settings(self) -> Any:
        """What decides an image's tokens, if the model reads any."""
        config = self._model_config
        return registry.can_see(config) and [config.to_diff_dict(), processor.files_of(self._settings.model, config)]

    def serving_template(self) -> Any:
        return self._labeller.renderer.serving_template(self.seen)

    def rows(self, source: Source) -> Iterator[Row]:
        """Those of a source that is not a mixture, as they are labelled."""
        rows = self.reader.rows(source)
        return map(self._reshaped, self.preprocessor.rows(rows)) if self.preprocessor else rows

    def examples(self, source: Source, max_rows: int, tally: Tally) -> Iterator[tuple[Tokens, ...]]:
        """Yields each example, or the several of a chat that was split. Then it raises for all bad rows at once."""
        problems, notes = _Problems(), Notes()
        self.origins, labels = {"rows": [], "irregular": [], "made": []}, set[bytes]()
        rows_labelled = 0
        tally.objective = self.objective
        if self.objective_notice:
            self._notice(self.objective_notice)
        for part, limit in self._limits(source, max_rows):
            repeating = self._settings.data.oversample and part.fraction > 0
            own = Tally()
            self.origins["rows"].append(0)
            batches = self._batches(self.reader.first(part, limit, repeating=repeating), own)
            for labelled, made in workers.in_order(self._label, batches):
                self.origins["made"] += _irregular(made, sum(self.origins["rows"]))
                self.origins["irregular"] += _irregular(labelled.counts, rows_labelled)
                self.origins["rows"][-1] += len(made)
                rows_labelled += len(labelled.counts)
                own.add(labelled.tally)
                tally.add(labelled.tally)
                self.seen.merge(labelled.seen)
                problems.extend(labelled.problems)
                for where, of_row in labelled.notes:
                    notes.add(where, of_row)
                self._progress("Preparing the data: {:,} rows, {:,} tokens", tally.rows, tally.tokens)
                if self._labeller.has_labels:
                    labels.update(labelled.attached)
                yield from groups_of(labelled)
            tally.shape = ", ".join(dict.fromkeys(filter(None, [*tally.shape.split(", "), own.shape])))
            if source.mixture:
                tally.sources.append({"name": part.name, "shape": own.shape, "rows": own.rows, "tokens": own.tokens})
        problems.check(tally, self._settings.data.response_marker)
        self._check_something_trains(source, tally, notes)
        if len(labels) == 1 and source == self._settings.data.train:
            message = f"{sources.name_of(source)}: all {tally.rows} rows have the label {labels.pop().decode()}"
            needs = f"{self.objective.upper()} needs good and bad answers"
            raise InputError(message, f"{needs}; for good ones alone, use tutti.objective: sft.")
        if source == self._settings.data.train:
            self._labeller.check(sources.name_of(source), tally)
        self._check_chat_settings()
        self.changes |= notes.changes
        remedy = f"{self._labeller.remedy(tally.longest)}, or set tutti.long_rows to drop or fail"
        for message in notes.notices({self._labeller.cut.what: remedy}):
            self._notice(message)
        for part_tally in tally.sources:
            if not part_tally["rows"]:
                self._notice(f"{part_tally['name']} gives no row to the mixture")

    def _notice(self, message: str) -> None:
        # A mixture's files are read twice.
        if message not in self.notices:
            self.notices.append(message)
            events.notice(message)

    def _progress(self, message: str, *counts: int) -> None:
        heartbeat.beat(steady=False)
        if time.monotonic() - self._shown_at >= PROGRESS_SECONDS:
            self._shown_at = time.monotonic()
            events.phase(message.format(*counts))

    def _limits(self, source: Source, max_rows: int) -> list[tuple[Source, int | None]]:
        """Each source that is not a mixture, and how many of its rows to read."""
        parts = source.mixture or [source]
        fractions = [part.fraction for part in parts]
        if len(parts) == 1 or not (max_rows or any(fractions)):
            return [(part, max_rows or None) for part in parts]
        sizes = [self._count(part) for part in parts]
        if any(fractions) and 0 in sizes:
            empty = parts[sizes.index(0)]
            raise InputError(f"{empty.name} has no rows to fill its fraction", "Remove it from datasets.")
        quotas = mixture.quotas(sizes, fractions, max_rows, oversample=self._settings.data.oversample)
        for part, size, quota in zip(parts, sizes, quotas, strict=True):
            if quota < size:
                self._notice(f"{part.name}: the first {quota} of its {size} rows make its share of the mixture")
            elif quota > size:
                self._notice(f"{part.name}: its {size} rows are repeated to make its share of the mixture, {quota}")
        return list(zip(parts, quotas, strict=True))

    def _count(self, source: Source) -> int:
        count = 0
        for count, _ in enumerate(self.reader.rows(source), 1):
            if count % 1000 == 0:
                self._progress("Counting the rows of a source: {:,}", count)
        return count

    def _batches(self, rows: Iterable[Row], tally: Tally) -> Iterator[Batch]:
        """Infers the schema here, from the rows in order, so that workers label alike whichever batches they get."""
        batch: list[Row] = []
        holds_text: dict[str, bool] = {}
        size = 0

        def schema() -> Schema:
            return Schema(tally.shape, _numeric(holds_text))

        for given in rows:
            row, row_size = _measured(given)
            # Workers preprocess. Here that is done only until it has given a row, which settles the shape.
            for known in [row] if not self.preprocessor else [] if tally.shape else self._made([row])[0]:
                if known.fields and not tally.shape:
                    tally.shape = self._shape_of(known)
                _note_types(known, holds_text)
            batch.append(row)
            row_size += _IMAGE_CHARS * ("images" in row.fields or "image" in row.fields)
            if (size := size + row_size) >= BATCH_CHARS:
                yield Batch(schema(), batch)
                batch, size = [], 0
        if batch:
            yield Batch(schema(), batch)

    def _shape_of(self, row: Row) -> str:
        data = self._settings.data
        if type(self._labeller) is Labeller and token_rows.has_tokens(row.fields, data):
            return token_rows.SHAPE
        if data.keep_rows and preferences.is_pair(row.fields) and not self._labeller.shapes.recognises(row.fields):
            message = f"{row.where}: tutti.loss is for SFT, and the rows have chosen and rejected answers, as for DPO"
            raise InputError(message, "Remove the key, or make one example of each answer with tutti.preprocess.")
        return self._labeller.shape_of(row)

    def _made(self, rows: list[Row]) -> list[list[Row]]:
        assert self.preprocessor
        return [[_measured(self._reshaped(row))[0] for row in made] for made in self.preprocessor.each(rows)]

    def _label(self, batch: Batch) -> tuple[Labelled, list[int]]:
        """A worker's job. Also returns how many rows were made of each that was read."""
        read, made = batch.rows, [[row] for row in batch.rows]
        if self.preprocessor:
            made, holds_text = self._made(read), dict[str, bool]()
            rows = [row for own in made for row in own]
            for row in rows:
                _note_types(row, holds_text)
            batch = Batch(Schema(batch.schema.shape, batch.schema.numeric | _numeric(holds_text)), rows)
        labelled = (self._token_rows if batch.schema.shape == token_rows.SHAPE else self._labeller).label(batch)
        if self.preprocessor:
            left_out = [
                (row.where, {self.preprocessor.left_out}) for row, own in zip(read, made, strict=True) if not own
            ]
            labelled.notes += left_out
            labelled.tally.excluded_rows += len(left_out)
        if self._settings.data.keep_rows and not labelled.problems:
            kept_rows.attach(labelled, batch.rows)
            # The loss may read any column.
            labelled.notes = [(where, {n for n in notes if n.what != UNUSED.what}) for where, notes in labelled.notes]
        return labelled, [len(own) for own in made]

    def _check_something_trains(self, source: Source, tally: Tally, notes: Notes) -> None:
        if tally.trained_tokens or (tally.rows and not self._labeller.has_answers):
            return
        name = sources.name_of(source)
        if self.preprocessor and tally.excluded_rows and not tally.shape:
            message = f"{name}: nothing to train on: {self.preprocessor.name} left out all {tally.excluded_rows} rows"
            raise InputError(message, "It must return the row; changing the row in place is not enough.")
        if self._labeller.one_answer_per_example and (reasons := notes.notices({})):
            raise InputError(
                f"{name}: no row is left to train on: {'; '.join(reasons)}", "Check the data and max_length."
            )
        if tally.dropped_rows and tally.longest > self.max_length:
            raise InputError(
                f"{name}: nothing is left to train on: no row has an answer within max_length {self.max_length}",
                f"The longest row has {tally.longest} tokens: {self._labeller.remedy(tally.longest)}.",
            )
        if where := notes.first(REJECTED):
            message = f"{where}: nothing to train on: the label is false, which in KTO data marks a bad answer"
            raise InputError(message, "tutti trains only on good answers; add rows whose label is true.")
        if where := notes.first(MARKED_OFF):
            raise InputError(f"{where}: nothing to train on: every answer is marked as not to train", "Check the data.")
        raise InputError(f"{name}: nothing to train on: no row has any text to learn", "Check the data.")

    def _check_chat_settings(self) -> None:
        model = self._settings.model
        if not self.seen.has_chats:
            if model.system_prompt or model.chat_template_kwargs:
                key = "tutti.system_prompt" if model.system_prompt else "chat_template_kwargs"
                raise InputError(f"{key} is for chats, and no row is one", "Remove the key, or write rows as messages.")
            return
        if not self._tokenizer.chat_template:
            self._notice(
                "the model has no chat template, so a plain '### User:' one is used and saved with it; "
                "chat_template names another, such as chatml"
            )
        source = str(self._tokenizer.chat_template)
        for name in model.chat_template_kwargs or {}:
            if name not in source:
                self._notice(f"chat_template_kwargs: {name} has no effect, because the chat template does not read it")
        if "strftime_now" in source:
            self.changes.add("the chat template writes today's date into every row")


def _irregular(counts: list[int], first: int) -> list[tuple[int, int]]:
    return [(number, count) for number, count in enumerate(counts, first) if count != 1]


def _note_types(row: Row, holds_text: dict[str, bool]) -> None:
    """A column's first value says whether it holds text."""
    for name, value in row.fields.items():
        if value is not None:
            holds_text.setdefault(column_key(name), isinstance(value, str))


def _numeric(holds_text: dict[str, bool]) -> frozenset[str]:
    return frozenset(name for name, is_text in holds_text.items() if not is_text)


def _measured(row: Row) -> tuple[Row, int]:
    """A row with its size. One that is too deep to pass to a worker or a template becomes a bad row."""
    try:
        return row, _size(row.fields, MAX_DEPTH)
    except RecursionError:
        return Row(row.where, {}, f"nested too deeply; the limit is {MAX_DEPTH} levels"), _size({}, MAX_DEPTH)


def _size(value: Any, levels_left: int) -> int:
    """Roughly the characters in a value. Containers and numbers count too, so that every batch ends."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict | list):
        if not levels_left:
            raise RecursionError
        items = value.values() if isinstance(value, dict) else value
        return 64 + sum([len(item) if isinstance(item, str) else _size(item, levels_left - 1) for item in items])
    return len(value) if isinstance(value, bytes) else 8


def groups_of(labelled: Labelled) -> Iterator[tuple[Tokens, ...]]:
    tokens, attached, end = labelled.tokens, enumerate(labelled.attached), 0
    for lengths in labelled.groups:
        examples = []
        for length in lengths:
            start, end = end, end + length
            number, payload = next(attached)
            images = labelled.images.get(number, ())
            examples.append(Tokens(tokens.ids[start:end], tokens.trained[start:end], payload, images))
        yield tuple(examples)


class _Problems:
    def __init__(self) -> None:
        self.shown: list[Problem] = []
        self.count = self.missing_marker = 0

    def extend(self, problems: list[Problem]) -> None:
        self.count += len(problems)
        self.missing_marker += sum(problem.marker_missing for problem in problems)
        self.shown += problems[: _PROBLEMS_SHOWN - len(self.shown)]

    def check(self, tally: Tally, marker: str) -> None:
        if not self.count:
            return
        if self.missing_marker == self.count and not tally.longest:
            hint = "Copy it from the text exactly, spaces and newlines included; in YAML, \\n needs double quotes."
            raise InputError(f"response_template {marker!r} is in no row, such as {self.shown[0].where}", hint)
        lines = [f"{problem.where}: {problem.message}" for problem in self.shown]
        more = [f"and {self.count - len(lines)} more bad rows"] if self.count > len(lines) else []
        hint = next((problem.hint for problem in self.shown if problem.hint), "Correct or remove these rows.")
        raise InputError("\n".join(lines + more), hint)
