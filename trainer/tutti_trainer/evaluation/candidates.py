"""A model that `tutti eval` or `tutti predict` was given: how it reads rows, and how it is prompted."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import migrations
from tutti_trainer.data import dataset, objective, preferences
from tutti_trainer.data.images.sources import Access
from tutti_trainer.data.labeller import RowFormats
from tutti_trainer.data.preprocess import Preprocessor
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation import held_out
from tutti_trainer.evaluation.questions import Question, QuestionMaker
from tutti_trainer.model import hub, precision, tuned
from tutti_trainer.model.tuned_images import processor_of
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError


class Candidate:
    """One of a request's runs, which internal/model/evaluate/candidates.go describes. It loads no weights."""

    def __init__(self, request: dict[str, Any], formats: RowFormats) -> None:
        self.name, self.folder = request["name"], Path(request["answers"])
        self.has_record, self.has_rows = not request.get("no_record"), not request.get("no_rows")
        self.has_base = not request.get("no_base")
        # Set for a URL or a GGUF, which have neither weights nor a tokenizer here.
        self.endpoint: dict[str, str] | None = request.get("endpoint")
        # Whether tutti can make the tokens of whole examples for it.
        self.has_labeller = not self.endpoint
        self._data = migrations.data_event(request["data"])
        recipe = config.parse(request["recipe"])
        self.recipe = objective.settled(recipe, self._data["objective"] or recipe.objective.name)
        self._formats, self.row_format = formats, formats[self.recipe.objective.name]

    @cached_property
    def model(self) -> tuned.TunedModel:
        return tuned.describe(self.recipe.model, self.recipe.output.model_dir)

    @cached_property
    def tokenizer(self) -> Any:
        """As training had it, if that is known."""
        if self.endpoint:
            return None
        trained_here = self.has_record and self.recipe.model.name
        return hub.load_tokenizer(self.model.base) if trained_here else self.model.tokenizer

    @cached_property
    def question_maker(self) -> QuestionMaker:
        settings, shape = DataSettings.of(self.recipe), self._data["shape"]
        if self.endpoint:
            return QuestionMaker(settings, self.row_format, None, None, shape, for_api=True)
        template = self.model.tokenizer.chat_template if self.has_record else None
        processor = processor_of(self.model, Access.of_rows(self.recipe.data.image_urls), self.tokenizer)
        return QuestionMaker(settings, self.row_format, self.tokenizer, self.model.config, shape, template, processor)

    def rows_in(self, files: list[str]) -> Iterator[Row]:
        rows = self.question_maker.reader.rows(config.Source(files=files))
        return self._preprocessor.rows(rows) if self._preprocessor else rows

    @cached_property
    def _preprocessor(self) -> Preprocessor | None:
        return Preprocessor(self.recipe.data.preprocess) if self.recipe.data.preprocess else None

    def as_trained(self, row: Row) -> Row:
        """Another run may have read the row, with another tutti.preprocess. A model is asked as it trained."""
        made, own = row.made, self._preprocessor
        if not own:
            is_readable = made and made.total == 1 and self.question_maker.reads(made.source)
            return row.as_read if self.has_record and is_readable else row
        if not self.has_record or (made and made.by == own.identity):
            return row
        (rows,) = own.each([row.as_read])
        if len(rows) != (total := made.total if made else 1):
            message = f"{row.as_read.where}: {own.name} makes {len(rows)} rows of this, and the first model has {total}"
            raise InputError(message, f"Score {self.name} by itself.")
        return rows[made.position if made else 0]

    def has_bad_answer(self, row: Row) -> bool:
        return self.row_format.has_labels and preferences.label_of(preferences.given_label(row.fields)) is False

    def for_others(self, rows: list[Row]) -> list[Row]:
        """The rows in a shape that a model without a record reads."""
        return rows

    def questions(self, rows: Iterable[Row]) -> Iterator[Question]:
        return self.question_maker.questions(map(self.as_trained, rows))

    def held_out(self, most: int) -> list[Row]:
        if not (self.recipe.data.eval or self.recipe.data.holdout):
            raise InputError(f"{self.name} held no rows out", "Name rows that it has not seen with --data FILE.")
        base = self.recipe.model
        data = data_of_run(self.recipe, self._formats, hub.load_tokenizer(base), hub.load_config(base), self._data)
        return list(held_out.rows(self.recipe.data, self.recipe.objective, data, self.question_maker.reader, most))


def data_of_run(
    recipe: config.Recipe, formats: RowFormats, tokenizer: Any, model_config: Any, then: dict[str, Any]
) -> dataset.Dataset:
    """A run's data, if it is still what its data event `then` describes."""
    # A later release may take the same rows for another objective's.
    recipe = objective.settled(recipe, then["objective"] or recipe.objective.name)
    alone = World(0, 1, 0, 1, precision.for_answering()[1])
    with events.silenced():
        data = dataset.prepare(DataSettings.of(recipe), formats, tokenizer, model_config, alone)
    tokens = int(data.train.store.lengths[data.train.examples].sum())
    if tokens != then["tokens"] or then["fingerprint"] not in ("", data.fingerprint):
        message = "the training data has changed since the run, so which rows it saw is no longer known"
        raise InputError(message, "Put the files back as they were; `tutti eval` also takes --data FILE.")
    return data
