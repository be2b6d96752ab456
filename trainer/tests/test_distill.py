"""Distillation from a teacher's weights, against TRL's two trainers, and against itself on other layouts."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from trl.trainer import distillation_trainer

import tiny
import trl_peer
from harness import LORA
from test_grpo import END, LONGEST, given_completions
from tutti_trainer.model import base
from tutti_trainer.objectives.rollouts.sampler import Completion, FromTrainedWeights
from tutti_trainer.spec.errors import InputError

PROMPTS = [{"prompt": row["prompt"]} for row in tiny.pairs(24)]
CHATS = [
    {"messages": [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["completion"][1:]}]}
    for row in tiny.pairs(24)
]
KEYS = {"max_steps": 3, "learning_rate": 2e-3, "per_device_train_batch_size": 4}
SAMPLED = {**KEYS, "max_completion_length": LONGEST}
SERIES = ("loss", "grad_norm", "entropy")


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """Wider than the student, and of another family."""
    return tiny.model(tmp_path_factory.mktemp("teacher"), "qwen2", hidden_size=48)


def loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(("lora", "keys"), [(True, {}), (False, {"beta": 0.3, "temperature": 0.7})])
def test_ten_steps_on_given_completions_match_trl(shop, llama, teacher, monkeypatch, lora, keys):
    keys = {**SAMPLED, "max_steps": 10, "shuffle_dataset": False, **keys}
    extra = {"teacher_model": loaded(teacher)}
    peer = trl_peer.trainer("distill", llama, PROMPTS, shop.path("trl"), lora=lora, extra=extra, **keys)
    for_trl, for_tutti = given_completions(), given_completions()
    peer._generate_single_turn = lambda asked, *_: for_trl(asked)
    monkeypatch.setattr(distillation_trainer, "shuffle_sequence_dict", lambda batch: batch)
    theirs = trl_peer.history(peer)
    monkeypatch.setattr(
        FromTrainedWeights, "sample", lambda _, asked, __: [Completion(c, c[-1] == END, 0) for c in for_tutti(asked)]
    )
    run = shop.train(llama, PROMPTS, teacher_model_name_or_path=teacher, **keys, **(LORA if lora else {}))
    for name in (*SERIES, "completions/mean_length"):
        assert len(theirs(name)) == 10
        assert run.series(name) == pytest.approx(theirs(name), abs=1e-3, rel=1e-3), name


def test_ten_steps_on_the_rows_answers_match_trls_gkd(shop, llama, teacher):
    keys = {**KEYS, "max_steps": 10, "lmbda": 0, "train_sampling_strategy": "sequential"}
    extra = {"teacher_model": loaded(teacher)}
    theirs = trl_peer.history(trl_peer.trainer("gkd", llama, CHATS, shop.path("trl"), extra=extra, **keys))
    run = shop.train(llama, CHATS, teacher_model_name_or_path=teacher, **keys)
    for name in ("loss", "grad_norm"):
        assert run.series(name) == pytest.approx(theirs(name), abs=1e-3, rel=1e-3), name


def test_a_model_has_nothing_to_learn_from_itself_whatever_path_runs_it(shop, models):
    """Granite scales its logits. With eager attention the teacher takes the padded path, and its own head."""
    model, options = models("granite"), {"attn_implementation": "eager"}
    keys = {**SAMPLED, "max_steps": 1, "temperature": 0.5, "teacher_model_init_kwargs": options}
    run = shop.train(model, PROMPTS, teacher_model_name_or_path=model, **keys)
    assert run.losses == pytest.approx([0], abs=1e-6)


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_likelihoods_that_underflow_and_rows_of_unlike_lengths_leave_the_gradient_finite(shop, llama, teacher, beta):
    """TRL PR 5594, optipfair 34. At this temperature nearly every token's probability is 0."""
    keys = {**SAMPLED, "max_steps": 2, "beta": beta, "temperature": 0.002, "teacher_model_name_or_path": teacher}
    together = shop.train(llama, PROMPTS, **keys)
    singly = shop.train(llama, PROMPTS, **keys | {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4})
    assert torch.tensor(together.series("grad_norm")).isfinite().all()
    assert singly.losses[0] == pytest.approx(together.losses[0], rel=1e-3)


def test_heads_may_be_padded_unlike(shop, llama, tmp_path):
    """As those of Qwen2.5's sizes are. Both models sample spare rows here, since they are untrained."""
    padded = tiny.model(tmp_path / "padded", vocab_size=tiny.VOCABULARY + 128)
    keys = {**KEYS, "max_steps": 1, "max_new_tokens": LONGEST, "seq_kd": True}
    for student, own in ((llama, padded), (padded, llama)):
        assert shop.train(student, PROMPTS, teacher_model_name_or_path=own, **keys).losses[0] > 0.01


def test_the_teacher_writes_the_answers_under_seq_kd(shop, llama, teacher):
    keys = {**KEYS, "max_steps": 1, "per_device_train_batch_size": 1, "max_new_tokens": 5, "top_k": 1, "beta": 0}
    run = shop.train(llama, PROMPTS[:1], teacher_model_name_or_path=teacher, lmbda=0, seq_kd=True, **keys)
    prompt = transformers.AutoTokenizer.from_pretrained(llama)(PROMPTS[0]["prompt"], return_tensors="pt").input_ids
    ids = loaded(teacher).generate(prompt, max_new_tokens=5, do_sample=False)
    own, taught = (loaded(name)(ids).logits[0, -6:-1].log_softmax(1) for name in (llama, teacher))
    assert run.losses == pytest.approx([(taught.exp() * (taught - own)).sum(1).mean().item()], rel=1e-4)


