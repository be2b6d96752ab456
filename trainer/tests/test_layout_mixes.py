"""Mixes of a layout and a method that have gone wrong in other trainers."""

import shutil
from dataclasses import replace

import peft
import pytest
import torch
import transformers

import layouts
import tiny
from harness import LORA, Workshop
from layouts import Case

pytestmark = pytest.mark.cpu
ROWS = [*tiny.pairs(7, most=3), {"prompt": "red" + " cat dog" * 30 + ":", "completion": " sea"}]
STEPS = {"max_steps": 3, "learning_rate": 2e-3, "train_sampling_strategy": "sequential"}
FSDP, CONTEXT, EXPERTS = {"fsdp": "full_shard"}, {"context_parallel_size": 2}, {"expert_parallel_size": 2}
ON_EXPERTS = {"lora_target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
CASES = {
    # transformers PR 48167, Axolotl 3026
    "a held-out row that trains only in its last slice": ("llama", {"per_device_eval_batch_size": 1}, CONTEXT | FSDP),
    # transformers 48687
    "only the routers train": ("qwen3_moe", {"unfrozen_parameters": ["model.layers.[01].mlp.gate.weight"]}, EXPERTS),
    # Axolotl PR 3403
    "adapted embeddings": ("qwen2", LORA | {"lora_target_modules": ["embed_tokens", "q_proj"]}, FSDP),
    # Liger PR 1128
    "ranks with unlike tiles": ("llama", {}, FSDP | {"tiled_mlp_num_shards": 16, "gradient_checkpointing": True}),
    # prime-rl PR 2035
    "adapted experts": ("qwen3_moe", LORA | ON_EXPERTS, EXPERTS),
}


@pytest.fixture(scope="module")
def shop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("mixes"))


@pytest.fixture(scope="module")
def cases(shop, models):
    common = STEPS | {"eval_steps": 3, "tutti": {"eval_data": shop.rows(ROWS[-1:]), "compare": False}}
    return {name: Case(models(model), ROWS, common | keys, layout) for name, (model, keys, layout) in CASES.items()}


@pytest.fixture(scope="module")
def runs(shop, cases):
    return layouts.train(shop, 2, cases)


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_learn_what_one_does(shop, cases, runs, name):
    layouts.assert_as_one_rank(shop, cases[name], runs[name])
    assert min(runs[name].series("grad_norm")) > 0


@pytest.mark.parametrize("name", ["adapted embeddings", "adapted experts"])
def test_peft_gives_the_adapters_held_out_loss(cases, runs, name):
    run, row = runs[name], ROWS[-1]
    model = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(cases[name].model), run.folder
    )
    words = transformers.AutoTokenizer.from_pretrained(run.folder)
    ids = torch.tensor([words.encode(row["prompt"] + row["completion"] + words.eos_token)])
    labels = ids.clone()
    labels[0, : len(words.encode(row["prompt"]))] = -100
    assert model(input_ids=ids, labels=labels).loss.item() == pytest.approx(run.series("eval_loss")[-1], rel=1e-4)


@pytest.mark.slow
def test_8_bit_moments_of_a_grown_vocabulary_resume_in_bfloat16_shards(shop):
    """bitsandbytes 1732, Axolotl 2744."""
    model = tiny.model(shop.path("wide"), initializer_range=0.02, hidden_size=128, intermediate_size=320)
    keys = {"optim": "adamw_bnb_8bit", "dtype": "bfloat16", "add_special_tokens": [f"<{n}>" for n in range(201)]}
    case = Case(model, ROWS, STEPS | keys | {"save_strategy": "steps", "save_steps": 1}, FSDP)
    whole = layouts.train(shop, 2, {"whole": case})["whole"]
    saved = shutil.copytree(whole.folder / "checkpoint-1", shop.path("checkpoint"))
    again = layouts.train(shop, 2, {"again": replace(case, layout=FSDP | {"resume_from_checkpoint": saved})})["again"]
    assert len(whole.weights["model.embed_tokens.weight"]) > tiny.VOCABULARY
    assert again.losses == whole.losses[1:]
    torch.testing.assert_close(again.weights, whole.weights, rtol=0, atol=0)
