"""Dividing the experts among ranks changes nothing that is learned, saved or answered."""

import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch.utils.checkpoint import checkpoint

import layouts
import reference
import stored_formats
import tiny
from harness import LORA, Workshop
from layouts import Case
from test_grpo import own, prompts
from tutti_trainer.model import experts
from tutti_trainer.parallel.experts import Spread
from tutti_trainer.parallel.world import World
from tutti_trainer.shipping import shards
from tutti_trainer.training import result

pytestmark = pytest.mark.cpu
ROWS, FILE = tiny.pairs(7), "model.safetensors"
PAIRS = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": " the sea"} for row in ROWS]
# The norm is above this, so every step is clipped. The last step has fewer rows than there are ranks.
FULL = {"max_steps": 2, "learning_rate": 2e-3, "max_grad_norm": 0.1}
ON_EXPERTS = {"lora_target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
# With both factors random, both have a gradient from the first step on.
ADAPTER = FULL | LORA | {"init_lora_weights": False}
FSDP, SAVING = {"fsdp": "full_shard"}, {"save_strategy": "steps", "save_steps": 1}
RECOMPUTING = {"gradient_checkpointing": True}
TWO, FOUR = {"expert_parallel_size": 2}, {"expert_parallel_size": 4}
BALANCED, TILED = {"router_aux_loss_coef": 0.5}, {"tiled_mlp_num_shards": 3, "activation_offloading": True}
QLORA = ADAPTER | ON_EXPERTS | {"load_in_4bit": True, "use_bnb_nested_quant": True}
SAMPLING = {"num_generations": 2, "max_completion_length": 4, "reward_funcs": own("low_tokens"), "beta": 0.1}
OTHER_WEIGHTS = LORA | {"lora_target_modules": ["q_proj"], "lora_modules_to_save": ["experts", "lm_head"]}

# Each has its model, its rows, what it learns, and its layout on four ranks. No token picks two experts of "starved".
CASES = {
    "all weights": ("qwen3_moe", ROWS, FULL | BALANCED, FOUR | SAVING),
    "copies": ("qwen3_moe", ROWS, FULL | BALANCED, TWO | RECOMPUTING),
    "fsdp": ("qwen3_moe", ROWS, FULL | BALANCED, TWO | FSDP),
    "fsdp and context": ("qwen3_moe", ROWS, FULL | BALANCED, TWO | FSDP | TILED | {"context_parallel_size": 2}),
    "adapter": ("qwen3_moe", ROWS, ADAPTER, TWO | FSDP | RECOMPUTING | SAVING),
    "ranks that receive nothing": ("starved", ROWS, FULL, FOUR | TILED),
    "four bits": ("starved", ROWS, QLORA, TWO),
    "four bits and fsdp": ("starved", ROWS, QLORA, TWO | FSDP),
    "four bits, fsdp alone": ("starved", ROWS, QLORA, FSDP),
    "only experts train": ("granitemoehybrid", ROWS, ADAPTER | ON_EXPERTS | {"lora_target_modules": None}, FOUR),
    "grpo": ("qwen3_moe", prompts(6), ADAPTER | SAMPLING, TWO),
    "mxfp4": ("mxfp4", ROWS, ADAPTER | ON_EXPERTS, FOUR),
}
SLOW_CASES = {
    "dpo": ("qwen3_moe", PAIRS, ADAPTER, FOUR | FSDP),
    "answers": ("qwen3_moe", ROWS, ADAPTER, TWO | FSDP),
    "context alone": ("qwen3_moe", ROWS, ADAPTER, TWO | {"context_parallel_size": 4}),
    "copies of shards": ("qwen3_moe", ROWS, ADAPTER, FOUR | FSDP | {"dp_replicate_size": 2}),
    "offload": ("qwen3_moe", ROWS, ADAPTER, TWO | {"fsdp": "full_shard offload"}),
    "uneven shards": ("six experts", ROWS, ADAPTER, TWO | FSDP),
    "8-bit adamw": ("six experts", ROWS, FULL | {"optim": "adamw_bnb_8bit"}, TWO | FSDP),
    "fp8": ("fp8", ROWS, FULL, TWO | FSDP),
    "dora": ("qwen3_moe", ROWS, FULL | LORA | {"lora_target_modules": ["q_proj"], "use_dora": True}, FOUR),
    "earlier adapter": ("qwen3_moe", ROWS, FULL, TWO | FSDP),
    "gpu's path": ("qwen3_moe", ROWS[:4], QLORA | {"max_steps": 1}, TWO),
    **{family: (family, ROWS, FULL, TWO | FSDP) for family in ("nemotron_h", "qwen3_5_moe", "gemma4")},
}


@pytest.fixture(scope="module")
def workshop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("experts"))


