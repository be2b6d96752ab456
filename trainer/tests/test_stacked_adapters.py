"""An adapter that trained on top of others has them inside it."""

import json
import random
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers

import llamafactory_recipes
from tutti_trainer.llamafactory import adapters
from tutti_trainer.serving import vllm
from tutti_trainer.shipping import stacking
from tutti_trainer.spec.errors import InputError

TOKENS = torch.arange(3, 19)[None]


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def merged(base, *folders):
    """As LLaMA-Factory loads them."""
    model = load(base)
    for folder in folders:
        model = peft.PeftModel.from_pretrained(model, folder).merge_and_unload()
    return model


def logits(model):
    with torch.no_grad():
        return model.eval()(TOKENS).logits


def trained_on(model, folder, **settings):
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": ["q_proj"], **settings}))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    adapted.save_pretrained(folder)
    return adapted.merge_and_unload()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_any_stack_gives_what_merging_each_in_turn_gives(llama, tmp_path, seed):
    rng, model = random.Random(seed), load(llama)
    torch.manual_seed(seed)
    folders = [tmp_path / str(number) for number in range(rng.randint(2, 3))]
    for folder in folders:
        *targets, whole = rng.sample(["v_proj", "up_proj", "down_proj"], 3)
        settings = {"r": rng.choice([2, 4, 8]), "lora_alpha": rng.choice([4, 16]), "use_rslora": rng.random() < 0.5}
        settings |= rng.choice([{}, {"rank_pattern": {"q_proj": 3}, "alpha_pattern": {"q_proj": 7}}])
        settings |= {"modules_to_save": rng.choice([None, [whole], ["norm"]])}
        model = trained_on(model, folder, target_modules=["q_proj", *targets[: rng.randint(0, 2)]], **settings)
    assert not torch.allclose(logits(merged(llama, folders[-1])), logits(model), atol=1e-2)
    names = ",".join(map(str, folders))
    assert adapters.include({"adapter_name_or_path": names}, folders[-1]) == len(folders) - 1
    torch.testing.assert_close(logits(merged(llama, folders[-1])), logits(model), atol=1e-4, rtol=1e-4)

    # LLaMA-Factory's users list every adapter, and none may count twice.
    adapters.settle(arguments := {"adapter_name_or_path": names})
    assert arguments["adapter_name_or_path"] == str(folders[-1])
    rank = stacking.Adapter.read(str(folders[-1])).config["r"]
    *_, limit = vllm.with_rank_limit(["base", f"--lora-modules=a={folders[-1]}", "--max-lora-rank=1"])
    assert rank <= int(limit.partition("=")[2]) < 2 * rank


def test_what_cannot_become_one_adapter_is_refused_before_training(llama, tmp_path):
    trained_on(load(llama), tmp_path / "plain")
    trained_on(load(llama), tmp_path / "dora", use_dora=True)
    new = {"create_new_adapter": True}
    for names, keys in (("dora", new), ("plain,dora", {}), ("plain", new | {"use_dora": True})):
        paths = ",".join(str(tmp_path / name) for name in names.split(","))
        with pytest.raises(InputError, match="use_dora"):
            adapters.settle({"adapter_name_or_path": paths, **keys})
    # These go on training the one adapter.
    for keys in ({}, new | {"deepspeed": {"zero_optimization": {"stage": 3}}}):
        adapters.settle({"adapter_name_or_path": str(tmp_path / "dora"), **keys})


@pytest.mark.slow
@pytest.mark.cpu
def test_a_new_adapter_of_llamafactory_is_exported_with_the_earlier_one(shop, llama):
    trained_on(load(llama), first := shop.path("first"), target_modules="all-linear")
    keys = {"adapter_name_or_path": first, "create_new_adapter": True, "max_steps": 2, "save_steps": 2}
    result = Path(shop.json("run", llamafactory_recipes.recipe(shop, llama, **keys), "--name=a")["model_dir"])
    trained = logits(merged(llama, first, result / "checkpoint-2"))
    shop.tutti("export", "a", to := shop.path("merged"), "--merge")
    torch.testing.assert_close(logits(load(to)), trained, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(logits(merged(llama, result)), trained, atol=1e-4, rtol=1e-4)

    # As c1ae699 saved it.
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        shutil.copy(result / "checkpoint-2" / name, result)
    for file, key in ((result / "provenance.json", "included_adapters"), (result / ".complete", "weights")):
        content = json.loads(file.read_text())
        del content[key]
        file.write_text(json.dumps(content))
    away = first.rename(shop.path("away"))
    assert f"the adapter that was in {first}" in shop.tutti("export", "a", shop.path("none"), code=1).stderr
    away.rename(first)
    shop.tutti("export", "a", to := shop.path("adapter"))
    torch.testing.assert_close(logits(merged(llama, to)), trained, atol=1e-4, rtol=1e-4)
