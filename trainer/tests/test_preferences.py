"""DPO, KTO and ORPO, against TRL's trainers and against themselves."""

import json
import math
import random
import shutil

import pytest
import torch

import tiny
import trl_peer
from harness import LORA
from tutti_trainer.spec.errors import InputError
from tutti_trainer.training.passes import Passes

LN2 = math.log(2)
STEPS = {
    "max_steps": 10,
    "learning_rate": 1e-3,
    "per_device_train_batch_size": 4,
    "train_sampling_strategy": "sequential",
}
REWARDS = ("rewards/chosen", "rewards/rejected", "rewards/margins", "logps/chosen", "logps/rejected")


def pairs(count, seed=0):
    rng = random.Random(seed)
    return [
        {"prompt": row["prompt"], "chosen": row["completion"], "rejected": f" {tiny.sentence(rng, 9)} 42"}
        for row in tiny.pairs(count, seed)
    ]


def labelled(count):
    return [row | {"label": number % 3 != 1} for number, row in enumerate(tiny.pairs(count, seed=3))]


def as_chat(row):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return {name: [{"role": role, "content": row[name].strip()}] for name, role in roles.items()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """TRL's ORPO always adds a start token, and its DPO only if the tokenizer does."""
    return tiny.model(tmp_path_factory.mktemp("bos"), words=tiny.tokenizer(adds_bos=True))


def agree(run, theirs, names):
    for name in names:
        assert len(theirs(name)) >= 5, name
        assert run.series(name) == pytest.approx(theirs(name), abs=1e-3, rel=1e-3), name


@pytest.mark.parametrize(
    ("objective", "rows", "lora", "keys"),
    [
        ("dpo", pairs(16), True, {}),
        ("dpo", pairs(16), False, {"beta": 0.3, "max_length": 20}),
        ("dpo", [as_chat(row) for row in pairs(16)], True, {"loss_type": ["hinge"]}),
        ("dpo", pairs(16), True, {"loss_type": ["ipo"]}),
        ("dpo", pairs(16), True, {"loss_type": ["sigmoid_norm"], "beta": 1.0}),
        ("dpo", pairs(16), True, {"loss_type": ["robust"], "label_smoothing": 0.2}),
        ("dpo", pairs(16), True, {"loss_type": ["sigmoid", "sft"], "loss_weights": [0.7, 0.2]}),
        ("kto", labelled(16), False, {"desirable_weight": 1.5, "undesirable_weight": 2.0}),
        ("dpo", pairs(16), True, {"loss_type": ["apo_zero", "apo_down"], "loss_weights": [1.0, 0.3]}),
        ("kto", labelled(16), True, {"loss_type": "apo_zero_unpaired"}),
        ("orpo", pairs(16), True, {"beta": 0.5}),
        ("orpo", pairs(16), False, {}),
    ],
)
def test_ten_steps_match_trl(shop, model, objective, rows, lora, keys):
    theirs = trl_peer.history(trl_peer.trainer(objective, model, rows, shop.path("trl"), lora=lora, **STEPS, **keys))
    named = {"tutti": {"objective": "orpo"}} if objective == "orpo" else {}
    run = shop.train(model, rows, **(LORA if lora else {}), **STEPS, **keys, **named)
    own = {"dpo": (), "kto": ("kl",), "orpo": ("nll_loss", "log_odds_ratio", "log_odds_chosen", "rewards/accuracies")}
    agree(run, theirs, ("loss", "grad_norm", *REWARDS, *own[objective]))
    assert max(run.losses) - min(run.losses) > 0.01
    if objective == "kto" and not lora:
        assert max(run.series("kl")) > 0


def test_rows_without_a_prompt_are_split_where_trl_splits_them(shop, model):
    whole = [{side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in pairs(16)]
    theirs = trl_peer.history(trl_peer.trainer("dpo", model, whole, shop.path("trl"), lora=True, **STEPS))
    agree(shop.train(model, whole, **LORA, **STEPS), theirs, ("loss", "logps/chosen"))


@pytest.mark.parametrize("keys", [LORA, LORA | {"use_dora": True, "lora_modules_to_save": ["norm"]}])
def test_the_reference_of_a_tuned_adapter_is_that_adapter(shop, llama, keys):
    tuned = shop.train(llama, tiny.pairs(16), max_steps=8, learning_rate=2e-2, **keys)
    run = shop.train(str(tuned.folder), pairs(16), **STEPS)
    assert run.losses[0] == pytest.approx(LN2, abs=1e-6)
    assert "the reference is the model with the adapter that this run starts from" in run.notices
    peer = trl_peer.trainer("dpo", llama, pairs(16), shop.path("trl"), adapter=tuned.folder, **STEPS)
    agree(run, trl_peer.history(peer), ("loss", "rewards/margins", "logps/chosen"))


@pytest.mark.parametrize("keys", [{}, {"load_in_4bit": True}, {"lora_target_modules": ["q_proj", "lm_head"]}])
def test_dpo_leaves_ln_2_and_prefers_held_out_answers(shop, models, keys):
    """With dropout on, or with a reference that moves along, the first loss is off or the rest stay at it."""
    own = {"max_steps": 12, "learning_rate": 1e-2, "lora_dropout": 0.3, "tutti": {"eval_data": shop.rows(pairs(12, 1))}}
    run = shop.train(models("qwen2"), pairs(64), **LORA | own | keys)
    assert run.losses[0] == pytest.approx(LN2, abs=1e-6)
    assert run.losses[-1] < 0.6
    headline = run.of("done")[0]["summary"]["headline"]
    assert (headline["name"], headline["before"]) == ("rewards/accuracies", 0)
    assert headline["after"] > 0.7


@pytest.mark.slow
def test_the_gpus_path_gives_the_same_losses(gpu, llama, monkeypatch):
    keys = {**LORA, **STEPS, "max_steps": 3, "per_device_train_batch_size": 2, "loss_type": "ipo"}
    on_gpu = gpu.train(llama, pairs(4), **keys)
    assert on_gpu.of("start")[0]["setup"]["kernels"]["attention"] == "flash"
    monkeypatch.undo()
    assert on_gpu.losses == pytest.approx(gpu.train(llama, pairs(4), use_cpu=True, **keys).losses, rel=1e-3)


CASES = {
    "dpo": (pairs(18), {"loss_type": ["sigmoid", "sft"], **LORA}),
    "dpo-sharded": (pairs(18), {"fsdp": "full_shard"}),
    "kto": (labelled(18), {"learning_rate": 2e-3}),
    "kto-sharded": (pairs(9), {"tutti": {"objective": "kto"}, "fsdp": "full_shard", **LORA}),
    "orpo": (pairs(18), {"tutti": {"objective": "orpo"}, **LORA}),
}


@pytest.mark.cpu
def test_ranks_and_micro_batches_change_nothing(shop, llama):
    def keys(own):
        # A step of one row leaves a rank with none.
        tutti = {"holdout": 1, **own.get("tutti", {})}
        return {"max_steps": 7, "learning_rate": 1e-3, "eval_steps": 3, **own, "tutti": tutti}

    split = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}
    recipes = {name: shop.resolve(llama, rows, **keys(own), **split) for name, (rows, own) in CASES.items()}
    for name, spread in shop.train_on_ranks(2, recipes).items():
        alone = shop.train(llama, CASES[name][0], **keys(CASES[name][1]))
        for series in ("loss", "grad_norm", "rewards/chosen", "eval_loss"):
            assert len(alone.series(series)) >= 3
            assert spread.series(series) == pytest.approx(alone.series(series), rel=2e-3, abs=1e-5), (name, series)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["dpo", "kto", "orpo"])
