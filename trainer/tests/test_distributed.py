"""Ranks and sharding change nothing that is learned."""

import shutil

import peft
import pytest
import torch
import transformers

import reference
import tiny
from harness import DEVICE, LORA, Workshop

# The last batch of an epoch has one row, which leaves a rank with none. The long row takes a micro-batch of its own,
# so ranks have different numbers of them.
ROWS = [*tiny.pairs(40), {"prompt": "red:", "completion": " cat" * 700}]
KEYS = {"max_steps": 20, "learning_rate": 5e-3, "eval_steps": 10}
STRATEGIES = {
    "ddp": {},
    "fsdp": {"fsdp": "full_shard auto_wrap"},
}
CASES = {
    f"{architecture}-{method}-{strategy}": (architecture, adapter, sharding)
    for architecture in ("llama", "qwen2", "gpt2")
    for method, adapter in (("lora", LORA), ("full", {}))
    for strategy, sharding in STRATEGIES.items()
} | {
    "offload": ("llama", LORA, {"fsdp": "full_shard offload", "fsdp_config": {"activation_checkpointing": True}}),
    "gradients-only": ("llama", {}, {"fsdp": "shard_grad_op"}),
    "padded": ("gpt_neox", LORA, STRATEGIES["fsdp"]),
    "experts-ddp": ("mixtral", {}, {}),
    "experts-fsdp": ("mixtral", {}, STRATEGIES["fsdp"]),
    "saved-head": ("qwen2", {**LORA, "lora_modules_to_save": ["lm_head"]}, STRATEGIES["fsdp"]),
    "4-bit": ("llama", {**LORA, "load_in_4bit": True, "lora_target_modules": ["q_proj"]}, STRATEGIES["fsdp"]),
    "dora": ("llama", {**LORA, "use_dora": True}, STRATEGIES["fsdp"]),
}


@pytest.fixture(scope="module")
def shop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("ranks"), DEVICE if torch.cuda.device_count() >= 4 else None)


@pytest.fixture(scope="module")
def keys(shop):
    return {**KEYS, "tutti": {"eval_data": shop.rows(tiny.pairs(5, seed=1))}}


@pytest.fixture(scope="module")
def two_ranks(shop, models, keys):
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    saving = {"save_strategy": "steps", "save_steps": 8}
    recipes = {
        name: shop.resolve(models(architecture), ROWS, **keys, **split, **saving, **adapter, **sharding)
        for name, (architecture, adapter, sharding) in CASES.items()
    }
    bf16 = {"bf16": True, "dtype": "bfloat16", **STRATEGIES["fsdp"]}
    recipes["bf16-lora"] = shop.resolve(models("llama"), ROWS, **keys, **split, **LORA, **bf16)
    recipes["bf16-full"] = shop.resolve(models("llama"), ROWS, **keys, **split, **bf16)
    return shop.train_on_ranks(2, recipes)


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_match_one(shop, models, keys, two_ranks, name):
    architecture, adapter, sharding = CASES[name]
    alone, spread = shop.train(models(architecture), ROWS, **keys, **adapter), two_ranks[name]
    for series in ("loss", "eval_loss", "grad_norm"):
        assert spread.series(series) == pytest.approx(alone.series(series), rel=1e-3)
    assert {n: w.shape for n, w in spread.weights.items()} == {n: w.shape for n, w in alone.weights.items()}

    setup = spread.of("start")[0]["setup"]
    assert setup["strategy"] == ("FSDP" if sharding else "DDP")
    assert setup["parameters_per_rank"] == pytest.approx([setup["parameters"] / (2 if sharding else 1)] * 2, rel=0.02)
    assert "shard by shard" not in spread.notices

    if name == "4-bit":
        return
    loader = peft.AutoPeftModelForCausalLM if adapter else transformers.AutoModelForCausalLM
    reloaded = reference.loss_of(loader.from_pretrained(spread.folder), spread.folder, tiny.pairs(5, seed=1))
    assert reloaded == pytest.approx(spread.series("eval_loss")[-1], rel=1e-4)


@pytest.mark.parametrize("method", ["lora", "full"])
def test_sharded_bf16_stays_near_float32(two_ranks, method):
    assert two_ranks[f"bf16-{method}"].losses == pytest.approx(two_ranks[f"llama-{method}-fsdp"].losses, rel=0.05)


def test_hybrid_shards_within_nodes_and_copies_across_them(shop, llama, keys, two_ranks):
    recipes = {
        name: shop.resolve(llama, ROWS, per_device_train_batch_size=2, fsdp="hybrid_shard", **keys, **adapter)
        for name, adapter in (("lora", LORA), ("full", {}))
    }
    for name, run in shop.train_on_ranks(4, recipes, ranks_per_node=2).items():
        assert run.losses == pytest.approx(two_ranks[f"llama-{name}-ddp"].losses, rel=1e-3)
        setup = run.of("start")[0]["setup"]
        assert setup["parameters_per_rank"] == [setup["parameters"] / 2] * 4


def test_any_checkpoint_resumes_sharded_and_on_one_rank(shop, llama, keys, two_ranks):
    def from_step_8(name):
        copy = shutil.copytree(two_ranks[name].folder / "checkpoint-8", shop.path("checkpoint"))
        return {**keys, **CASES[name][1], "resume_from_checkpoint": copy}

    names = ("llama-lora-fsdp", "llama-full-fsdp", "llama-lora-ddp", "llama-full-ddp")
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, **STRATEGIES["fsdp"]}
    again = shop.train_on_ranks(2, {name: shop.resolve(llama, ROWS, **from_step_8(name), **split) for name in names})
    for name in names:
        whole = two_ranks[name]
        torch.testing.assert_close(again[name].weights, whole.weights, rtol=0, atol=0 if "fsdp" in name else 1e-3)
        assert again[name].losses == pytest.approx(whole.losses[8:], rel=1e-3)
        assert shop.train(llama, ROWS, **from_step_8(name)).losses == pytest.approx(whole.losses[8:], rel=1e-3)