@pytest.mark.cpu
def test_ranks_and_layouts_change_nothing(shop, llama, teacher):
    # The second step has one row, which leaves a rank with none.
    rows = CHATS[:5]
    keys = {**KEYS, "max_new_tokens": 4, "teacher_model_name_or_path": teacher}
    keys["tutti"] = {"eval_data": shop.rows(CHATS[5:8]), "compare": False}
    four_bit = {"teacher_model_init_kwargs": {"load_in_4bit": True}}
    cases = {"ddp": LORA, "fsdp": {"fsdp": "full_shard", "seq_kd": True}, "4-bit": {"fsdp": "full_shard", **four_bit}}
    recipes = {
        n: shop.resolve(llama, rows, **keys | own | {"per_device_train_batch_size": 2}) for n, own in cases.items()
    }
    cases["wide"] = {"fsdp": "full_shard", "tiled_mlp": True}
    recipes["wide"] = shop.resolve(llama, rows, **keys | cases["wide"], context_parallel_size=2)
    losses = {}
    for name, spread in shop.train_on_ranks(2, recipes).items():
        alone = shop.train(llama, rows, **keys | cases[name])
        losses[name] = alone.losses[0]
        assert "not sharded" not in spread.notices
        for series in (*SERIES, "eval_loss"):
            assert spread.series(series) == pytest.approx(alone.series(series), rel=1e-3), (name, series)
    assert losses["4-bit"] != losses["wide"] == pytest.approx(losses["4-bit"], rel=0.2)


@pytest.mark.cpu
def test_a_resume_is_exact_and_needs_the_same_teacher(shop, llama, teacher):
    keys = {**KEYS, **LORA, "max_new_tokens": 4, "save_strategy": "steps", "save_steps": 1}
    whole = shop.train(llama, CHATS, teacher_model_name_or_path=teacher, **keys)
    keys["resume_from_checkpoint"] = shutil.copytree(whole.folder / "checkpoint-1", shop.path("checkpoint"))
    moved = shutil.copytree(teacher, shop.path("moved"))
    resumed = shop.train(llama, CHATS, teacher_model_name_or_path=moved, **keys)
    assert resumed.losses == whole.losses[1:]
    assert all(torch.equal(resumed.weights[name], weight) for name, weight in whole.weights.items())
    with pytest.raises(InputError, match="is not the teacher that the checkpoint learned from"):
        shop.train(llama, CHATS, teacher_model_name_or_path=llama, **keys)
    with pytest.raises(InputError, match=r"lmbda \(was 0.5, is 0.2\)"):
        shop.train(llama, CHATS, teacher_model_name_or_path=teacher, lmbda=0.2, **keys)


def test_the_record_names_the_teacher_without_its_path_and_repeats_the_run(shop, llama, teacher):
    first = shop.train(llama, CHATS, teacher_model_name_or_path=teacher, **KEYS, lmbda=0)
    text = (first.folder / "provenance.json").read_text()
    assert str(Path(teacher).parent) not in text
    (entry,) = [entry for entry in json.loads(text)["inputs"] if entry["role"] == "teacher"]
    assert entry["name"] == f"./{Path(teacher).name}"
    assert entry["fingerprint"]
    for model in (llama, teacher):
        shutil.copytree(model, shop.folder / Path(model).name)
    assert "bit for bit" in shop.tutti("run", first.folder / "provenance.json").stderr


def test_bad_input_is_named_before_any_weights_load(shop, llama, teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "load", lambda *_: pytest.fail("weights were loaded"))
    # The size stays the same, which is all that TRL compares.
    swapped = shutil.copytree(teacher, tmp_path / "swapped")
    words = json.loads((swapped / "tokenizer.json").read_text())
    vocabulary = words["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (swapped / "tokenizer.json").write_text(json.dumps(words))
    short = tiny.model(tmp_path / "short", max_position_embeddings=16)
    cases = {
        "vocabularies differ: token .* is 'a' for the student, and 'b' for": {"teacher_model_name_or_path": swapped},
        "reads 16 tokens": {"teacher_model_name_or_path": short},
        r"rows.jsonl:1: the row has no answer": {"teacher_model_name_or_path": teacher, "lmbda": 0.5},
    }
    for message, keys in cases.items():
        with pytest.raises(InputError, match=message):
            shop.train(llama, PROMPTS, **SAMPLED | keys)
    recipe = shop.recipe_file(llama, PROMPTS, teacher_model_name_or_path=swapped)
    assert "vocabularies differ" in shop.tutti("preview", recipe, code=1).stderr


def test_eval_shows_the_teacher_whose_answers_stand_for_missing_references(shop, llama, teacher):
    keys = {**SAMPLED, **LORA, "teacher_model_name_or_path": teacher, "tutti": {"holdout": 4}}
    recipe = shop.recipe_file(llama, PROMPTS, **keys)
    shop.tutti("run", recipe, "--name", "student")
    report = shop.json("eval", "student")
    assert [result["model"] for result in report["results"]] == ["base", "teacher", "student"]
    for row in report["answers"]:
        assert row["expected"] == row["answers"]["teacher"].strip() != row["answers"]["base"].strip()


@pytest.mark.slow
def test_the_gpus_path_takes_the_same_steps(gpu, llama, teacher, monkeypatch):
    keys = {**KEYS, **LORA, "max_steps": 2, "lmbda": 0, "teacher_model_name_or_path": teacher}
    fused = gpu.train(llama, CHATS[:4], **keys)
    monkeypatch.undo()
    assert fused.losses == pytest.approx(gpu.train(llama, CHATS[:4], **keys).losses, rel=1e-3)
