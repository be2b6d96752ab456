"""Reward models and classifiers, against TRL and transformers, and through every command that takes their results."""

import json
import shutil

import peft
import pytest
import torch
import transformers

import tiny
import trl_peer
from harness import LORA, Run
from tutti_trainer.evaluation.reward_model import RewardModel
from tutti_trainer.model import base
from tutti_trainer.model.tuned import named
from tutti_trainer.shipping import merging
from tutti_trainer.spec.errors import InputError

Classifier = transformers.AutoModelForSequenceClassification
TEXTS = tiny.pairs(24)
PAIRS = [
    {"prompt": r["prompt"], "chosen": r["completion"] + " cat", "rejected": r["completion"] + " dog"} for r in TEXTS
]
ANIMALS = ("dog", "cat", "bird")
LABELLED = [{"text": f"{r['prompt']} {ANIMALS[n % 3]}", "label": ANIMALS[n % 3]} for n, r in enumerate(TEXTS)]
KEYS = {
    "max_steps": 3,
    "learning_rate": 5e-3,
    "per_device_train_batch_size": 4,
    "train_sampling_strategy": "sequential",
}
REWARD, CLASSIFY = ({**KEYS, "tutti": {"objective": name}} for name in ("reward", "classify"))


def as_chats(pair):
    """Whole chats, in which the token that pads also ends each turn."""
    asked = {"role": "user", "content": pair["prompt"]}
    return {side: [asked, {"role": "assistant", "content": pair[side]}] for side in ("chosen", "rejected")}


def with_head(folder, model, labels=1):
    torch.manual_seed(1)
    Classifier.from_pretrained(model, num_labels=labels).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    return str(folder)


def summed_loss(model, tokenizer, rows):
    inputs = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
    return model(**inputs, labels=torch.tensor([model.config.label2id[row["label"]] for row in rows])).loss


@pytest.mark.parametrize(
    ("rows", "lora", "keys"),
    [
        ([pair | {"margin": n / 10} for n, pair in enumerate(PAIRS)], False, {"center_rewards_coefficient": 0.01}),
        (list(map(as_chats, PAIRS)), True, {"max_length": 32}),
        ([{"chosen": row["prompt"], "rejected": row["completion"]} for row in TEXTS], False, {}),
    ],
    ids=["margins", "chats", "no prompt"],
)
def test_ten_steps_of_a_reward_model_match_trl(shop, llama, rows, lora, keys):
    model, keys = with_head(shop.path("model"), llama), {**KEYS, "max_steps": 10, "learning_rate": 1e-3, **keys}
    theirs = trl_peer.history(trl_peer.trainer("reward", model, rows, shop.path("trl"), lora=lora, **keys))
    run = shop.train(model, rows, tutti={"objective": "reward"}, **keys, **(LORA if lora else {}))
    assert bool(run.of("data")[0]["data"]["dropped_rows"]) == lora
    for name in ("loss", "grad_norm", "accuracy", "margin", "mean_reward"):
        assert len(theirs(name)) == 10
        assert run.series(name) == pytest.approx(theirs(name), abs=1e-3, rel=1e-3), name


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("llama", {}),
        ("gpt2", {"attn_implementation": "eager"}),
        # transformers 26160: the head passes for one more linear layer.
        ("llama", {**LORA, "lora_target_modules": "all-linear", "lora_modules_to_save": ["score"]}),
        ("qwen2", {**LORA, "add_special_tokens": ["bird"], "lora_target_modules": ["q_proj", "score"]}),
    ],
)
def test_transformers_loads_a_classifier_and_gives_its_held_out_loss(shop, models, family, keys):
    own = {"objective": "classify", "eval_data": shop.rows(LABELLED[:7])}
    run = shop.train(models(family), LABELLED, **CLASSIFY | keys | {"tutti": own})
    assert run.losses[0] == pytest.approx(torch.tensor(3).log().item())
    folder = run.folder
    if keys.get("use_peft"):
        merging.merge(named(models(family)), str(run.folder), folder := shop.path("merged"))
    model, report = Classifier.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    assert model.config.id2label == dict(enumerate(sorted(ANIMALS)))
    loss = summed_loss(model, transformers.AutoTokenizer.from_pretrained(folder), LABELLED[:7]).item()
    assert run.series("eval_loss")[-1] == pytest.approx(loss, rel=1e-4)
    assert loss != pytest.approx(run.losses[0], rel=1e-2)


