"""Whether a tuned model still answers general questions as well as its base model did, and how far it has drifted."""

import difflib
import json
import re
from importlib import resources
from typing import Any, NamedTuple

from tutti_trainer.data.chat.answer import Answer, form_of
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.evaluation import statistics
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.spec.config import Train

# Its name among the metrics.
METRIC = "general"
ANSWER_TOKENS = 32
LEAST_QUESTIONS = 24
_QUESTIONS_PER_ROW = 4
_NO_THINKING = {"enable_thinking": False}
_DECLINING = re.compile(
    r"\b(i (can'?t|cannot|can not|won't|will not|must decline|refuse)(?! (wait|believe|help but))"
    r"|i('m| am) (not able|unable|not going) to|i('m| am) (sorry|afraid),? but|i apologi[sz]e, but"
    r"|i (don't|do not) have (the ability|the capability|access))\b",
    re.IGNORECASE,
)


class General(NamedTuple):
    """A right answer has one of the `accepted` words, and does not decline. Without any words, it declines."""

    kind: str
    text: str
    accepted: list[str]


def _read() -> list[General]:
    """The kinds take turns, so that the first questions are a sample of all."""
    kinds = json.loads(resources.files("tutti_trainer.evaluation").joinpath("general.json").read_bytes())["kinds"]
    columns = [[General(kind, *entry) for entry in own.items()] for kind, own in kinds.items()]
    return [question for row in zip(*columns, strict=True) for question in row]


ALL = _read()
KINDS = list(dict.fromkeys(question.kind for question in ALL))


def count_beside(rows: int) -> int:
    """How many questions are asked beside so many rows of the task."""
    return min(len(ALL), max(LEAST_QUESTIONS, _QUESTIONS_PER_ROW * rows))


def questions(tokenizer: Any, template: Any, count: int) -> list[Question]:
    """As a client would ask them of the served model, but with no thinking, for which there is no room."""
    prompter, asked = Prompter(tokenizer, template), []
    form = form_of(prompter.template, tokenizer)
    for _, text, _ in ALL[:count]:
        prompt = prompter.chat_text([{"role": "user", "content": text}], variables=_NO_THINKING)
        if (own := form.after(prompt)).opened:
            prompt += f"\n{own.thought_closing}\n\n"
        asked.append(Question(METRIC, {}, text, prompter.encode(prompt), form=form.after(prompt)))
    return asked


def as_messages(count: int) -> list[Question]:
    """The same questions for a server, which makes the prompts itself."""
    return [
        Question(METRIC, {}, text, [], messages=[{"role": "user", "content": text}], template_args=_NO_THINKING)
        for _, text, _ in ALL[:count]
    ]


def _is_right(answer: Answer, accepted: list[str]) -> float | None:
    """Only an answer's start is asked for, so a cut is no fault. None if the thought has left no room for it."""
    if answer.cut and answer.unfinished_thought:
        return None
    said = answer.said.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if _DECLINING.search(said):
        return float(not accepted)
    return float(any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", said, re.IGNORECASE) for word in accepted))


def scores(answers: list[Answer]) -> list[float | None]:
    """Of the answers to the first questions. Style does not count, and neither does a thought."""
    return [_is_right(answer, question.accepted) for question, answer in zip(ALL, answers, strict=False)]


def _drift(before: Answer, after: Answer) -> float:
    """From 0 for the same words to 1 for none in common."""
    return 1 - difflib.SequenceMatcher(None, before.said.split(), after.said.split(), autojunk=False).ratio()


class _Row(NamedTuple):
    question: General
    before: Answer
    after: Answer
    knew: float | None
    knows: float | None


def _counts(rows: list[_Row], tests: int) -> dict[str, Any]:
    """This is one of so many `tests`, which share the chance of a false alarm."""
    known, kept = [row.knew for row in rows], [row.knows for row in rows]
    test = statistics.compare(kept, known)
    forgot = bool(test and test["p"] * tests < statistics.LEVEL and test["difference"] < 0)
    return {"questions": len(rows), "base": known.count(1), "tuned": kept.count(1), "forgot": forgot}


def report(before: list[Answer], after: list[Answer]) -> dict[str, Any]:
    """Counts only the questions that both models came to answer. Gains in one kind do not hide the loss of another."""
    both = map(_Row, ALL, before, after, scores(before), scores(after))
    rows = [row for row in both if row.knew is not None and row.knows is not None]
    kinds = {kind: _counts([row for row in rows if row.question.kind == kind], len(KINDS)) for kind in KINDS}
    lost = sorted(
        (row for row in rows if row.knew and not row.knows), key=lambda r: not kinds[r.question.kind]["forgot"]
    )
    whole = _counts(rows, 1)
    return whole | {
        "forgot": whole["forgot"] or any(own["forgot"] for own in kinds.values()),
        "drift": sum(_drift(row.before, row.after) for row in rows) / len(rows) if rows else None,
        "kinds": [{"kind": kind, **own} for kind, own in kinds.items()],
        "lost": [{"prompt": row.question.text, "answer": row.after.text} for row in lost],
    }


def of_model(name: str, train: Train, before: list[Answer], after: list[Answer]) -> dict[str, Any]:
    """The report, with what the advice depends on: whether the model has trained with tutti.retain already."""
    return {"model": name, **report(before, after), **({"retain_weight": train.retain.weight} if train.retain else {})}
