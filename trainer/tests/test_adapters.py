"""Going on with an adapter, adapters of a text model alone, and the base's stop tokens."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import reference
import tiny
from harness import LORA, Run
from tutti_trainer.checkpoint import commit
from tutti_trainer.commands import merge
from tutti_trainer.kernels import delta_rule
from tutti_trainer.spec.errors import InputError

ROWS = tiny.pairs(8)
KEYS = {"max_steps": 3, "learning_rate": 1e-2}


def summary(run):
    return run.of("done")[0]["summary"]


@pytest.mark.parametrize(
    "keys", [{}, {"use_dora": True}, {"lora_modules_to_save": ["lm_head"]}], ids=["plain", "dora", "saved head"]
)
def test_an_adapters_folder_as_the_model_goes_on_training_on_its_base(shop, models, keys):
    base, held_out = models("qwen2"), {"tutti": {"eval_data": shop.rows(ROWS)}}
    first = shop.train(base, ROWS, **KEYS, **LORA, **keys, **held_out)
    second = shop.train(str(first.folder), ROWS, **KEYS, **held_out)
    assert summary(second)["eval_loss_before"] == pytest.approx(summary(first)["eval_loss_after"], rel=1e-5)
    assert second.weights.keys() == first.weights.keys()
    assert not any(torch.equal(weight, first.weights[name]) for name, weight in second.weights.items())
    assert json.loads((second.folder / "adapter_config.json").read_text())["base_model_name_or_path"] == base
    loss = reference.loss_of(peft.AutoPeftModelForCausalLM.from_pretrained(second.folder), base, ROWS)
    assert loss == pytest.approx(summary(second)["eval_loss_after"], rel=1e-4)
    assert loss < 0.99 * summary(first)["eval_loss_after"]


@pytest.mark.cpu
@pytest.mark.slow
def test_an_earlier_adapter_survives_sharding_and_the_commands_use_the_new_one(shop, llama):
    kinds = {"plain": {}, "saved": {"lora_modules_to_save": ["norm"]}}
    firsts = {name: str(shop.train(llama, ROWS, **KEYS, **LORA, **keys).folder) for name, keys in kinds.items()}
    split = {"per_device_train_batch_size": 4, "fsdp": "full_shard"}
    runs = shop.train_on_ranks(2, {name: shop.resolve(first, ROWS, **KEYS, **split) for name, first in firsts.items()})
    for name, run in runs.items():
        assert run.losses == pytest.approx(shop.train(firsts[name], ROWS, **KEYS).losses, rel=1e-3)

    output = shop.path("out")
    recipe = shop.recipe_file(firsts["plain"], ROWS, **KEYS, lora_r=64, output_dir=output, tutti={"holdout": 2})
    said = shop.tutti("run", recipe, "--name", "again").stderr
    assert f"goes on training on its base, {llama}" in said
    assert "lora_r" in said
    shop.tutti("export", "again", "merged", "--merge")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(Run(output).folder)
    expected = reference.loss_of(adapted, llama, ROWS)
    assert reference.loss_of(reference.declared(shop.folder / "merged"), llama, ROWS) == pytest.approx(
        expected, rel=1e-4
    )


def test_an_adapter_whose_base_has_moved_says_how_to_name_both(shop, tmp_path, llama, models):
    first = shop.train(shutil.copytree(llama, tmp_path / "gone"), ROWS, **KEYS, **LORA, tutti={"holdout": 2})
    shutil.rmtree(tmp_path / "gone")
    assert "with tutti.adapter" in shop.tutti("run", shop.recipe_file(first.folder, ROWS), code=2).stderr
    assert "export --merge" in shop.tutti("run", shop.recipe_file(first.folder, ROWS, use_peft=False), code=2).stderr
    second = shop.train(llama, ROWS, max_steps=1, tutti={"adapter": first.folder, "holdout": 2})
    assert summary(second)["eval_loss_before"] == pytest.approx(summary(first)["eval_loss_after"], rel=1e-5)
    with pytest.raises(InputError, match="does not fit its base"):
        shop.train(models("phi3"), ROWS, tutti={"adapter": first.folder})


def test_an_adapter_that_was_trained_on_the_text_model_alone_merges_into_the_whole_one(shop, models):
    base, folder, merged = models("qwen3_5"), shop.path("adapter"), shop.path("merged")
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    adapted.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    merge.main({"recipe": shop.resolve(base, ROWS), "model_dir": str(folder), "to": str(merged)})
    assert load_file(merged / "model.safetensors").keys() == load_file(Path(base, "model.safetensors")).keys()
    expected = reference.loss_of(adapted, base, ROWS)
    assert reference.loss_of(reference.declared(merged), base, ROWS) == pytest.approx(expected, rel=1e-4)
    assert expected != pytest.approx(reference.loss_of(reference.declared(base), base, ROWS), rel=1e-3)


@pytest.mark.parametrize("keys", [LORA, {}], ids=["lora", "full"])
def test_a_checkpoint_of_the_text_model_alone_resumes(shop, models, keys):
    whole = shop.train(models("qwen3_5"), ROWS, **KEYS, **keys, save_strategy="steps", save_steps=2)
    checkpoint = shutil.copytree(whole.folder / "checkpoint-2", shop.path("checkpoint"))

    def rewrite(change):
        save_file(change(load_file(checkpoint / "state.safetensors")), checkpoint / "other")
        (checkpoint / "other").replace(checkpoint / "state.safetensors")
        manifest = json.loads((checkpoint / commit.MANIFEST).read_text())
        manifest["crc32"] = commit.checksums(checkpoint, ["state.safetensors"])
        (checkpoint / commit.MANIFEST).write_text(json.dumps(manifest))

    rewrite(lambda state: {name.replace("language_model.", ""): tensor for name, tensor in state.items()})
    resumed = shop.train(models("qwen3_5"), ROWS, **KEYS, **keys, resume_from_checkpoint=checkpoint)
    assert resumed.losses == pytest.approx(whole.losses[2:], rel=1e-4)
    rewrite(lambda state: {name.replace("layers.1.", "layers.7."): tensor for name, tensor in state.items()})
    with pytest.raises(InputError, match="only one of it and this run trains"):
        shop.train(models("qwen3_5"), ROWS, **KEYS, **keys, resume_from_checkpoint=checkpoint)


@pytest.mark.parametrize(
    "others",
    [{"temperature": 0.6, "top_k": 20}, {"do_sample": True, "top_k": 7}, {"num_beams": 1, "early_stopping": True}],
    ids=str,
)
def test_the_bases_stop_tokens_survive_whatever_else_its_generation_config_holds(shop, tmp_path, others):
    base = tiny.model(tmp_path / "base")
    Path(base, "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 8], **others}))
    saved = transformers.GenerationConfig.from_pretrained(shop.train(base, ROWS, max_steps=1).folder)
    assert {7, 8} < set(saved.eos_token_id)
    assert (saved.top_k == 7) == ("do_sample" in others)


@pytest.mark.parametrize("factor", [1.0, 1.1])
def test_flas_kernel_is_used_only_if_it_agrees_with_plain_pytorch(gpu, models, monkeypatch, factor):
    from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

    layer = delta_rule.layers(reference.declared(models("qwen3_5")))[0]
    plain, calls = delta_rule.plain(layer), []

    def kernel(*args, **options):
        calls.append(args[0].shape)
        return factor * plain(*args, **options)[0], None

    kernel.__wrapped__ = plain
    monkeypatch.setattr(modeling, "torch_chunk_gated_delta_rule", kernel)
    monkeypatch.setattr(delta_rule, "fused", lambda _: kernel)
    built = gpu.prepare_model(models("qwen3_5"), ROWS)
    calls.clear()
    built.scorer(built.scorer.collate([gpu.examples(models("qwen3_5"), ROWS[:1])[1]]))
    assert (built.scorer.choice.names["linear attention"], len(calls)) == (
        ("fla", 1) if factor == 1 else ("pytorch", 0)
    )
