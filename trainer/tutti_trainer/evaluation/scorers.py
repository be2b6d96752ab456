"""Metrics, as a score for each row. A row to which a metric does not apply gets None."""

import importlib.util
import math
import numbers
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tutti_trainer.evaluation import exits, parsing
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.spec.errors import InputError

# A metric may give several columns, as labels does.
Scores = dict[str, list[float | None]]
Scorer = Callable[[list[Question], list[str]], Scores]

_MOST_LABELS = 100
_MOST_FIELDS = 50
_SHORT_WORDS = 5


def _references(questions: list[Question]) -> list[str]:
    return [parsing.said(question.expected or "") for question in questions]


def _each(name: str, compare: Callable[[str, str], float]) -> Scorer:
    def score(questions: list[Question], answers: list[str]) -> Scores:
        pairs = zip(map(parsing.said, answers), _references(questions), strict=True)
        return {name: [float(compare(answer, reference)) for answer, reference in pairs]}

    return score


def _exact(answer: str, reference: str) -> bool:
    value = parsing.json_value(reference)
    if value is not parsing.INVALID:
        return parsing.same(parsing.json_value(answer), value)
    return answer.split() == reference.split()


def _word_f1(answer: str, reference: str) -> float:
    # Chinese and Japanese put no spaces between words, so each of their characters counts as one.
    words = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
    given, wanted = (Counter(words.findall(text.casefold())) for text in (answer, reference))
    total = given.total() + wanted.total()
    return 2 * (given & wanted).total() / total if total else float(answer == reference)


def _chrf(answer: str, reference: str) -> float:
    import sacrebleu

    return float(sacrebleu.sentence_chrf(answer, [reference]).score) / 100


def _number(questions: list[Question], answers: list[str]) -> Scores:
    wanted = [parsing.final_number(reference) for reference in _references(questions)]
    if None in wanted:
        raise InputError(f"{questions[wanted.index(None)].where}: the reference has no number", "Use another metric.")
    given = [parsing.final_number(parsing.said(answer)) for answer in answers]
    return {"number": [float(one == other) for one, other in zip(given, wanted, strict=True)]}


def _json(questions: list[Question], answers: list[str]) -> Scores:
    given = [parsing.json_value(parsing.said(answer)) for answer in answers]
    wanted = [value if isinstance(value, dict) else {} for value in map(parsing.json_value, _references(questions))]
    scores: Scores = {"json": [float(value is not parsing.INVALID) for value in given]}
    for key, _ in Counter(key for value in wanted for key in value).most_common(_MOST_FIELDS):
        scores[f"json/{key}"] = [
            float(isinstance(one, dict) and key in one and parsing.same(one[key], other[key])) if key in other else None
            for one, other in zip(given, wanted, strict=True)
        ]
    return scores


def _label(text: str, field: str) -> str | None:
    """`field` is the one that holds the label, if the references are JSON."""
    if not field:
        return " ".join(text.split())
    value = parsing.json_value(text)
    return str(value[field]) if isinstance(value, dict) and field in value else None


def _label_field(references: list[str]) -> str:
    values = [parsing.json_value(reference) for reference in references]
    keys = {tuple(value) if isinstance(value, dict) else () for value in values}
    return only[0] if len(keys) == 1 and len(only := keys.pop()) == 1 else ""


def _labels(questions: list[Question], answers: list[str]) -> Scores:
    references = _references(questions)
    field = _label_field(references)
    pairs = [(_label(parsing.said(a), field), _label(r, field)) for a, r in zip(answers, references, strict=True)]
    labels = sorted({str(wanted) for _, wanted in pairs})
    if len(labels) > _MOST_LABELS:
        raise InputError(f"the rows have {len(labels)} different answers; labels takes {_MOST_LABELS}", "Use exact.")
    scores: Scores = {"accuracy": [float(given == wanted) for given, wanted in pairs]}
    for label in labels:
        scores[f"precision/{label}"] = [float(wanted == label) if given == label else None for given, wanted in pairs]
        scores[f"recall/{label}"] = [float(given == label) if wanted == label else None for given, wanted in pairs]
    return scores