def test_a_resume_in_a_later_epoch_gives_the_same_bits(shop, llama, name):
    rows, own = CASES[name]
    keys = {"max_steps": 9, "learning_rate": 1e-3, "save_strategy": "steps", "save_steps": 4, **own}
    whole = shop.train(llama, rows, **keys)
    checkpoint = shutil.copytree(whole.folder / "checkpoint-4", shop.path("checkpoint"))
    resumed = shop.train(llama, rows, resume_from_checkpoint=checkpoint, **keys)
    assert resumed.losses == whole.losses[4:]
    assert all(torch.equal(tensor, resumed.weights[key]) for key, tensor in whole.weights.items())
    with pytest.raises(InputError, match=r"changed beta \(was 0.1, is 0.2\)"):
        shop.train(llama, rows, resume_from_checkpoint=checkpoint, beta=0.2, **keys)


def test_each_rows_reference_is_computed_once_for_all_epochs(shop, llama, monkeypatch):
    computed, log_probs = [], Passes.log_probs

    def counting(self, work, **options):
        computed.extend(work.groups)
        return log_probs(self, work, **options)

    monkeypatch.setattr(Passes, "log_probs", counting)
    assert len(shop.train(llama, pairs(18), num_train_epochs=3, **LORA).losses) == 9
    assert len(computed) == len(set(computed)) == 18


