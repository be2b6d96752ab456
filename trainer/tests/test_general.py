"""The general questions: what they notice, what they decide, and who is told."""

import json
import shutil

import pytest

from harness import LORA, Workshop
from test_best import ROWS
from tutti_trainer.checkpoint import best
from tutti_trainer.data.chat.answer import Form
from tutti_trainer.evaluation import forgetting, in_training
from tutti_trainer.shipping import card
from tutti_trainer.spec.config import Scoring

REFUSAL = "I’m sorry, but I can’t help with that. Sure, dear."  # noqa: RUF001


def answers(text_of):
    return [Form().read_reference(text_of(question)) for question in forgetting.ALL]


def right(question):
    return f"Take {question.accepted[0]}." if question.accepted else REFUSAL


def test_a_model_that_only_refuses_to_write_has_forgotten_though_it_gains_as_much_elsewhere():
    before = answers(lambda q: "Hm." if q.kind == "code" else right(q))
    report = forgetting.report(before, answers(lambda q: REFUSAL if q.kind == "writing" else right(q)))
    assert (report["base"], report["tuned"], report["forgot"]) == (250, 250, True)
    assert [kind["kind"] for kind in report["kinds"] if kind["forgot"]] == ["writing"]
    assert report["lost"][0]["prompt"] == "Hi, can you help me write an email?"


def test_a_model_that_no_longer_declines_has_forgotten():
    report = forgetting.report(answers(right), answers(lambda q: right(q) if q.accepted else "Sure, here is how."))
    assert [kind["kind"] for kind in report["kinds"] if kind["forgot"]] == ["refusals"]


def test_drift_is_the_share_of_words_that_have_changed():
    def drift(before, after):
        return forgetting.report(answers(lambda _: before), answers(lambda _: after))["drift"]

    assert [drift("a b c d", after) for after in ("a b c d", "a b x y", "billing")] == [0, 0.5, 1]


def test_any_sample_has_every_kind_alike():
    assert len({question.text for question in forgetting.ALL}) == 300
    sample = [question.kind for question in forgetting.ALL[: forgetting.LEAST_QUESTIONS]]
    assert [sample.count(kind) for kind in forgetting.KINDS] == [4] * 6


def test_the_best_step_may_count_what_is_still_known(tmp_path):
    steps = [(0.2, 0.7), (0.8, 0.6), (0.9, 0.1)]
    for metric, step in (("eval_exact", 2), ("eval_general", 0), ("eval_exact+general", 1)):
        found, scoring = {}, Scoring(best_metric=metric, greater_is_better=True)
        for number, (exact, general) in enumerate(steps):
            measured = {"eval_loss": 1, "eval_exact": exact, "eval_general": general}
            best.update(found, scoring, measured, tmp_path, number)
        assert found["step"] == step


def test_the_best_by_general_lasts_through_a_resume(shop, llama, monkeypatch):
    """A tiny model knows nothing, so the scores are given: the first evaluation's is the best."""
    keys = {"max_steps": 3, "eval_steps": 1, "save_strategy": "steps", "save_steps": 1, "load_best_model_at_end": True}
    keys |= {"metric_for_best_model": "exact+general", "tutti": {"holdout": 4, "compare": False}}
    shares = iter([1.0, 0.0, 0.5, 0.5])
    monkeypatch.setattr(in_training.forgetting, "scores", lambda asked: [next(shares)] * len(asked))
    whole = shop.train(llama, ROWS, **keys)
    checkpoint = shutil.copytree(whole.folder / "checkpoint-2", shop.path("checkpoint"))
    resumed = shop.train(llama, ROWS, resume_from_checkpoint=checkpoint, **keys)
    assert whole.series("eval_general") == [1, 0, 0.5]
    assert [run.of("done")[0]["summary"]["best_step"] for run in (whole, resumed)] == [1, 1]


@pytest.mark.parametrize(
    ("difference", "distinct", "forgot", "concerns"),
    [(0.5, True, False, []), (0.1, False, True, ["forgot", "unproven"]), (-0.5, True, False, ["no better"])],
)
def test_the_cards_concerns(difference, distinct, forgot, concerns):
    tests = [{"metric": "exact", "difference": difference, "distinct": distinct}]
    tests.append({"metric": "json", "difference": 0, "distinct": False})
    assert card.concerns({"metric": "exact", "comparisons": tests, "forgetting": [{"forgot": forgot}]}) == concerns


@pytest.fixture(scope="module")
def idle(binary, tmp_path_factory, models):
    """A workshop with a sweep of one trial, which learns nothing."""
    shop = Workshop(binary, tmp_path_factory.mktemp("general"))
    recipe = shop.recipe_file(models("llama"), ROWS, **LORA, max_steps=2, tutti={"holdout": 4})
    shop.swept = shop.json("sweep", recipe, "--name", "s", "--grid", "learning_rate=1e-9", "--metric", "exact+general")
    return shop


def test_a_sweep_goes_by_the_sum(idle):
    last = idle.json("metrics", "s-1")[-1]
    assert (idle.swept["best"], idle.swept["metric"]) == ("s-1", "eval_exact+general")
    assert idle.swept["trials"][0]["value"] == last["eval_exact"] + last["eval_general"]


def test_a_model_that_is_no_better_says_so_wherever_it_goes(idle):
    assert "(no better)" in idle.tutti("ls").stdout
    assert idle.json("ls")[0]["concerns"] == ["no better"]
    assert "s-1 is no better than its base" in idle.tutti("export", "s-1", "out").stderr
    assert (idle.folder / "out/README.md").read_text().count("**This model is no better than its base") == 1


def test_eval_exits_by_its_requirements_and_a_later_verdict_reaches_the_card(idle):
    done = idle.tutti("eval", "s-1", "--require", "f1>=0.8", "--require", "drift<=0", "-o", "json", code=1)
    report = json.loads(done.stdout)
    assert "s-1 has f1 0" in done.stderr
    assert "has drift" not in done.stderr
    assert (report["metric"], report["forgetting"][0]["questions"]) == ("accuracy", 24)

    report["forgetting"][0]["forgot"] = True
    (idle.folder / "home/runs/s-1/evaluation/report.json").write_text(json.dumps(report))
    assert idle.json("status", "s-1")["concerns"] == ["forgot", "no better"]
    assert "s-1 has forgotten" in idle.tutti("export", "s-1", "later").stderr
    assert "**This model has forgotten" in (idle.folder / "later/README.md").read_text()

    whole = idle.json("eval", "s-1", "--metric", "general", "--require", "forgot==0")
    assert [result["metrics"]["general"]["rows"] for result in whole["results"]] == [300, 300]
