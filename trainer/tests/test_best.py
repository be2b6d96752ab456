"""Metrics during training, the best checkpoint, and stopping early."""

import json
import shutil

import pytest
import torch

import tiny
from harness import LORA, Run
from tutti_trainer.checkpoint import best
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.model import hub, tuned
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import ExplainedError, InputError

COLORS = {"red": "cat", "green": "dog", "blue": "bird"}
ROWS = [
    {"prompt": f"{word} {color}:", "completion": f" {label}"} for word in tiny.WORDS for color, label in COLORS.items()
]


@pytest.fixture
def overfits(shop):
    """Its held-out rows share only their words with training's, so their loss falls and then rises."""
    return {
        **{"max_steps": 30, "learning_rate": 2e-2, "lr_scheduler_type": "constant", "per_device_train_batch_size": 4},
        **{"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 5, "save_total_limit": 1},
        "load_best_model_at_end": True,
        "tutti": {"eval_data": shop.rows(tiny.pairs(8, seed=1, most=4))},
    }


def lowest(run):
    return min((event["eval_loss"], event["step"]) for event in run.of("metrics") if "eval_loss" in event)


def same_weights(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def test_the_model_is_the_best_step_even_off_the_saving_schedule(shop, llama, overfits):
    rows = tiny.pairs(4, most=4)
    run = shop.train(llama, rows, **overfits)
    loss, step = lowest(run)
    summary = run.of("done")[0]["summary"]
    assert 2 < step < 24
    assert (summary["best_step"], summary["eval_loss_after"]) == (step, loss)
    assert summary["best"] == {"metric": "eval_loss", "value": loss, "step": step, "lower_is_better": True}
    assert {path.name for path in run.folder.glob("checkpoint-*")} == {f"checkpoint-{step}", "checkpoint-30"}
    short = shop.train(llama, rows, **{**overfits, "max_steps": step, "load_best_model_at_end": False})
    assert same_weights(run.weights, short.weights)


def test_stopping_early_and_the_best_step_survive_a_restart(shop, llama, overfits):
    rows, keys = tiny.pairs(4, most=4), {**overfits, "early_stopping_patience": 3, "save_steps": 1}
    calm = shop.train(llama, rows, **{**keys, "save_total_limit": None})
    step = lowest(calm)[1]
    assert calm.of("done")[0]["step"] == step + 6
    assert f"stopped early, at step {step + 6} of 30" in calm.notices

    def resumed(*kept):
        folder = shop.path("out")
        for number in kept:
            shutil.copytree(calm.folder / f"checkpoint-{number}", folder / f"checkpoint-{number}")
        return shop.train(llama, rows, **keys, output_dir=folder, resume_from_checkpoint=True)

    # A checkpoint names the best by its path, which a folder that was moved no longer has.
    shutil.move(calm.folder, moved := shop.path("moved"))
    calm = Run(moved)
    again = resumed(step, step + 3)
    assert again.of("done")[0]["step"] == step + 6
    assert same_weights(again.weights, calm.weights)
    with pytest.raises(ExplainedError, match=r"load_best_model_at_end cannot load .*: it is gone"):
        resumed(step + 3)


def test_patience_counts_as_in_transformers(tmp_path):
    scoring, found, waits = config.Scoring(best_metric="m", greater_is_better=True, patience=2, threshold=0.1), {}, []
    for step, value in enumerate([0.5, 0.55, 0.7, 0.7, float("nan")], 1):
        best.update(found, scoring, {"m": value, "eval_loss": 1}, tmp_path, step)
        waits.append((found["step"], best.is_out_of_patience(found, scoring)))
    assert waits == [(1, False), (2, False), (3, False), (3, False), (3, True)]


LEARNS = {"max_steps": 40, "learning_rate": 1e-2, "eval_strategy": "steps", "eval_steps": 20}


def test_a_run_ends_with_a_comparison_that_changes_no_weight(shop, llama):
    keys = {**LEARNS, "max_steps": 400, "eval_steps": 400, "logging_steps": 400, "learning_rate": 3e-3}
    run, quiet = (shop.train(llama, ROWS, **keys, tutti={"holdout": 9, "compare": on}) for on in (True, False))
    comparison = run.of("done")[0]["summary"]["comparison"]
    before, after = (result["metrics"]["accuracy"]["value"] for result in comparison["results"])
    assert (comparison["rows"], before) == (9, 0)
    assert after > 0.7
    assert comparison["comparisons"][0]["distinct"]
    assert "comparison" not in quiet.of("done")[0]["summary"]
    assert same_weights(run.weights, quiet.weights)


def check_answers_are_the_saved_models(shop, model):
    """The adapter starts out random and stays so, which makes the answers before training those of the result."""
    rows = tiny.pairs(4, most=2)
    keys = {**LORA, "init_lora_weights": False, "learning_rate": 0, "max_steps": 1, "save_strategy": "epoch"}
    keys["tutti"] = {"eval_data": shop.rows(rows), "metrics": "f1"}
    run, spec = shop.train(model, rows, **keys), config.parse(shop.resolve(model, rows)).model
    asked = json.loads((run.folder / "checkpoint-1/checkpoint.json").read_text())["progress"]["loop"]["baseline"][
        "rows"
    ]
    cpu, tokenizer = torch.device("cpu"), hub.load_tokenizer(spec)
    stops = json.loads((run.folder / "generation_config.json").read_text())["eos_token_id"]
    decoder = Decoder(tuned.describe(spec, str(run.folder)).load(torch.float32, cpu), stops, cpu)
    limit = 2 * max(len(tokenizer.encode(row["completion"])) for row in rows) + 8
    saved = dict(decoder.tokens([tokenizer.encode(row["prompt"]) for row in rows], limit))
    assert asked == [saved[number] for number in range(len(rows))]
    assert any(len(tokens) > 1 for tokens in asked)


@pytest.mark.parametrize("name", ["llama", "qwen3_5_moe", "gemma4", "gpt_oss", "nemotron_h", "qwen4"])
def test_trainings_kernels_answer_as_the_saved_model_does(shop, models, name):
    check_answers_are_the_saved_models(shop, models(name))


def test_the_gpus_kernels_answer_as_the_saved_model_does(gpu, llama):
    check_answers_are_the_saved_models(gpu, llama)


def test_a_very_short_run_spends_nothing_on_a_comparison(shop, llama):
    assert "comparison" not in shop.train(llama, ROWS, max_steps=2, tutti={"holdout": 9}).of("done")[0]["summary"]


def test_a_metric_that_cannot_be_taken_stops_the_run_before_it_trains(shop, llama):
    with pytest.raises(InputError, match="recall/cow is not taken"):
        shop.train(llama, ROWS, **LEARNS, metric_for_best_model="recall/cow", tutti={"holdout": 9})
    with pytest.raises(InputError, match="the reference has no number"):
        shop.train(llama, ROWS, **LEARNS, tutti={"holdout": 9, "metrics": "number"})


@pytest.mark.slow
def test_metrics_and_the_best_model_do_not_depend_on_the_ranks(shop, llama, models, overfits):
    # Five rows give the ranks shares of different sizes.
    scored = {"tutti": {"eval_data": shop.rows(ROWS[:5]), "metrics": ["f1", "labels"]}, **LEARNS, "eval_steps": 5}
    cases = {
        "ddp": (llama, ROWS, scored | LORA),
        "fsdp": (llama, ROWS, scored | {"fsdp": "full_shard", "eval_on_start": False}),
        "hybrid": (models("lfm2"), ROWS, scored | LORA | {"fsdp": "full_shard", "max_steps": 10}),
        "best ddp": (llama, tiny.pairs(4, most=4), overfits),
        "best fsdp": (llama, tiny.pairs(4, most=4), overfits | {"fsdp": "full_shard"}),
    }
    resolved = {
        name: shop.resolve(model, rows, **keys | {"per_device_train_batch_size": 2})
        for name, (model, rows, keys) in cases.items()
    }
    for name, spread in shop.train_on_ranks(2, resolved).items():
        model, rows, keys = cases[name]
        alone = shop.train(model, rows, **keys | {"per_device_train_batch_size": 4})
        assert spread.series("eval_f1") == alone.series("eval_f1"), name
        assert spread.series("eval_loss") == pytest.approx(alone.series("eval_loss"), rel=0.02), name
        if name == "fsdp":
            assert spread.series("eval_accuracy")[-1] > spread.series("eval_accuracy")[0]
        if name.startswith("best"):
            step = spread.of("done")[0]["summary"]["best_step"]
            assert step == lowest(alone)[1]
            for key, weight in alone.weights.items():
                torch.testing.assert_close(spread.weights[key], weight, atol=0.02, rtol=0)
