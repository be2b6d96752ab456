"""The row format of distillation: prompts, with their answers if the student is to be taught on those."""

from typing import Any

from tutti_trainer.data import preferences
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.labeller import Batch, Labelled, Labeller
from tutti_trainer.data.notes import Note
from tutti_trainer.data.post_training import Pairs, Prompts, checked_fields, rewritten
from tutti_trainer.data.render import Rendered
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import REJECTED, Schema, SkippedRowError
from tutti_trainer.data.tally import Tally
from tutti_trainer.spec.errors import InputError


class Answers(Pairs):
    """A row gives its prompt with one answer, which in a chat is the last."""

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        try:
            fields = preferences.labelled(checked_fields(row, schema), notes, as_served=True)
        except preferences.NoAnswerError:
            hint = "Add answers; or set lmbda: 1 for the student's own, or seq_kd: true for the teacher's."
            raise InputError("the row has no answer, and lmbda below 1 trains on given answers", hint) from None
        if str(preferences.given_label(row.fields)).strip().lower() == "false":
            raise SkippedRowError(REJECTED)
        return [self._one(row, fields, notes, result)]

    def _usable(self, examples: list[Tokens]) -> list[Tokens]:
        return Labeller._usable(self, examples)


class Lessons(Prompts):
    # `tutti eval` takes a row's answer for the reference, whether or not it trains.
    has_answers = True

    def __init__(
        self, settings: DataSettings, tokenizer: Any, vocabulary: int, max_length: int, positions: int
    ) -> None:
        super().__init__(settings, tokenizer, vocabulary, max_length, positions)
        assert settings.objective.teacher
        self.has_answers = settings.objective.teacher.given_answers
        self._answers = Answers(settings, tokenizer, vocabulary, max_length, positions)

    @staticmethod
    def role(position: int, example: Tokens) -> str:
        return "" if example.trained.any() else "prompt"

    def shape_of(self, row: Row) -> str:
        return "prompt/completion" if self.has_answers else "prompt"

    def check(self, name: str, tally: Tally) -> None:
        if tally.images:
            raise InputError(f"{name}: the rows hold images", "Distillation reads only text; remove those rows.")

    def label(self, batch: Batch) -> Labelled:
        return self._answers.label(batch) if self.has_answers else super().label(batch)

    def _render(self, row: Row, schema: Schema, notes: set[Note], result: Labelled) -> list[Rendered]:
        """A row with an answer asks what it would ask if that answer trained."""
        try:
            fields = preferences.labelled(checked_fields(row, schema), set(), as_served=True)
        except preferences.NoAnswerError:
            return super()._render(row, schema, notes, result)
        return super()._render(rewritten(row, fields), schema, notes, result)
