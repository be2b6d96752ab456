"""`tutti eval`: scores models and a base model on the same rows, and writes the report to a file."""

import itertools
import json
from pathlib import Path
from typing import Any

import transformers

from tutti_trainer.data import token_rows
from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.row import Row
from tutti_trainer.evaluation import (
    classifiers,
    forgetting,
    harness,
    post_training,
    report,
    scorers,
    teacher,
    thumbnails,
)
from tutti_trainer.evaluation.answer_store import AnswerStore
from tutti_trainer.evaluation.answerer import Answerer, LocalModel
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.endpoint import EndpointError
from tutti_trainer.evaluation.in_training import answer_limit
from tutti_trainer.evaluation.judge import Judge
from tutti_trainer.evaluation.lineup import Lineup, candidates_of
from tutti_trainer.evaluation.questions import Question, need_references
from tutti_trainer.evaluation.rank_pool import RankPool
from tutti_trainer.objectives import registry
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError

_MOST_ROWS = 100_000
_TOKENS_WITHOUT_REFERENCES = 512

# Each candidate's questions, of the same rows.
Questions = dict[Candidate, list[Question]]


def main(request: dict[str, Any], pool: RankPool | None = None) -> None:
    transformers.logging.set_verbosity_error()
    candidates = candidates_of(request, registry.ROW_FORMATS)
    if classifiers.are_named(candidates, request):
        events.phase("Reading the rows")
        result = classifiers.evaluation(candidates, _rows(request, candidates[request.get("lead", 0)], candidates))
    else:
        result = _of_writers(request, candidates, pool or RankPool())
    Path(request["report"]).write_text(json.dumps(result), encoding="utf-8")


def _of_writers(request: dict[str, Any], candidates: list[Candidate], pool: RankPool) -> dict[str, Any]:
    lineup = Lineup(request, candidates, pool)
    lineup.add_teacher(request, registry.ROW_FORMATS)
    if len(lineup.named) == 1 and lineup.base and lineup.lead.recipe.model.adapter:
        events.notice(
            f"base lacks the adapter that {lineup.lead.name} started from; "
            "to compare with that, name its run too, and rows with --data"
        )
    # A mistake in a task's name should show before any rows are answered.
    manager = harness.load(request["tasks"]) if request["tasks"] else None
    if not manager or request["files"] or request["metrics"] or request.get("required"):
        result = _score_rows(request, lineup, pool)
    else:
        result = {"rows": 0, "results": [{"model": model.name, "metrics": {}} for model in lineup.answerers]}
    if manager:
        for entry, model in zip(result["results"], lineup.answerers, strict=True):
            entry["metrics"] |= _run_tasks(manager, request, model)
        pool.free()
    if lineup.teacher:
        result["results"][lineup.answerers.index(lineup.teacher)]["teacher"] = True
    return result


def _run_tasks(manager: Any, request: dict[str, Any], model: Answerer) -> dict[str, Any]:
    assert isinstance(model, LocalModel)
    with model.lend() as (weights, is_sharded):
        events.phase(f"Running the harness on {model.name}")
        tokenizer = model.candidate.model.tokenizer
        return harness.run(manager, request["tasks"], weights, tokenizer, request["rows"], is_sharded=is_sharded)


def _score_rows(request: dict[str, Any], lineup: Lineup, pool: RankPool) -> dict[str, Any]:
    events.phase("Reading the rows")
    questions = _questions(request, lineup)
    limit = request["max_tokens"] or _limit(lineup.lead, questions)
    questions = _after_teacher(lineup, questions, limit)
    shown = questions[lineup.lead]
    # Naming the general questions' metric asks all of them, of every model.
    named, required = request["metrics"] or [], request.get("required", [])
    scores_general = forgetting.METRIC in (*named, *required)
    count = len(forgetting.ALL) if scores_general else forgetting.count_beside(len(shown))
    request = request | {"metrics": [name for name in named if name != forgetting.METRIC]}
    chosen = _scorers(request, shown, lineup.lead)
    if also := [scorers.named(name) for name in required if name != forgetting.METRIC]:
        need_references(shown)
    pairs = {} if request["metrics"] else post_training.pairs_of_all(questions)

    # Forgetting is for the models that are known to have been tuned.
    tuned = [model for model in lineup.named if model.candidate.has_record or model.candidate.has_base]
    answers, general, scores = dict[str, list[Answer]](), {}, {}
    # Servers go first, since one that is down or refuses the rows should show at once.
    for model in sorted(lineup.answerers, key=lambda model: isinstance(model, LocalModel)):
        answers[model.name] = model.answer(questions[model.candidate], limit)
        if pairs and isinstance(model, LocalModel):
            scores[model.name] = {"preference": model.prefers_chosen(pairs[model.candidate])}
        if scores_general or (lineup.base and model in (lineup.base, *tuned)):
            general[model.name] = model.answer(model.general_questions(count), forgetting.ANSWER_TOKENS)
        report.notice_unfinished(model.name, answers[model.name], f"--max-tokens {limit}")
    pool.free()
    for model in lineup.answerers:
        events.phase(f"Scoring {model.name}")
        own = report.scored(chosen, questions[model.candidate], answers[model.name])
        more = report.scored(also, questions[model.candidate], answers[model.name])
        if scores_general:
            more[forgetting.METRIC] = forgetting.scores(general[model.name])
        scores[model.name] = scores.pop(model.name, {}) | own | {name: more[name] for name in more if name not in own}

    result = report.of(scores)
    if base := lineup.base:
        result["forgetting"] = [
            forgetting.of_model(model.name, model.candidate.recipe.train, general[base.name], general[model.name])
            for model in tuned
        ]
    result["answers"] = [
        {
            "where": question.where,
            "prompt": question.text,
            "expected": question.expected,
            "rejected": post_training.rejected_of(question) if result["metric"] == "preference" else None,
            "answers": {model: own[number].text for model, own in answers.items()},
            "unfinished": report.unfinished({model: own[number] for model, own in answers.items()}),
            "scores": {model: own[result["metric"]][number] for model, own in scores.items()},
            "thumbnails": small,
        }
        for number, (question, small) in enumerate(zip(shown, thumbnails.of_each(shown), strict=True))
    ]
    return result