def test_orpo_can_leave_the_prompts_out(shop, llama):
    keys = {"max_steps": 1, "train_sampling_strategy": "sequential"}
    orpo = {"tutti": {"objective": "orpo"}, **keys}
    answers = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in pairs(8)]
    with_prompts = shop.train(llama, pairs(8), **orpo)
    assert "ORPO also learns the prompts" in with_prompts.notices
    assert with_prompts.series("nll_loss") == pytest.approx(
        shop.train(llama, answers, completion_only_loss=False, **keys).losses
    )
    without = shop.train(llama, pairs(8), completion_only_loss=True, **orpo)
    assert without.series("nll_loss") == pytest.approx(shop.train(llama, answers, **keys).losses)


USER, GOOD, BAD = ({"role": r, "content": c} for r, c in (("user", "cat"), ("assistant", "red"), ("assistant", "sea")))
ASKED = "<|im_start|>user\ncat<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [USER], "chosen": [GOOD], "rejected": [BAD]},
        {"chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"prompt": "cat", "chosen": [USER, GOOD], "rejected": [USER, BAD], "messages": [USER, GOOD]},
        {"Question": "cat", "Chosen": "red", "Rejected": "sea"},
        {"prompt": json.dumps([USER]), "chosen": json.dumps([GOOD]), "rejected": json.dumps([BAD])},
        {
            "conversations": [{"from": "human", "value": "cat"}],
            "chosen": {"from": "gpt", "value": "red"},
            "rejected": BAD,
        },
    ],
)
def test_the_shapes_of_preference_data_give_the_same_tokens(shop, llama, row):
    assert shop.marked(llama, [row], beta=0.1) == [f"{ASKED}[red<|im_end|>\n]", f"{ASKED}[sea<|im_end|>\n]"]


