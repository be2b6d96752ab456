"""Dividing the experts among ranks changes nothing that is learned, saved or answered."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch.utils.checkpoint import checkpoint

import layouts
import reference
import tiny
from harness import LORA, Workshop
from layouts import Case
from tutti_trainer.model import experts
from tutti_trainer.parallel.experts import Spread
from tutti_trainer.parallel.world import World

pytestmark = pytest.mark.cpu
ROWS = tiny.pairs(7)
PAIRS = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": " the sea"} for row in ROWS]
# The norm is above this, so every step is clipped. The last step has fewer rows than there are ranks.
FULL = {"max_steps": 2, "learning_rate": 2e-3, "max_grad_norm": 0.1}
ON_EXPERTS = {"lora_target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
# With both factors random, both have a gradient from the first step on.
ADAPTER = FULL | LORA | {"init_lora_weights": False}
FSDP, SAVING = {"fsdp": "full_shard"}, {"save_strategy": "steps", "save_steps": 1}
RECOMPUTING = {"gradient_checkpointing": True}
TWO, FOUR = {"expert_parallel_size": 2}, {"expert_parallel_size": 4}
OTHER_FAMILIES = ("granitemoehybrid", "nemotron_h", "qwen3_5_moe", "gemma4", "mixtral")


@pytest.fixture(scope="module")
def workshop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("experts"))


@pytest.fixture(scope="module")
def cases(workshop, models):
    qwen, starved = models("qwen3_moe"), workshop.path("starved")
    # No token picks the last two of gpt-oss's four experts.
    shutil.copytree(models("gpt_oss"), starved)
    tensors = load_file(starved / "model.safetensors")
    for name in (name for name in tensors if name.endswith("router.bias")):
        tensors[name][2:] = -1e4
    save_file(tensors, starved / "model.safetensors")
    held_out = {"tutti": {"eval_data": workshop.rows(ROWS[:3]), "compare": False}}
    full = Case(qwen, ROWS, FULL | held_out | {"router_aux_loss_coef": 0.5})
    lora = Case(qwen, ROWS, ADAPTER | held_out)
    qlora = Case(str(starved), ROWS, ADAPTER | ON_EXPERTS | {"load_in_4bit": True, "use_bnb_nested_quant": True})
    idle = Case(str(starved), ROWS, FULL)
    only_experts = Case(models("granitemoehybrid"), ROWS, ADAPTER | ON_EXPERTS | {"lora_target_modules": None})
    tiled = {"tiled_mlp_num_shards": 3, "activation_offloading": True}
    return {
        "all weights": replace(full, layout=FOUR | SAVING),
        "copies": replace(full, layout=TWO | RECOMPUTING),
        "fsdp": replace(full, layout=TWO | FSDP),
        "fsdp and context": replace(full, layout=TWO | FSDP | tiled | {"context_parallel_size": 2}),
        "adapter": replace(lora, layout=TWO | FSDP | RECOMPUTING | SAVING),
        "ranks that receive nothing": replace(idle, layout=FOUR | tiled),
        "four bits": replace(qlora, layout=TWO),
        "four bits and fsdp": replace(qlora, layout=TWO | FSDP),
        "four bits, fsdp alone": replace(qlora, layout=FSDP),
        "only experts train": replace(only_experts, layout=FOUR),
        "dpo": Case(qwen, PAIRS, ADAPTER, FOUR | FSDP),
    }


@pytest.fixture(scope="module")
def runs(workshop, cases):
    case = cases["adapter"]
    saved = layouts.alone(workshop, replace(case, keys=case.keys | SAVING)).folder / "checkpoint-1"
    resumed = replace(case, layout=FOUR | {"resume_from_checkpoint": str(saved)})
    return layouts.train(workshop, 4, cases | {"resumed": resumed})


@pytest.mark.parametrize(
    "name",
    [
        "all weights",
        "copies",
        "fsdp",
        "fsdp and context",
        "adapter",
        "ranks that receive nothing",
        "four bits",
        "four bits and fsdp",
        "four bits, fsdp alone",
        "only experts train",
        "dpo",
    ],
)
def test_four_ranks_learn_and_save_what_one_does(workshop, cases, runs, name):
    layouts.assert_as_one_rank(workshop, cases[name], runs[name])
    # Adam takes a whole step along a gradient that is only rounding.
    torch.testing.assert_close(runs[name].weights, layouts.alone(workshop, cases[name]).weights, rtol=0, atol=3e-4)
    assert "shard by shard" not in runs[name].notices


def test_the_result_has_the_published_layout(cases, runs):
    published = load_file(Path(cases["fsdp"].model, "model.safetensors"))
    assert "model.layers.1.mlp.experts.3.up_proj.weight" in published
    assert {n: t.shape for n, t in runs["fsdp"].weights.items()} == {n: t.shape for n, t in published.items()}


def test_each_rank_holds_only_its_experts(runs):
    setup, of_experts = runs["all weights"].of("start")[0]["setup"], 2 * 4 * 3 * 16 * 32
    assert setup["parameters_per_rank"] == [setup["parameters"] - of_experts * 3 // 4] * 4
    assert max(runs["fsdp"].of("start")[0]["setup"]["parameters_per_rank"]) == setup["parameters"] / 4


def test_a_run_resumes_under_another_layout(workshop, cases, runs):
    layouts.assert_as_one_rank(workshop, cases["adapter"], runs["resumed"], from_step=2)
    for name in ("all weights", "adapter"):
        case, keys = cases[name], {"resume_from_checkpoint": str(runs[name].folder / "checkpoint-1")}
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
        experts.spread(model, Spread(World(0, 1, 0, 1, torch.device("cpu")), None), loaded=True)
        offered = [picks + 2, picks]
        outputs = checkpoint(lambda x: layer(x, offered.pop(), shares), states, use_reentrant=False)
        torch.testing.assert_close(torch.autograd.grad(outputs.square().sum(), states)[0], expected)
    finally:
        dist.destroy_process_group()
    assert not offered
