"""Updates far below bfloat16's precision reach the weights."""

import shutil

import pytest
import torch

import tiny
from harness import LORA, Workshop
from tutti_trainer.kernels import rounding
from tutti_trainer.model import precision
from tutti_trainer.training import optimizer

ROWS = tiny.pairs(8, most=6)
KEYS = {"max_steps": 100, "learning_rate": 1e-5, "lr_scheduler_type": "constant", "logging_first_step": True}
BF16 = {**KEYS, "dtype": "bfloat16"}
needs_bf16 = pytest.mark.skipif(not precision.has_bf16(torch.device("cpu")), reason="this CPU has no bf16")


@pytest.fixture(scope="module")
def shop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("updates"))


@pytest.fixture(scope="module")
def model(shop):
    return tiny.model(shop.path("model"), "qwen2", dtype=torch.bfloat16, initializer_range=0.02, hidden_size=64)


@pytest.fixture(scope="module")
def runs(shop, model):
    saving = {"save_strategy": "steps", "save_steps": 90}
    halves = {**BF16, **saving, "per_device_train_batch_size": 4}
    spread = {
        "ddp": shop.resolve(model, ROWS, **halves),
        "fsdp": shop.resolve(model, ROWS, **halves, fsdp="full_shard"),
    }
    alone = {"float32": shop.train(model, ROWS, **KEYS), "one rank": shop.train(model, ROWS, **BF16, **saving)}
    return alone | shop.train_on_ranks(2, spread)


def fall(shop, model, run):
    """Of the loss, from the base to the saved model, both in float32."""
    before, after = (shop.train(str(folder), ROWS, max_steps=1).losses[0] for folder in (model, run.folder))
    return before - after


@needs_bf16
@pytest.mark.parametrize("layout", ["one rank", "ddp", "fsdp"])
def test_the_loss_falls_as_in_float32(shop, model, runs, layout):
    assert {weight.dtype for weight in runs[layout].weights.values()} == {torch.bfloat16}
    assert 0.95 <= fall(shop, model, runs[layout]) / fall(shop, model, runs["float32"]) <= 1.05


@needs_bf16
def test_a_resumed_run_ends_with_the_same_bits(shop, model, runs):
    checkpoint = shutil.copytree(runs["one rank"].folder / "checkpoint-90", shop.path("checkpoint"))
    resumed = shop.train(model, ROWS, **BF16, resume_from_checkpoint=checkpoint)
    torch.testing.assert_close(resumed.weights, runs["one rank"].weights, rtol=0, atol=0)


@needs_bf16
def test_fsdp_trains_biases_and_norms_beside_an_adapter(shop, model):
    keys = {**BF16, **LORA, "max_steps": 4, "learning_rate": 1e-2}
    cases = {"biases": keys | {"bias": "all"}, "norms": keys | {"lora_modules_to_save": ["input_layernorm"]}}
    cases["4-bit"] = cases["norms"] | {"bias": "all", "load_in_4bit": True}
    halves = {"fsdp": "full_shard", "per_device_train_batch_size": 4}
    sharded = shop.train_on_ranks(2, {name: shop.resolve(model, ROWS, **own, **halves) for name, own in cases.items()})
    for name, own in cases.items():
        assert sharded[name].losses == pytest.approx(shop.train(model, ROWS, **own).losses, rel=0.01)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_weights_and_moments_are_right_on_average_in_no_more_memory(kind):
    """The gradients shrink, so a second moment that cannot decay would slow the later steps."""
    found = {}
    for dtype in (torch.float32, torch.bfloat16):
        weight = torch.nn.Parameter(torch.ones(20, 1000, dtype=dtype))
        updater = kind([weight], lr=1e-4, weight_decay=0.1)
        for step in range(400):
            weight.grad = torch.full_like(weight, 8 if step < 10 else 0.5)
            optimizer.step(updater, rounding.plain_update, step)
        state = {name: slot for name, slot in updater.state[weight].items() if name != "step"}
        assert all(slot.dtype == dtype for slot in state.values())
        found[dtype] = [1 - weight.float().mean().item(), *(slot.float().mean().item() for slot in state.values())]
    assert found[torch.bfloat16] == pytest.approx(found[torch.float32], rel=0.03)