def test_a_reward_adapter_loads_as_trls_does_and_serves_grpo(shop, llama, tmp_path):
    """With a pad token of its own, the score is read at the stop token, which GRPO's completions lack."""
    own = {"objective": "reward", "eval_data": shop.rows(PAIRS[:1])}
    run = shop.train(llama, PAIRS, **REWARD | LORA | {"tutti": own, "pad_token": "<|unused0|>"})
    tokenizer, pair = transformers.AutoTokenizer.from_pretrained(run.folder), PAIRS[0]
    texts = [pair["prompt"] + pair[side] + tokenizer.eos_token for side in ("chosen", "rejected")]
    options = {"num_labels": 1, "pad_token_id": tokenizer.pad_token_id}
    for kind in (Classifier, peft.AutoPeftModelForSequenceClassification):
        scores = kind.from_pretrained(run.folder, **options)(
            **tokenizer(texts, padding=True, return_tensors="pt")
        ).logits
        assert (scores[0] - scores[1]).item() == pytest.approx(run.series("eval_margin")[-1], rel=1e-3)
    reward = RewardModel(str(run.folder), torch.device("cpu"), trust_remote_code=False)
    assert reward([pair["prompt"]] * 2, [pair["chosen"], pair["rejected"]]) == pytest.approx(
        scores[:, 0].tolist(), rel=1e-3
    )
    keys = {"reward_model_name_or_path": run.folder, "num_generations": 4, "max_completion_length": 3, "max_steps": 1}
    assert shop.train(llama, [{"prompt": row["prompt"]} for row in TEXTS], **keys).series("reward_std")[0] > 0


@pytest.mark.cpu
def test_ranks_and_layouts_change_nothing(shop, llama, models):
    # The second step has one row, which leaves a rank with none. A reward's head has too few rows for both ranks.
    cases = {
        "ddp": (llama, LABELLED[:5], CLASSIFY | LORA),
        "fsdp": (llama, PAIRS[:5], REWARD | {"fsdp": "full_shard"}),
        "4-bit": (llama, PAIRS[:5], REWARD | LORA | {"fsdp": "full_shard", "load_in_4bit": True}),
        "experts": (models("qwen3_moe"), LABELLED[:5], CLASSIFY),
        "wide": (llama, PAIRS[:5], REWARD | LORA),
    }
    halved = {"per_device_train_batch_size": 2}
    spread = {"wide": {"context_parallel_size": 2}, "experts": {"expert_parallel_size": 2, **halved}}
    recipes = {n: shop.resolve(model, rows, **keys | spread.get(n, halved)) for n, (model, rows, keys) in cases.items()}
    for name, run in shop.train_on_ranks(2, recipes).items():
        model, rows, keys = cases[name]
        alone = shop.train(model, rows, **keys)
        assert "each rank first loads all" not in run.notices
        for series in ("loss", "grad_norm", "accuracy"):
            assert run.series(series) == pytest.approx(alone.series(series), rel=1e-3), (name, series)
        assert {key: weight.shape for key, weight in run.weights.items()} == {
            k: w.shape for k, w in alone.weights.items()
        }


@pytest.mark.cpu
def test_a_resume_is_exact_and_a_result_goes_on_training(shop, llama):
    keys = CLASSIFY | LORA | {"save_strategy": "steps", "save_steps": 1}
    whole = shop.train(llama, LABELLED, **keys)
    checkpoint = shutil.copytree(whole.folder / "checkpoint-1", shop.path("checkpoint"))
    resumed = shop.train(llama, LABELLED, resume_from_checkpoint=checkpoint, **keys)
    assert all(torch.equal(resumed.weights[name], weight) for name, weight in whole.weights.items())

    def from_adapter(folder, rows, objective="classify"):
        own = {"objective": objective, "adapter": folder}
        return shop.train(llama, rows, **KEYS | {"max_steps": 1, "learning_rate": 0, "tutti": own})

    # Fewer labels keep their places in the head.
    again = from_adapter(whole.folder, [row for row in LABELLED if row["label"] != "bird"])
    assert all(torch.equal(again.weights[name], weight) for name, weight in whole.weights.items())
    assert json.loads((again.folder / "provenance.json").read_text())["data"]["labels"] == sorted(ANIMALS)
    with pytest.raises(InputError, match="has a head for bird, cat, dog, and not the label 'fish'"):
        from_adapter(whole.folder, [*LABELLED, {"text": "sea", "label": "fish"}])
    with pytest.raises(InputError, match="scores texts, and SFT trains one to write"):
        from_adapter(whole.folder, TEXTS, "sft")
    talking = shop.train(llama, TEXTS, **KEYS | LORA)
    assert from_adapter(talking.folder, PAIRS, "reward").weights.keys() == {
        *talking.weights,
        "base_model.model.score.weight",
    }


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (LABELLED[::3], CLASSIFY, "all 8 rows have the label 'dog'"),
        ([*LABELLED, {"text": "sea"}], CLASSIFY, "rows.jsonl:25: the field 'label' is missing"),
        ([{"text": "sea", "label": 0.5}], CLASSIFY, "rows.jsonl:1: the field 'label' is 0.5"),
        ([{"text": "sea", "label": -1}], CLASSIFY, "rows.jsonl:1: the field 'label' is -1"),
        ([{"text": "sea", "label": [1, 0]}], CLASSIFY, "the field 'label' is a list"),
        ([{"sentence": "sea", "label": 1}], CLASSIFY, "found the columns 'sentence', 'label', and no text"),
        ([{"text": "sea", "label": n} for n in range(1001)], CLASSIFY, "over 1,000 labels"),
        ([PAIRS[0] | {"margin": "wide"}], REWARD, "rows.jsonl:1: the field 'margin' must be a number"),
        (TEXTS, REWARD, "rows.jsonl:1: the field 'chosen' is missing"),
    ],
)
def test_bad_rows_are_named_before_any_weights_load(shop, llama, monkeypatch, rows, keys, message):
    monkeypatch.setattr(base, "load", lambda *_: pytest.fail("weights were loaded"))
    with pytest.raises(InputError, match=message):
        shop.train(llama, rows, **keys)


