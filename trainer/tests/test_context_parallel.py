"""Rows that are spread over ranks teach what they teach one rank."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import layouts
import tiny
from harness import DEVICE, LORA, Workshop
from layouts import Case
from test_grpo import own, prompts
from test_preferences import labelled, pairs

STEPS = {"max_steps": 3, "learning_rate": 1e-3, "train_sampling_strategy": "sequential"}
# The first step's rows share a prefix, and the second's tokens nearly all belong to one row, whose first ranks have no
# trained token. The third has a single row of three tokens, which leaves ranks with no row and with no token.
ROWS = [
    *(row | {"prompt": "the red cat runs " + row["prompt"]} for row in tiny.pairs(4, most=5)),
    *tiny.pairs(3, seed=2, most=1),
    {"prompt": "red" + " cat dog" * 20 + ":", "completion": " hill sea"},
    {"prompt": "red", "completion": " cat"},
]
FSDP = {"fsdp": "full_shard"}
SAVING = {"activation_offloading": True, "tiled_mlp_num_shards": 3}
BALANCED = {"router_aux_loss_coef": 0.5}
NOISY = {**LORA, "lora_dropout": 0.3, "neftune_noise_alpha": 5}
SAMPLING = {"num_generations": 2, "max_completion_length": 4, "reward_funcs": own("low_tokens"), "beta": 0.1}
OBJECTIVES = {
    "dpo": (pairs(9), {}),
    "kto": (labelled(12), {}),
    "orpo": (pairs(9), {"tutti": {"objective": "orpo"}}),
    "grpo": (prompts(6), {**SAMPLING, "importance_sampling_level": "sequence", "num_iterations": 2}),
}
_FACTORS = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 32}
# Only the long row passes 32 tokens, and only in its last slice.
ROTARY = {
    "longrope": {"rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, "factor": 64.0, **_FACTORS}},
    "dynamic": {
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0},
        "max_position_embeddings": 32,
    },
}
FAMILIES = ("gpt2", "gemma4", "mistral3", "qwen3_5_moe", "granitemoehybrid", "nemotron_h")

# Each has its model, its rows, what it learns, and its layout besides the degree. Names with gpu take the GPU's path.
ON_TWO = {
    "adapted-head": ("qwen2", ROWS, {**LORA, "lora_target_modules": ["v_proj", "lm_head"]}, {}),
    "own-loss": ("llama", ROWS, {"tutti": {"loss": f"{Path(__file__).with_name('ramp_loss.py')}:ramp"}}, {}),
    "gpu-dropout": ("llama", ROWS[:5], {**NOISY, "max_steps": 2, "tutti": {"fused_kernels": False}}, SAVING),
    **{name: (name, ROWS, {}, {}) for name in ("longrope", "gpt_oss", "lfm2")},
    **{name: ("llama", *OBJECTIVES[name], {}) for name in ("kto", "orpo")},
}
MORE_ON_TWO = {
    "lora": ("llama", ROWS, LORA, {}),
    "neftune": ("llama", ROWS, {"neftune_noise_alpha": 5}, {}),
    "balanced": ("qwen3_moe", ROWS, BALANCED, SAVING),
    "gpu-dropout": ("llama", ROWS[:5], {**NOISY, "max_steps": 2}, SAVING),
    "gpu-sinks": ("gpt_oss", ROWS[:5], {"max_steps": 2}, {}),
    **{name: (name, ROWS, {}, {}) for name in ("dynamic", *FAMILIES)},
    **{name: ("llama", *OBJECTIVES[name], {}) for name in ("dpo", "grpo")},
}
# Four ranks are more than these models' heads of keys, of linear attention's keys, and of Mamba's groups.
ON_FOUR = {
    "windows": ("qwen3", ROWS, LORA, {"context_parallel_size": 4, **FSDP, **SAVING}),
    "delta-net": ("qwen3_5_moe", ROWS, BALANCED, {"context_parallel_size": 4, **FSDP}),
    "mamba": ("nemotron_h", ROWS, {}, {"context_parallel_size": 4, **SAVING}),
    "ddp": ("llama", ROWS, {}, {}),
    "everything": ("qwen3_5_moe", pairs(9), BALANCED, {"expert_parallel_size": 4, **FSDP, **SAVING}),
    "fsdp": ("llama", ROWS, {"save_strategy": "steps", "save_steps": 1}, FSDP | SAVING),
    "replicas": ("llama", ROWS, LORA, {"dp_replicate_size": 2, **FSDP}),
    **{name: ("llama", *OBJECTIVES[name], FSDP) for name in ("dpo", "grpo")},
}


@pytest.fixture(scope="module")
def shop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("context"), DEVICE if torch.cuda.device_count() >= 4 else None)


@pytest.fixture(scope="module")
def cases(shop, models, triton):
    held_out = {"eval_steps": 3, "tutti": {"eval_data": shop.rows(tiny.pairs(3, seed=1, most=3))}}
    scaled = {name: tiny.model(shop.path(name), "llama", **options) for name, options in ROTARY.items()}

    def case(name, model, rows, keys, layout):
        common = STEPS | (held_out if rows is ROWS else {})
        spread = {"context_parallel_size": 2, **layout}
        return Case(scaled.get(model) or models(model), rows, common | keys, spread, name.startswith("gpu"))

    tables = {2: ON_TWO, 4: ON_FOUR, "more": MORE_ON_TWO}
    return {key: {name: case(name, *parts) for name, parts in table.items()} for key, table in tables.items()}


@pytest.fixture(scope="module")
def two_ranks(shop, cases):
    return layouts.train(shop, 2, cases[2])


@pytest.fixture(scope="module")
def four_ranks(shop, cases):
    case = cases[4]["fsdp"]
    checkpoint = shutil.copytree(layouts.alone(shop, case).folder / "checkpoint-1", shop.path("checkpoint"))
    wider = {"context_parallel_size": 4, "resume_from_checkpoint": checkpoint, **FSDP, **SAVING}
    return layouts.train(shop, 4, cases[4] | {"resumed": replace(case, layout=wider)})


@pytest.mark.parametrize("name", ON_TWO)
def test_two_ranks_that_share_rows_learn_what_one_does(shop, cases, two_ranks, name):
    layouts.assert_as_one_rank(shop, cases[2][name], two_ranks[name])


@pytest.mark.parametrize("name", ON_FOUR)
def test_four_ranks_learn_what_one_does(shop, cases, four_ranks, name):
    layouts.assert_as_one_rank(shop, cases[4][name], four_ranks[name])


@pytest.mark.slow
def test_other_families_and_the_gpus_kernels_take_shared_rows(shop, cases):
    runs = layouts.train(shop, 2, cases["more"])
    assert runs["gpu-sinks"].of("start")[0]["setup"]["kernels"]["head"] == "triton"
    for name, run in runs.items():
        layouts.assert_as_one_rank(shop, cases["more"][name], run)


def test_a_run_resumes_under_another_degree(shop, cases, four_ranks):
    case = cases[4]["fsdp"]
    layouts.assert_as_one_rank(shop, case, four_ranks["resumed"], from_step=2)
    checkpoint = shutil.copytree(four_ranks["fsdp"].folder / "checkpoint-1", shop.path("checkpoint"))
    keys = {**case.keys, "per_device_train_batch_size": layouts.ROWS_IN_A_STEP, "resume_from_checkpoint": checkpoint}
    layouts.assert_as_one_rank(shop, case, shop.train(case.model, case.rows, **keys), from_step=2)


def test_copies_of_a_sharded_model_are_as_many_as_asked(four_ranks):
    setup = four_ranks["replicas"].of("start")[0]["setup"]
    assert setup["parameters_per_rank"] == [setup["parameters"] / 2] * 4


@pytest.mark.slow
def test_the_degree_and_the_key_heads_need_not_divide_each_other(shop, cases):
    model = tiny.model(shop.path("odd"), "llama", hidden_size=48, num_attention_heads=6, num_key_value_heads=3)
    case = replace(cases["more"]["lora"], model=model)
    layouts.assert_as_one_rank(shop, case, layouts.train(shop, 2, {"": case})[""])
