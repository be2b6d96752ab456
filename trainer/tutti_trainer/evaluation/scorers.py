"""Metrics, as a score for each row. A row to which a metric does not apply gets None.

Thinking is never compared, and an answer that was cut or never left its thought does not score.
"""

import importlib.util
import math
import numbers
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence

from tutti_trainer.data.chat import calls
from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.evaluation import json_values, maths
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.spec import heartbeat, user_code
from tutti_trainer.spec.config import Scoring
from tutti_trainer.spec.errors import ExplainedError, InputError

# A metric may give several columns, as labels does.
Scores = dict[str, list[float | None]]
Scorer = Callable[[list[Question], list[Answer]], Scores]

_MOST_LABELS = 100
_MOST_FIELDS = 50
_SHORT_WORDS = 5


def _references(questions: list[Question]) -> list[str]:
    return [question.reference.said.strip() for question in questions]


def _said(answer: Answer) -> str:
    """Nothing for an unfinished answer."""
    return answer.said.strip() if answer.finished else ""


def _each(name: str, compare: Callable[[str, str], float]) -> Scorer:
    def score(questions: list[Question], answers: list[Answer]) -> Scores:
        pairs = zip(answers, _references(questions), strict=True)
        return {name: [float(answer.finished and compare(_said(answer), reference)) for answer, reference in pairs]}

    return score


def _exact(questions: list[Question], answers: list[Answer]) -> Scores:
    pairs = zip(answers, questions, strict=True)
    return {"exact": [float(answer.finished and _is_exact(answer, question.reference)) for answer, question in pairs]}


def _is_exact(answer: Answer, reference: Answer) -> bool:
    if answer.calls and reference.calls:
        same_calls = json_values.same(list(answer.calls), list(reference.calls))
        return same_calls and answer.content.split() == reference.content.split()
    value = json_values.read(reference.said.strip())
    if value is not json_values.INVALID:
        return json_values.same(json_values.read(_said(answer)), value)
    return answer.said.split() == reference.said.split()


def _word_f1(answer: str, reference: str) -> float:
    # Chinese and Japanese put no spaces between words, so each of their characters counts as one.
    words = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
    given, wanted = (Counter(words.findall(text.casefold())) for text in (answer, reference))
    total = given.total() + wanted.total()
    return 2 * (given & wanted).total() / total if total else float(answer == reference)


def _chrf(answer: str, reference: str) -> float:
    import sacrebleu

    return float(sacrebleu.sentence_chrf(answer, [reference]).score) / 100


def _number(questions: list[Question], answers: list[Answer]) -> Scores:
    # Few answers need the library, so its absence would otherwise show only as a run ends.
    if not importlib.util.find_spec("math_verify"):
        message = f"the metric number needs math-verify, and {sys.executable} lacks it"
        raise ExplainedError("MissingModule", message, "Install it there.")
    wanted = [maths.final_number(reference) for reference in _references(questions)]
    if None in wanted:
        raise InputError(f"{questions[wanted.index(None)].where}: the reference has no number", "Use another metric.")
    pairs = zip((maths.final_number(_said(answer)) for answer in answers), wanted, strict=True)
    return {"number": [float(bool(one and other and maths.same_number(one, other))) for one, other in pairs]}


def _json(questions: list[Question], answers: list[Answer]) -> Scores:
    given = [json_values.read(_said(answer)) for answer in answers]
    wanted = [value if isinstance(value, dict) else {} for value in map(json_values.read, _references(questions))]
    scores: Scores = {"json": [float(value is not json_values.INVALID) for value in given]}
    for key, _ in Counter(key for value in wanted for key in value).most_common(_MOST_FIELDS):
        scores[f"json/{key}"] = [
            float(isinstance(one, dict) and key in one and json_values.same(one[key], other[key]))
            if key in other
            else None
            for one, other in zip(given, wanted, strict=True)
        ]
    return scores


def _label(text: str, field: str) -> str | None:
    """`field` is the one that holds the label, if the references are JSON."""
    if not field:
        return " ".join(text.split())
    value = json_values.read(text)
    return str(value[field]) if isinstance(value, dict) and field in value else None


def _label_field(references: list[str]) -> str:
    values = [json_values.read(reference) for reference in references]
    keys = {tuple(value) if isinstance(value, dict) else () for value in values}
    return only[0] if len(keys) == 1 and len(only := keys.pop()) == 1 else ""


def _labels(questions: list[Question], answers: list[Answer]) -> Scores:
    references = _references(questions)
    field = _label_field(references)
    given_labels = [_label(_said(answer), field) if answer.finished else None for answer in answers]
    pairs = list(zip(given_labels, (_label(reference, field) for reference in references), strict=True))
    if (count := len({wanted for _, wanted in pairs})) > _MOST_LABELS:
        raise InputError(f"the rows have {count} different answers; labels takes {_MOST_LABELS}", "Use exact.")
    return of_labels(pairs)