def _questions(request: dict[str, Any], lineup: Lineup) -> Questions:
    lead = lineup.lead
    rows = post_training.answerable(lead, _rows(request, lead, lineup.candidates))
    questions = {lead: list(lead.questions(rows))}
    if not questions[lead]:
        raise InputError(f"{', '.join(request['files'])} has no rows")
    for other in lineup.candidates:
        if other is not lead:
            questions[other] = list(other.questions(rows if other.has_record else lead.for_others(rows)))
            _check_same_tokenizer(questions[lead], questions[other], other)
    return questions


def _after_teacher(lineup: Lineup, questions: Questions, limit: int) -> Questions:
    """A teacher goes first if it may be down, or if its answers must stand for references that no row has."""
    model, only_ask = lineup.teacher, not any(question.expected for question in questions[lineup.lead])
    if not model or not (only_ask or model.candidate.endpoint):
        return questions
    try:
        answers = model.answer(questions[model.candidate], limit)
    except EndpointError as error:
        lineup.drop_teacher(error)
        return {candidate: questions[candidate] for candidate in questions if candidate is not model.candidate}
    if not only_ask:
        return questions
    events.notice("no row has an answer, so the teacher's are the references")
    return {candidate: teacher.as_references(own, answers) for candidate, own in questions.items()}


def _check_same_tokenizer(leads: list[Question], own: list[Question], other: Candidate) -> None:
    for first, second in zip(leads, own, strict=False):
        if token_rows.SHAPE in first.fields and first.prompt == second.prompt and first.text != second.text:
            message = f"{first.where}: {other.name} has another tokenizer, in which these input_ids are other text"
            raise InputError(message, "Name rows of text with --data FILE.")


def _rows(request: dict[str, Any], lead: Candidate, candidates: list[Candidate]) -> list[Row]:
    if request["files"]:
        rows = list(itertools.islice(lead.rows_in(request["files"]), request["rows"] or _MOST_ROWS + 1))
    else:
        rows = lead.held_out(request["rows"])
        for other in (other for other in candidates if other.has_rows and other is not lead):
            if [row.as_read.fields for row in other.held_out(request["rows"])] != [row.as_read.fields for row in rows]:
                message = (
                    f"{lead.name} and {other.name} held out different rows, so one may have trained on the other's"
                )
                raise InputError(message, "Name rows that neither has seen with --data FILE.")
    if len(rows) > _MOST_ROWS:
        raise InputError(f"there are more than {_MOST_ROWS:,} rows", "Take some of them with --rows.")
    return rows


def _limit(lead: Candidate, questions: Questions) -> int:
    if sampling := lead.recipe.objective.sampling:
        return sampling.max_tokens
    if not all(question.expected for question in questions[lead]):
        return _TOKENS_WITHOUT_REFERENCES
    if counted := [own for candidate, own in questions.items() if not candidate.endpoint]:
        return max(map(answer_limit, counted))
    # Without a tokenizer all that is known is that a token has at least one byte.
    return 2 * max(len((question.expected or "").encode()) for question in questions[lead]) + 8


def _scorers(request: dict[str, Any], questions: list[Question], lead: Candidate) -> list[scorers.Scorer]:
    names = request["metrics"]
    # A cluster's run may have been started from another machine, which then has its functions.
    functions = [f for f in lead.recipe.scoring.functions or [] if f.name != scorers.falling(lead.recipe.scoring)]
    own = [] if names else [f"{f.file}:{f.name}" for f in functions if Path(f.file).is_file()]
    if (
        (sampling := lead.recipe.objective.sampling)
        and (sampling.rewards or sampling.toolset)
        and lead.tokenizer
        and not names
    ):
        events.notice("scoring greedy answers by the run's rewards; --metric chooses others")
        return [post_training.by_rewards(lead, sampling.rewards), *map(scorers.named, own)]
    if not names or set(names) & set(scorers.BUILT_IN):
        need_references(questions)
    if not names:
        names, why = scorers.choose(questions)
        events.notice(f"scoring by {', '.join(names)}, because {why}; --metric chooses others")
        names = own + names
    judge = Judge(request["judge_url"], request["judge_model"], AnswerStore(lead.folder / "verdicts.jsonl"))
    chosen = [judge if name == "judge" else scorers.named(name) for name in names]
    # Scoring the references as if they were answers finds rows that a metric cannot score, before any model loads.
    built_in = [scorers.named(name) for name in names if name in scorers.BUILT_IN]
    report.scored(built_in, questions, [question.reference for question in questions])
    return chosen