def test_a_held_out_label_that_never_trains_is_named(shop, llama):
    own = {"objective": "classify", "eval_data": shop.rows([{"text": "sea", "label": "Dog"}])}
    with pytest.raises(InputError, match=r"rows\.jsonl:1: no training row has the label 'Dog'"):
        shop.train(llama, LABELLED, tutti=own)


def test_numbers_keep_their_order_and_texts_their_tokenizers_tokens(shop, tmp_path):
    model = tiny.model(tmp_path / "model", words=tiny.sentencepiece())
    (table := tmp_path / "rows.csv").write_text("Sentence,label\n" + "".join(f"the cat {n},{n}\n" for n in range(12)))
    keys = CLASSIFY | {"dataset_text_field": "sentence", "max_steps": 1}
    tokenizer, examples, _ = shop.examples(model, table, **keys)
    assert examples[3].ids.tolist() == tokenizer("the cat 3").input_ids
    saved = transformers.AutoConfig.from_pretrained(shop.train(model, table, **keys).folder)
    assert saved.id2label == {n: str(n) for n in range(12)}


def test_a_classifier_at_every_door(shop, llama):
    own, folder = {"objective": "classify", "holdout": 6}, shop.path("out")
    keys = CLASSIFY | LORA | {"tutti": own, "output_dir": folder, "max_steps": 6, "metric_for_best_model": "accuracy"}
    recipe = shop.recipe_file(llama, LABELLED, **keys, eval_strategy="steps", eval_steps=6)
    assert shop.json("preview", recipe)[0] | {"tokens": 0} == {
        "text": LABELLED[0]["text"], "trained": [" dog"], "role": "label dog", "tokens": 0,
    }  # fmt: skip
    shop.tutti("run", recipe, "--name", "pets")
    (result,) = shop.json("eval", "pets")["results"]
    assert result["metrics"]["accuracy"]["value"] == pytest.approx(Run(folder).series("eval_accuracy")[-1])
    assert any(name.startswith("recall/") for name in result["metrics"])
    shop.tutti("export", "pets", merged := shop.path("merged"), "--merge")
    texts = [row["text"] for row in LABELLED[:3]]
    expected = transformers.pipeline("text-classification", str(merged), top_k=None, device="cpu")(texts)
    lines = shop.tutti("predict", "pets", shop.rows([{"text": text} for text in texts])).stdout.splitlines()
    for row, scores in zip(map(json.loads, lines), expected, strict=True):
        assert row["prediction"] == scores[0]["label"]
        assert row["prediction_scores"] == pytest.approx({own["label"]: own["score"] for own in scores}, abs=1e-4)
    assert "text-classification" in (folder / "README.md").read_text()
    for door in (("chat", "pets"), ("serve", "pets"), ("serve", merged), ("export", "pets", "x", "--format", "gguf")):
        assert "writes no answers" in shop.tutti(*door, code=2 if door[0] == "serve" else 1, stdin="").stderr, door


@pytest.mark.slow
def test_a_reward_model_at_every_door(shop, llama):
    keys = REWARD | {"tutti": {"holdout": 6}, "output_dir": (folder := shop.path("Tiny-Reward"))}
    recipe = shop.recipe_file(llama, list(map(as_chats, PAIRS)), **keys, save_strategy="steps", save_steps=3)
    assert "because of the name" in shop.tutti("check", recipe).stderr
    shop.tutti("run", recipe, "--name", "judge")
    for flags in ((), ("--checkpoint", 3)):
        (result,) = shop.json("eval", "judge", *flags)["results"]
        assert result["metrics"]["margin"]["value"] == pytest.approx(Run(folder).series("eval_margin")[-1], rel=1e-3)
    pair = as_chats(PAIRS[0])
    rows = shop.rows([pair, {"messages": pair["rejected"]}])
    both, one = map(json.loads, shop.tutti("predict", folder, rows).stdout.splitlines())
    assert one["prediction"] == pytest.approx(both["prediction_scores"]["rejected"], rel=1e-4)
    assert "--metric is for models that write" in shop.tutti("eval", "judge", "--metric", "f1", code=1).stderr
    assert "writes answers" in shop.tutti("eval", "judge", llama, code=1).stderr


@pytest.mark.slow
def test_the_gpus_path_takes_the_same_steps(gpu, llama, monkeypatch):
    fused = gpu.train(llama, PAIRS[:4], **REWARD | LORA)
    monkeypatch.undo()
    assert fused.losses == pytest.approx(gpu.train(llama, PAIRS[:4], **REWARD | LORA).losses, rel=1e-3)
