"""`tutti predict`: each row of a file, in order, with the model's answer."""

import collections
import itertools
import json
from collections.abc import Iterator
from typing import Any

import transformers

from tutti_trainer.data import predictions
from tutti_trainer.data.images.sources import as_text
from tutti_trainer.evaluation import classifiers
from tutti_trainer.evaluation.lineup import Lineup, candidates_of
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.evaluation.rank_pool import RankPool
from tutti_trainer.evaluation.tool_user import Played
from tutti_trainer.objectives import registry
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError

# Rows are sorted by length within a part, and printed after it.
_ROWS_IN_A_PART = 2048


def main(request: dict[str, Any]) -> None:
    for line in lines(request, RankPool()):
        events.emit("text", message=line)


def lines(request: dict[str, Any], pool: RankPool) -> Iterator[str]:
    transformers.logging.set_verbosity_error()
    candidates = candidates_of(request, registry.ROW_FORMATS)
    if classifiers.are_named(candidates, request):
        return classifiers.predicted_lines(candidates[0], request["files"])
    return _answered_lines(request, Lineup(request, candidates, pool), pool)


def _answered_lines(request: dict[str, Any], lineup: Lineup, pool: RankPool) -> Iterator[str]:
    limit = request["max_tokens"]
    model = lineup.base if request["base"] else lineup.named[0]
    assert model

    def questions() -> Iterator[Question]:
        return lineup.lead.questions(lineup.lead.rows_in(request["files"]))

    events.phase("Reading the rows")
    total = 0
    for total, question in enumerate(questions(), 1):  # noqa: B007
        if taken := [name for name in predictions.COLUMNS if name in (question.as_read or question.fields)]:
            raise InputError(f"{question.where}: the row has a column {taken[0]} already", "Rename that column.")
    if not total:
        raise InputError(f"{', '.join(request['files'])} has no rows")
    again, ends = questions(), collections.Counter[str]()
    for done in range(0, total, _ROWS_IN_A_PART):
        with events.silenced():
            part = list(itertools.islice(again, _ROWS_IN_A_PART))
        for question, answer in zip(part, model.answer(part, limit, done, total), strict=True):
            added = predictions.columns(question.messages or question.prompt_text, question.template_args, answer)
            if isinstance(answer, Played):
                added = predictions.columns(answer.rollout.fields["prompt"], answer.rollout.variables, answer)
                if row := added[predictions.ROW]:
                    row["completion"] = answer.rollout.messages()
            ends[added[predictions.END]] += 1
            yield json.dumps({**(question.as_read or question.fields), **added}, ensure_ascii=False, default=as_text)
    pool.free()
    for end, what in {"cut": f"were cut at --max-tokens {limit}", "thought": "end inside their thought"}.items():
        if ends[end]:
            events.notice(f"{ends[end]} of {total} answers {what}; their {predictions.END} is {end}")
