"""`tutti eval` and `tutti predict` for models with a head, which score texts and write none."""

import itertools
import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch

from tutti_trainer.data import conversion, predictions
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.row import Row
from tutti_trainer.data.scored_texts import Classes, RankedPairs, pad_id
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import SkippedRowError
from tutti_trainer.evaluation import report, scorers
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.questions import of_each
from tutti_trainer.model import classifier
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.context_length import UNLIMITED, longest_context
from tutti_trainer.spec.errors import InputError

SCORES = "prediction_scores"
_SIDES = ("chosen", "rejected")
_TOKENS_AT_ONCE, _ROWS_IN_A_PART = 4096, 2048
# What a request may say about answers that are written.
_FLAGS = {"metrics": "--metric", "tasks": "--task", "judge_url": "--judge", "base": "--base"}


def are_named(candidates: list[Candidate], request: dict[str, Any]) -> bool:
    """Whether the request is for this module. It refuses what only language models can do."""
    heads = [candidate for candidate in candidates if not candidate.endpoint and candidate.model.is_classifier]
    if heads and (others := [candidate for candidate in candidates if candidate not in heads]):
        message = f"{heads[0].name} scores texts, and {others[0].name} writes answers"
        raise InputError(message, "Evaluate them apart, on the same rows with --data FILE.")
    if heads and (flags := [flag for key, flag in _FLAGS.items() if request.get(key)]):
        raise InputError(f"{flags[0]} is for models that write answers, and {heads[0].name} scores texts", "Remove it.")
    return bool(heads)