@pytest.fixture(scope="module")
def case_of(workshop, models):
    def starved():
        tensors = load_file((folder := shutil.copytree(models("gpt_oss"), workshop.path("starved"))) / FILE)
        for name in (name for name in tensors if name.endswith("router.bias")):
            tensors[name][2:] = -1e4
        save_file(tensors, folder / FILE)
        return str(folder)

    six = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 17 * 8, "hidden_size": 64}
    makers = {
        "starved": starved,
        "six experts": lambda: tiny.model(workshop.path("six"), "qwen3_moe", **six),
        "mxfp4": lambda: stored_formats.in_mxfp4(shutil.copytree(models("gpt_oss"), workshop.path("mxfp4"))),
        "fp8": lambda: stored_formats.in_fp8(shutil.copytree(models("qwen3_moe"), workshop.path("fp8"))),
    }
    model_of, held_out = cache(lambda name: makers[name]() if name in makers else models(name)), workshop.rows(ROWS[:3])

    @cache
    def make(name):
        model, rows, keys, layout = (CASES | SLOW_CASES)[name]
        ours = {"eval_data": held_out, "compare": False} if rows is ROWS else {}
        if name == "answers":
            ours |= {"metrics": ["f1"]}
        if name == "earlier adapter":
            ours["adapter"] = workshop.train(model_of(model), rows, **FULL, **OTHER_WEIGHTS).folder
        return Case(model_of(model), rows, keys | {"tutti": ours}, layout, gpu_path=name == "gpu's path")

    return make


@pytest.fixture(scope="module")
def runs(workshop, case_of):
    case = case_of("adapter")
    saved = layouts.alone(workshop, replace(case, keys=case.keys | SAVING)).folder / "checkpoint-1"
    resumed = replace(case, layout=FOUR | {"resume_from_checkpoint": str(saved)})
    return layouts.train(workshop, 4, {name: case_of(name) for name in CASES} | {"resumed": resumed})


@pytest.fixture(scope="module")
def slow_runs(workshop, case_of, triton):
    return layouts.train(workshop, 4, {name: case_of(name) for name in SLOW_CASES})


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)])
def test_four_ranks_learn_and_save_what_one_does(workshop, case_of, request, name):
    run = request.getfixturevalue("runs" if name in CASES else "slow_runs")[name]
    layouts.assert_as_one_rank(workshop, case_of(name), run)
    # Adam takes a whole step along a gradient that is only rounding.
    torch.testing.assert_close(run.weights, layouts.alone(workshop, case_of(name)).weights, rtol=0, atol=3e-4)
    assert "shard by shard" not in run.notices


def test_the_result_has_the_published_layout(case_of, runs):
    published = load_file(Path(case_of("fsdp").model, FILE))
    assert "model.layers.1.mlp.experts.3.up_proj.weight" in published
    assert {n: t.shape for n, t in runs["fsdp"].weights.items()} == {n: t.shape for n, t in published.items()}


def test_each_rank_holds_only_its_experts(runs):
    setup, of_experts = runs["all weights"].of("start")[0]["setup"], 2 * 4 * 3 * 16 * 32
    assert setup["parameters_per_rank"] == [setup["parameters"] - of_experts * 3 // 4] * 4
    assert max(runs["fsdp"].of("start")[0]["setup"]["parameters_per_rank"]) == setup["parameters"] / 4


def test_a_run_resumes_under_another_layout(workshop, case_of, runs):
    layouts.assert_as_one_rank(workshop, case_of("adapter"), runs["resumed"], from_step=2)
    for name in ("all weights", "adapter"):
        case, keys = case_of(name), {"resume_from_checkpoint": str(runs[name].folder / "checkpoint-1")}
        on_one_rank = layouts.alone(workshop, replace(case, keys=case.keys | keys))
        layouts.assert_as_one_rank(workshop, case, on_one_rank, from_step=2)


def test_recomputation_keeps_the_experts_that_the_forward_pass_picked(models):
    """Here the router picks others the second time, as it might between two that tie."""
    model = reference.declared(models("qwen3_moe"))
    layer, states = model.model.layers[0].mlp.experts, torch.randn(5, 32, requires_grad=True)
    picks, shares = torch.tensor([[0, 1]] * 5), torch.rand(5, 2)
    (expected,) = torch.autograd.grad(layer(states, picks, shares).square().sum(), states)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        experts.spread(model, Spread(World(0, 1, 0, 1, torch.device("cpu")), None))
        offered = [picks + 2, picks]
        outputs = checkpoint(lambda x: layer(x, offered.pop(), shares), states, use_reentrant=False)
        torch.testing.assert_close(torch.autograd.grad(outputs.square().sum(), states)[0], expected)
    finally:
        dist.destroy_process_group()
    assert not offered


def test_a_full_result_is_written_a_shard_at_a_time(shop, models, monkeypatch):
    gathered, written = [], []
    monkeypatch.setattr(shards, "SHARD_BYTES", 30_000)
    monkeypatch.setattr(result, "whole", lambda tensor, _: gathered.append(tensor) or tensor.detach())
    monkeypatch.setattr(shards, "save_file", lambda *given: written.append(len(gathered)) or save_file(*given))
    run = shop.train(base := models("qwen3_moe"), ROWS, **FULL, tutti={"eval_data": shop.rows(ROWS), "compare": False})
    assert written[0] < 0.6 * len(gathered)
    assert len(list(run.folder.glob("model-*.safetensors"))) == len(written)
    loss = reference.loss_of(reference.declared(run.folder), base, ROWS)
    assert loss == pytest.approx(run.series("eval_loss")[-1], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "degree", "refusal"),
    [
        ("qwen3_moe", 3, r"expert_parallel_size 3 does not divide.*\b[24]\b"),
        ("llama", 3, "expert_parallel_size.*experts"),
    ],
)
def test_a_degree_that_the_model_does_not_allow_is_refused_before_any_rank_starts(
    shop, models, family, degree, refusal
):
    recipe = shop.recipe_file(models(family), ROWS, expert_parallel_size=degree)
    assert re.search(refusal, shop.tutti("run", recipe, "--procs", 3, code=2).stderr, re.DOTALL)