def _tool(questions: list[Question], answers: list[str]) -> Scores:
    scores: Scores = {"tool": [], "tool/name": []}
    for question, answer in zip(questions, answers, strict=True):
        # Reading the reference as an answer proves that this template's calls can be read.
        wanted = parsing.tool_calls(question.expected or "") if question.calls else []
        if [name for name, _ in wanted] != [call["name"] for call in question.calls]:
            message = f"{question.where}: the metric tool cannot read calls as this chat template writes them"
            raise InputError(message, "Use exact, or a function of your own.")
        given = parsing.tool_calls(answer)
        unmatched = [list(call) for call in given]
        for call in wanted:
            if (at := next((n for n, own in enumerate(unmatched) if parsing.same(own, list(call))), None)) is not None:
                del unmatched[at]
        scores["tool"].append(float(len(given) == len(wanted) and not unmatched))
        scores["tool/name"].append(float(sorted(n for n, _ in given) == sorted(n for n, _ in wanted)))
    return scores


BUILT_IN: dict[str, Scorer] = {
    "exact": _each("exact", _exact),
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
        readable = all(len(parsing.tool_calls(q.expected or "")) == len(q.calls) for q in questions if q.calls)
        return ["tool" if readable else "exact"], "the answers call tools"
    if all(parsing.json_value(reference) is not parsing.INVALID for reference in references):
        if are_labels and _label_field(references):
            return ["exact", "json", "labels"], "the answers are JSON with one label"
        return ["exact", "json"], "the answers are JSON"
    if all(map(parsing.is_number, references)):
        return ["number"], "each answer gives a final number"
    if are_labels:
        return ["labels"], f"the answers are {kinds} labels"
    return (["exact", "f1"], "the answers are short") if are_short else (["f1"], "the answers are free text")


def named(name: str) -> Scorer:
    """A built-in metric, or a user's FILE.py:FUNCTION. Go has checked the name's form."""
    if name == "chrf" and not importlib.util.find_spec("sacrebleu"):
        raise InputError("the metric chrf needs the package sacrebleu", "Install it beside PyTorch, or use f1.")
    if name in BUILT_IN:
        return BUILT_IN[name]
    file, _, function = name.rpartition(":")
    module = load_file(file)
    if not callable(getattr(module, function, None)):
        raise InputError(f"{file} has no function {function}", f"Write def {function}(prediction, reference, row).")
    return of_function(getattr(module, function), file, function)


def load_file(file: str) -> ModuleType:
    """A user's Python file, which may import its neighbours."""
    name = f"tutti_user_{Path(file).stem}"
    spec = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, file))
    assert spec
    assert spec.loader
    sys.path.append(str(Path(file).parent))
    # Dataclasses and pickle look a module up by its name.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        with exits.as_exceptions():
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} cannot be loaded: {described(error, file)}") from None
    return module


def of_function(function: Callable[..., Any], file: str, name: str) -> Scorer:
    return lambda questions, answers: {
        name: [_call(function, f"{file}:{name}", *pair) for pair in zip(questions, answers, strict=True)]
    }


def _call(function: Callable[..., Any], name: str, question: Question, answer: str) -> float | None:
    try:
        with exits.as_exceptions():
            score = function(answer, question.expected, dict(question.fields))
    except (Exception, SystemExit) as error:
        raise InputError(f"{question.where}: {name} raised {described(error, name.rpartition(':')[0])}") from None
    if score is not None and not (isinstance(score, numbers.Real) and math.isfinite(score)):
        raise InputError(f"{question.where}: {name} returned {score!r:.60}", "Return a number, a bool or None.")
    return None if score is None else float(score)


def described(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")