def of_labels(pairs: Sequence[tuple[str | None, str | None]]) -> Scores:
    """From each row's given and wanted label."""
    labels = sorted({str(wanted) for _, wanted in pairs})
    scores: Scores = {"accuracy": [float(given == wanted) for given, wanted in pairs]}
    for label in labels:
        scores[f"precision/{label}"] = [float(wanted == label) if given == label else None for given, wanted in pairs]
        scores[f"recall/{label}"] = [float(given == label) if wanted == label else None for given, wanted in pairs]
    return scores


def _calls_in(question: Question, answer: Answer) -> tuple[calls.Call, ...]:
    """If the template has a form for calls, one in another form counts no more than it would when served."""
    return answer.calls if answer.calls or question.form.call_form else calls.in_a_common_form(answer.content)


def _wanted_calls(question: Question) -> tuple[calls.Call, ...]:
    """A reference that is a column of text need not be in the template's form."""
    return question.reference.calls or calls.in_a_common_form(question.reference.content)


def _are_calls_readable(question: Question) -> bool:
    """Reading the reference as an answer proves that this template's calls can be read."""
    names = [call["name"] for call in _calls_in(question, question.reference)]
    return not question.calls or names == [call["name"] for call in question.calls]


def _tool(questions: list[Question], answers: list[Answer]) -> Scores:
    scores: Scores = {"tool": [], "tool/name": []}
    for question, answer in zip(questions, answers, strict=True):
        if not _are_calls_readable(question):
            message = f"{question.where}: the metric tool cannot read calls as this chat template writes them"
            raise InputError(message, "Use exact, or a function of your own.")
        given, wanted = _calls_in(question, answer), _wanted_calls(question)
        unmatched = list(given)
        for call in wanted:
            if (at := next((n for n, own in enumerate(unmatched) if json_values.same(own, call)), None)) is not None:
                del unmatched[at]
        same_names = sorted(call["name"] for call in given) == sorted(call["name"] for call in wanted)
        scores["tool"].append(float(answer.finished and same_names and not unmatched))
        scores["tool/name"].append(float(answer.finished and same_names))
    return scores


BUILT_IN: dict[str, Scorer] = {
    "exact": _exact,
    "number": _number,
    "json": _json,
    "labels": _labels,
    "tool": _tool,
    "f1": _each("f1", _word_f1),
    "chrf": _each("chrf", _chrf),
}


def choose(questions: list[Question]) -> tuple[list[str], str]:
    """The metrics that suit the references, the main one first, and why."""
    references = _references(questions)
    kinds = len(set(references))
    are_short = all(len(reference.split()) <= _SHORT_WORDS and len(reference) < 80 for reference in references)
    are_labels = are_short and kinds <= min(_MOST_LABELS, len(references) / 2)
    if any(question.calls for question in questions):
        return ["tool" if all(map(_are_calls_readable, questions)) else "exact"], "the answers call tools"
    if all(json_values.read(reference) is not json_values.INVALID for reference in references):
        if are_labels and _label_field(references):
            return ["exact", "json", "labels"], "the answers are JSON with one label"
        return ["exact", "json"], "the answers are JSON"
    if all(map(maths.is_number, references)):
        return ["number"], "each answer gives a final number"
    if are_labels:
        return ["labels"], f"the answers are {kinds} labels"
    return (["exact", "f1"], "the answers are short") if are_short else (["f1"], "the answers are free text")


def named(name: str, *, lower_is_better: bool = False) -> Scorer:
    """A built-in metric, or a user's FILE.py:FUNCTION. Go has checked the name's form."""
    if name == "chrf" and not importlib.util.find_spec("sacrebleu"):
        raise InputError("the metric chrf needs the package sacrebleu", "Install it beside PyTorch, or use f1.")
    if name in BUILT_IN:
        return BUILT_IN[name]
    return of_function(user_code.load(user_code.parse(name), user_code.METRIC), lower_is_better=lower_is_better)


def falling(scoring: Scoring) -> str:
    """The name of the recipe's function for which lower is better, if it has one. Comparisons cannot go by that."""
    names = (own.name for own in scoring.functions or [] if scoring.best_metric == f"eval_{own.name}")
    return "" if scoring.greater_is_better else next(names, "")


def of_function(code: user_code.Loaded, *, lower_is_better: bool = False) -> Scorer:
    worse = max if lower_is_better else min

    def score(question: Question, answer: Answer) -> float | None:
        value = _call(code, question, answer)
        # The function's scale is unknown, so an unfinished answer keeps a penalty and loses only what it has earned.
        return value if value is None or answer.finished else worse(0.0, value)

    return lambda questions, answers: {code.name: [score(*pair) for pair in zip(questions, answers, strict=True)]}


def _call(code: user_code.Loaded, question: Question, answer: Answer) -> float | None:
    heartbeat.beat(steady=False)
    score = code.call(question.where, answer.text, question.expected and question.reference.text, dict(question.fields))
    # NumPy's bool and PyTorch's numbers are no numbers.Real.
    score = score.tolist() if hasattr(score, "tolist") else score
    if score is not None and not (isinstance(score, numbers.Real) and math.isfinite(score)):
        raise InputError(f"{question.where}: {code} returned {score!r:.60}", "Return a number, a bool or None.")
    return None if score is None else float(score)
