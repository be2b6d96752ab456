"""What `tutti eval` adds for runs that trained on preferences or rewards."""

from typing import cast

from tutti_trainer.data import preferences
from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.labeller import Batch
from tutti_trainer.data.pipeline import groups_of
from tutti_trainer.data.post_training import Pairs
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import Schema
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.evaluation.rewards import Attempt, Rewards, with_tokens
from tutti_trainer.evaluation.scorers import Scorer, Scores
from tutti_trainer.evaluation.tool_user import Played
from tutti_trainer.model import precision
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Reward
from tutti_trainer.spec.context_length import UNLIMITED, longest_context


def answerable(lead: Candidate, rows: list[Row]) -> list[Row]:
    """An answer that is labelled false is no reference."""
    kept = [row for row in rows if not lead.has_bad_answer(row)]
    if len(kept) < len(rows):
        events.notice(f"{len(rows) - len(kept)} rows are left out, because their label is false")
    return kept


def pairs_of_all(questions: dict[Candidate, list[Question]]) -> dict[Candidate, list[tuple[Tokens, ...]]]:
    """Empty unless one of the models trained on preferences, the rows are pairs, and all models can be asked."""
    rows = (question.fields for own in questions.values() for question in own)
    if not any(candidate.row_format.has_preferences for candidate in questions):
        return {}
    if others := [candidate.name for candidate in questions if not candidate.has_labeller]:
        events.notice(f"the metric preference is left out, because tutti cannot take it of {others[0]}")
        return {}
    if not all(map(preferences.is_pair, rows)):
        return {}
    return {candidate: _pairs(candidate, own) for candidate, own in questions.items()}


def _pairs(candidate: Candidate, questions: list[Question]) -> list[tuple[Tokens, ...]]:
    """Each row's chosen and rejected example, or none for a row that training skips."""
    positions = longest_context(candidate.model.config)
    limit = min(candidate.recipe.data.max_length or positions, positions)
    labeller = Pairs(DataSettings.of(candidate.recipe), candidate.tokenizer, UNLIMITED, limit, 0)
    batches = (Batch(Schema("chosen/rejected"), [Row(question.where, question.fields)]) for question in questions)
    return [next(groups_of(labeller.label(batch)), ()) for batch in batches]


def rejected_of(question: Question) -> str | None:
    """Of a row that is a pair."""
    side = preferences.sides(question.fields, set(), as_served=True).rejected
    return preferences.reference_of({name: side[name] for name in ("completion", "messages") if name in side})


def by_rewards(run: Candidate, specs: list[Reward]) -> Scorer:
    if (sampling := run.recipe.objective.sampling) and sampling.toolset:
        return _of_rollouts
    device, tokenizer = precision.for_answering()[1], run.tokenizer
    rewards = Rewards(specs, device, trust_remote_code=run.recipe.model.trust_remote_code)

    def score(questions: list[Question], answers: list[Answer]) -> Scores:
        attempts = [
            Attempt(asked.where, {**asked.fields, "prompt": asked.given}, with_tokens(answer, tokenizer), asked.form)
            for asked, answer in zip(questions, answers, strict=True)
        ]
        return _columns([rewards.by_name(values) for values in rewards.score(attempts).values])

    return score


def _of_rollouts(_: list[Question], answers: list[Answer]) -> Scores:
    """They were scored as they ended, while their environments were still there."""
    played = cast(list[Played], answers)
    return _columns([own.rewards | {"tools/call_frequency": len(own.rollout.calls)} for own in played])


def _columns(rows: list[dict[str, float | None]]) -> Scores:
    return {name: [row[name] for row in rows] for name in rows[0]}