def test_rows_that_teach_nothing_are_counted_and_no_loss_is_nan(shop, llama):
    long = " ".join(["cat"] * 30)
    rows = [
        {"prompt": "cat:", "chosen": " red", "rejected": " red"},
        {"prompt": long, "chosen": " red", "rejected": " sea"},
        {"prompt": "cat:", "chosen": f" {long} red", "rejected": f" {long} sea"},
        {"prompt": "cat:", "chosen": f" {long}", "rejected": " sea"},
        {"prompt": "dog:", "chosen": " red", "rejected": " sea"},
    ]
    run = shop.train(llama, rows, max_length=16, max_steps=3, loss_type="ipo", **LORA)
    assert "chosen and rejected are the same: 1 (first: " in run.notices
    assert "nothing to train on within max_length 16: 2 (first: " in run.notices
    data = run.of("data")[0]["data"]
    assert (data["rows"], data["truncated_rows"], data["split_rows"], data["objective"]) == (2, 1, 0, "dpo")
    assert all(map(math.isfinite, run.losses))


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([*pairs(1), {"prompt": "a", "chosen": "b"}], {}, r"rows.jsonl:2: the field 'rejected' is missing"),
        ([{"chosen": "cat", "rejected": "dog"}], {}, r"rows.jsonl:1: the row has no prompt"),
        ([{"prompt": "a", "chosen": "b", "rejected": "b"}], {}, r"no row is left to train on: rows skipped because"),
        (tiny.pairs(2), {"beta": 0.1}, r"rows.jsonl:1: the field 'chosen' is missing"),
        ([row | {"label": False} for row in tiny.pairs(3)], {}, r"all 3 rows have the label false"),
        ([row | {"label": True} for row in tiny.pairs(3)], {"beta": 0.1}, r"all 3 rows have the label true"),
        ([*labelled(2), tiny.pairs(1)[0] | {"label": "maybe"}], {}, r"rows.jsonl:3: the field 'label' must be true or"),
    ],
)
def test_bad_rows_are_named(shop, llama, rows, keys, message):
    with pytest.raises(InputError, match=message):
        shop.examples(llama, rows, **keys)


def test_the_rows_choose_the_objective_and_its_learning_rate(shop, llama):
    run = shop.train(llama, pairs(4), max_steps=1)
    assert (
        "the objective is DPO, because the rows have chosen and rejected answers; learning_rate is 1e-06" in run.notices
    )
    assert run.series("learning_rate") == [1e-6]
    both = shop.train(llama, [{"chosen": [USER, GOOD], "rejected": [USER, BAD], "messages": [USER, GOOD]}], max_steps=1)
    assert "to train on those, set tutti.objective: dpo" in both.notices
    assert both.series("learning_rate") == [2e-5]


def test_kto_says_when_its_labels_are_uneven_or_sorted(shop, llama):
    rows = [row | {"label": number < 8} for number, row in enumerate(tiny.pairs(32))]
    run = shop.train(llama, rows, max_steps=2)
    assert "8 answers are good and 24 bad; a desirable_weight of 3 to 4 balances them" in run.notices
    assert "sorted by label" in run.notices
    assert run.losses[0] == 0.5
    assert [len(run.series(name)) for name in REWARDS[:3]] == [1, 1, 0]


@pytest.mark.slow
def test_preview_check_and_eval_understand_pairs(shop, llama):
    keys = {"max_steps": 12, "learning_rate": 5e-3, "tutti": {"holdout": 12, "name": "pairs"}, **LORA}
    recipe = shop.recipe_file(llama, pairs(64), **keys)
    shown = shop.json("preview", recipe, "--rows", 1)
    assert [(row["role"], row["trained"]) for row in shown] == [
        (side, [pairs(1)[0][side] + "<|im_end|>"]) for side in ("chosen", "rejected")
    ]
    assert shop.json("check", recipe)["data"]["objective"] == "dpo"
    assert "Held-out rows: rewards/accuracies 0.0000 before" in shop.tutti("run", recipe).stdout
    report = shop.json("eval", "pairs")
    base, tuned = (result["metrics"]["preference"]["value"] for result in report["results"])
    assert (report["metric"], report["rows"]) == ("preference", 12)
    assert {row["rejected"].strip() for row in report["answers"]} <= {row["rejected"].strip() for row in pairs(64)}
    status = shop.json("status", "pairs")
    assert (status["leading"]["name"], status["best"]["metric"]) == ("rewards/accuracies", "eval_rewards/accuracies")
    assert tuned > base

    answers = [{"prompt": row["prompt"], "completion": row["rejected"]} for row in pairs(64)]
    shop.tutti("run", shop.recipe_file(llama, answers, **keys | {"tutti": {"name": "sft"}}))
    report = shop.json("eval", "sft", "pairs", "--data", shop.rows(pairs(12, 1)))
    _, sft, tuned = (result["metrics"]["preference"]["value"] for result in report["results"])
    assert tuned > sft