@torch.no_grad()
def scores_of(model: Any, texts: list[list[int]]) -> list[list[float]]:
    """Through transformers' own forward pass, as a user of the result gets them. Texts of like length go together."""
    pad, found = model.config.get_text_config().pad_token_id, dict[int, list[float]]()
    waiting = sorted(range(len(texts)), key=lambda number: -len(texts[number]))
    while len(found) < len(texts):
        heartbeat.beat(steady=False)
        width = len(texts[waiting[len(found)]])
        # The model finds a text's last token by the pad token that its config names.
        numbers = waiting[len(found) : len(found) + (1 if pad is None else max(1, _TOKENS_AT_ONCE // width))]
        ids = torch.tensor([texts[n] + [pad] * (width - len(texts[n])) for n in numbers], device=model.device)
        mask = torch.arange(width) < torch.tensor([len(texts[n]) for n in numbers])[:, None]
        logits = model(input_ids=ids, attention_mask=mask.long().to(model.device)).logits
        found |= zip(numbers, logits.float().tolist(), strict=True)
    return [found[number] for number in range(len(texts))]


class Asked(NamedTuple):
    row: Row
    texts: list[Tokens]
    # The right label, if it was asked for.
    expected: str


class Verdict(NamedTuple):
    """A label with each one's probability, a pair's better side with both rewards, or one text's reward."""

    prediction: str | float
    scores: dict[str, float]


class Classifier:
    def __init__(self, candidate: Candidate) -> None:
        self.name, self._candidate, tuned = candidate.name, candidate, candidate.model
        self.labels = classifier.labels_of(tuned.config)
        self.is_reward, positions = len(self.labels) == 1, longest_context(tuned.config)
        # A reward run leaves long pairs out, and does not learn that they end at max_length.
        limit = positions if self.is_reward else candidate.recipe.data.max_length or positions
        settings, self._tokenizer = DataSettings.of(candidate.recipe), candidate.tokenizer
        self._format = (RankedPairs if self.is_reward else Classes)(
            settings, self._tokenizer, UNLIMITED, limit, positions
        )

    @cached_property
    def _model(self) -> Any:
        events.phase(f"Loading {self.name}")
        model = self._candidate.model.load()
        model.config.get_text_config().pad_token_id = pad_id(self._tokenizer)
        return model

    def asked(self, rows: Iterable[Row], *, labelled: bool) -> Iterator[Asked]:
        """Then raises for all bad rows at once."""

        def read(given: Row) -> Asked:
            given = self._candidate.as_trained(given)
            row = conversion.as_trained(given, self._candidate.recipe.data.train)
            try:
                texts = self._format.asked(row)
            except SkippedRowError:
                texts = []
            if not (labelled and texts):
                return Asked(given, texts, "")
            if self.is_reward and len(texts) < len(_SIDES):
                raise InputError("the row has no chosen and rejected answers", "For one text's reward, use predict.")
            if not self.is_reward and (label := Classes.label_of(row)) not in self.labels:
                hint = f"Correct it; its labels are {', '.join(self.labels)[:200]}."
                raise InputError(f"{self.name} has no label {label!r}", hint)
            return Asked(given, texts, _SIDES[0] if self.is_reward else label)

        return of_each(rows, read)

    def verdicts(self, asked: list[Asked]) -> list[Verdict | None]:
        """None for a row without a text, or with the same on both sides."""
        scores = iter(scores_of(self._model, [text.ids.tolist() for own in asked for text in own.texts]))
        return [self._verdict([next(scores) for _ in own.texts]) if own.texts else None for own in asked]

    def _verdict(self, scores: list[list[float]]) -> Verdict:
        if not self.is_reward:
            chances = dict(zip(self.labels, torch.tensor(scores[0]).softmax(0).tolist(), strict=True))
            return Verdict(max(chances, key=chances.__getitem__), chances)
        if len(scores) == 1:
            return Verdict(scores[0][0], {})
        (chosen,), (rejected,) = scores
        return Verdict(_SIDES[chosen <= rejected], dict(zip(_SIDES, (chosen, rejected), strict=True)))

    def text_of(self, asked: Asked) -> str:
        return str(self._tokenizer.decode(asked.texts[0].ids.tolist()))

    def notice_cuts(self, count: int) -> None:
        if count:
            events.notice(f"{self.name}: {count} texts have {self._format.limit} tokens or more, and lose the rest")

    def cuts(self, asked: list[Asked]) -> int:
        return sum(len(text) >= self._format.limit for own in asked for text in own.texts)


def evaluation(candidates: list[Candidate], rows: list[Row]) -> dict[str, Any]:
    """The report of `tutti eval`. It has no base model, since that has no head."""
    models = list(map(Classifier, candidates))
    if len({model.is_reward for model in models}) > 1:
        raise InputError("a reward model and a classifier read different rows", "Evaluate them apart.")
    everything = [list(model.asked(rows, labelled=True)) for model in models]
    kept = [number for number, same in enumerate(zip(*everything, strict=True)) if all(own.texts for own in same)]
    if not kept:
        raise InputError("no row has a text to score")
    if left_out := len(everything[0]) - len(kept):
        events.notice(f"{left_out} rows are left out, because they have no text, or the same on both sides")
    asked = [[own[number] for number in kept] for own in everything]
    shown = [(own.row.where, models[0].text_of(own), own.expected) for own in asked[0]]
    said, scores = dict[str, list[str]](), dict[str, scorers.Scores]()
    for own in asked:
        # Each model's weights go before the next one's load.
        model = models.pop(0)
        verdicts = list(filter(None, model.verdicts(own)))
        model.notice_cuts(model.cuts(own))
        said[model.name] = [str(verdict.prediction) for verdict in verdicts]
        by_label = scorers.of_labels(list(zip(said[model.name], (row.expected for row in own), strict=True)))
        if model.is_reward:
            margins = [verdict.scores[_SIDES[0]] - verdict.scores[_SIDES[1]] for verdict in verdicts]
            by_label = {"accuracy": by_label["accuracy"], "margin": [*margins]}
        scores[model.name] = by_label
    answers = [
        {
            **dict(zip(("where", "prompt", "expected"), row, strict=True)),
            "answers": {name: own[number] for name, own in said.items()},
            "unfinished": {},
            "scores": {name: own["accuracy"][number] for name, own in scores.items()},
        }
        for number, row in enumerate(shown)
    ]
    return report.of(scores) | {"answers": answers}


def predicted_lines(candidate: Candidate, files: list[str]) -> Iterator[str]:
    """Every row is checked before the first is scored."""
    model, total, cuts = Classifier(candidate), 0, 0
    for total, asked in enumerate(model.asked(candidate.rows_in(files), labelled=False), 1):  # noqa: B007
        if taken := [name for name in (predictions.TEXT, SCORES) if name in asked.row.as_read.fields]:
            raise InputError(f"{asked.row.where}: the row has a column {taken[0]} already", "Rename that column.")
    if not total:
        raise InputError(f"{', '.join(files)} has no rows")
    again = model.asked(candidate.rows_in(files), labelled=False)
    for done in range(0, total, _ROWS_IN_A_PART):
        with events.silenced():
            part = list(itertools.islice(again, _ROWS_IN_A_PART))
        verdicts, cuts = model.verdicts(part), cuts + model.cuts(part)
        events.phase(f"Asking {model.name}: {done + len(part):,} of {total:,}")
        for asked, verdict in zip(part, verdicts, strict=True):
            added: dict[str, Any] = {predictions.TEXT: verdict and verdict.prediction}
            added |= {SCORES: verdict.scores} if verdict and verdict.scores else {}
            yield json.dumps({**asked.row.as_read.fields, **added}, ensure_ascii=False, default=str)
    model.notice_cuts(cuts)
