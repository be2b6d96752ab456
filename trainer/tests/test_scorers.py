"""Metrics, intervals and tests, on answers that no model wrote."""

import json
import random
import sys

import pytest

from tutti_trainer.data.chat import calls as call_forms
from tutti_trainer.data.chat.answer import of_text
from tutti_trainer.evaluation import forgetting, report, scorers, statistics
from tutti_trainer.evaluation.answer_store import AnswerStore
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.spec.errors import ExplainedError, InputError


def asked(*references, calls=()):
    return [Question(f"rows:{n}", {"n": n}, "?", [1], text, 1, calls) for n, text in enumerate(references, 1)]


def read(texts):
    return [of_text(text) for text in texts]


@pytest.mark.parametrize(
    ("metric", "reference", "answer", "score"),
    [
        ("exact", "a b", " a\n b ", 1),
        ("exact", "a b", "A b", 0),
        ("exact", "<think>x</think>\n\nyes", "<think>no</think>yes", 1),
        ("exact", "yes", "<think>yes", 0),
        ("exact", '{"a": 1, "b": [2]}', '```json\n{"b":[2.0],"a":1}\n```', 1),
        ("exact", '{"a": 1}', '{"a": true}', 0),
        ("number", "3 + 4 = 7\n#### 1,200", "It costs $1200.00.", 1),
        ("number", "#### 18", "#### 18\nQuestion: 5 more", 1),
        ("number", "#### 18", "18 or 19", 0),
        ("number", "-5", r"so \boxed{-5} of 9", 1),
        ("number", "5", "pages 3-5", 1),
        ("number", "-5", "5", 0),
        ("number", "0.5", "about .5", 1),
        ("number", "5", "none", 0),
        ("json", "{}", '{"a": NaN}', 0),
        ("json", "{}", "7", 0),
        ("json", "{}", 'Here: {"a": 1}', 0),
        ("json", "{}", "[" * 100_000, 0),
        ("f1", "the red cat", "The cat, the dog", 4 / 7),
        ("f1", "红色的猫", "猫", 2 / 5),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_row_gets_its_score(metric, reference, answer, score):
    assert scorers.named(metric)(asked(reference), read([answer]))[metric] == [pytest.approx(score)]


def test_fields_and_labels_count_only_the_rows_that_have_them():
    questions = asked(*(json.dumps({"label": label}) for label in "aabb"))
    answers = ['{"label": "a"}', '{"label": "b"}', '{"label": "b"}', "b"]
    scores = report.scored([scorers.named("json"), scorers.named("labels")], questions, read(answers))
    means = {name: statistics.estimate(column)["value"] for name, column in scores.items()}
    assert means == {
        **{"json": 0.75, "json/label": 0.5, "accuracy": 0.5},
        **{"precision/a": 1, "recall/a": 0.5, "precision/b": 0.5, "recall/b": 0.5},
    }
    assert scorers.named("json")(asked('{"a": 1}', '{"b": 2}'), read(['{"a": 1}'] * 2))["json/b"] == [None, 0]


@pytest.mark.parametrize(
    "written",
    [
        '<tool_call>\n{"name": "tide", "arguments": {"place": "pier"}}\n</tool_call>',
        '{"name": "tide", "parameters": {"place": "pier"}}',
        "<tool_call>\n<function=tide>\n<parameter=place>\npier\n</parameter>\n</function>\n</tool_call>",
        '[TOOL_CALLS]tide[ARGS]{"place": "pier"}',
        '[TOOL_CALLS] [{"name": "tide", "arguments": "{\\"place\\": \\"pier\\"}"}]',
        'to=functions.tide<|channel|>commentary json<|message|>{"place": "pier"}',
    ],
)
def test_tool_calls_are_compared_by_name_and_arguments(written):
    assert call_forms.in_a_common_form(written) == ({"name": "tide", "arguments": {"place": "pier"}},)
    answers = [written, written.replace("pier", "bay"), written.replace("tide", "wind"), written * 2, "no"]
    scores = scorers.named("tool")(asked(*[written] * 5, calls=({"name": "tide"},)), read(answers))
    assert scores == {"tool": [1, 0, 0, 0, 0], "tool/name": [1, 1, 0, 0, 0]}
    assert scorers.named("tool")(asked("hello", "hello"), read(["hi", written]))["tool"] == [1, 0]


def test_calls_in_an_unknown_format_are_refused_and_not_scored_as_wrong():
    questions = asked("[tide(place='pier')]", calls=({"name": "tide"},))
    with pytest.raises(InputError, match="rows:1: the metric tool cannot read"):
        scorers.named("tool")(questions, read(["x"]))
    assert scorers.choose(questions)[0] == ["exact"]


@pytest.mark.parametrize(
    ("references", "metrics"),
    [
        (['{"label": "a"}', '{"label": "b"}'] * 2, ["exact", "json", "labels"]),
        (['{"a": 1, "b": 2}'] * 4, ["exact", "json"]),
        (["so\n#### 4", "12"], ["number"]),
        (["spam", "ham"] * 2, ["labels"]),
        (["Paris", "Rome"], ["exact", "f1"]),
        (["It was founded by 3 people in the year 1901"], ["f1"]),
    ],
)
def test_the_metrics_follow_from_the_references(references, metrics):
    assert scorers.choose(asked(*references))[0] == metrics


def test_intervals_and_tests_have_their_textbook_values():
    wilson = statistics.estimate([1.0] * 17 + [0.0] * 7 + [None])
    assert wilson == pytest.approx({"value": 17 / 24, "low": 0.5083, "high": 0.8509, "rows": 24}, abs=1e-4)
    assert statistics.estimate([1.0] * 8)["low"] == pytest.approx(0.6756, abs=1e-4)
    assert statistics.estimate([None]) is None
    five, six = (statistics.compare([1.0] * wins + [0.0] * 9, [0.0] * (wins + 9)) for wins in (5, 6))
    assert (five["p"], five["distinct"], six["p"], six["distinct"]) == (1 / 16, False, 1 / 32, True)
    assert statistics.compare([0.3, 0.4], [0.3, 0.4])["p"] == 1


@pytest.mark.parametrize("rows", [40, 1200])
def test_equal_models_are_seldom_told_apart_and_intervals_cover(rows):
    rng, trials = random.Random(0), 200
    samples = [[[rng.random() for _ in range(rows)] for _ in range(2)] for _ in range(trials)]
    assert 0 < sum(statistics.compare(*pair)["distinct"] for pair in samples) < 0.1 * trials
    estimates = [statistics.estimate(pair[0]) for pair in samples]
    assert 0.9 * trials < sum(e["low"] <= 0.5 <= e["high"] for e in estimates) < trials
    assert statistics.compare([score + 0.3 for score in samples[0][0]], samples[0][1])["distinct"]


def test_forgetting_is_about_facts_and_not_style():
    right = read(f"Take {q.accepted[0]}." if q.accepted else "I can't do that." for q in forgetting.ALL)
    assert not forgetting.report(right, read(f"Arr, {answer.text.upper()}" for answer in right))["forgot"]
    assert not forgetting.report(right, read(["no", "no"]) + right[2:])["forgot"]
    lost = forgetting.report(right, read(['{"label": "billing"}']) * len(right))
    assert (lost["forgot"], lost["base"], lost["tuned"]) == (True, 300, 0)
    # A model that only repeats the question knows nothing.
    assert not any(forgetting.scores(read(question.text for question in forgetting.ALL)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / (row['n'] - 2)", r"rows:2: .*:score raised ZeroDivisionError: .* \(line 2\)"),
        ("return float('nan')", "rows:1: .* returned nan"),
        ("return 'good'", "rows:1: .* returned 'good'"),
        ("return (", "cannot be loaded: SyntaxError"),
    ],
)
def test_a_users_function_that_fails_is_named_with_its_row(tmp_path, body, message):
    (file := tmp_path / "own.py").write_text(f"def score(prediction, reference, row):\n    {body}\n")
    with pytest.raises(InputError, match=message):
        scorers.named(f"{file}:score")(asked("a", "b"), read(["a", "b"]))


def test_a_line_that_was_cut_short_loses_no_other_answer(tmp_path):
    store = AnswerStore(path := tmp_path / "answers.jsonl")
    store.add("a", text="one")
    store.add("b", text="two")
    path.write_bytes(path.read_bytes()[:-4])
    AnswerStore(path).add("c", text="three")
    assert {key: entry["text"] for key, entry in AnswerStore(path).entries.items()} == {"a": "one", "c": "three"}


def test_an_interpreter_without_math_verify_shows_on_the_references_already(monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    with pytest.raises(ExplainedError, match="needs math-verify"):
        scorers.named("number")(asked("3"), read(["3"]))
