"""`optim: adamw_8bit` is bitsandbytes' optimizer, in a quarter of the memory and under any layout."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import tiny
from harness import Workshop
from tutti_trainer.kernels import rounding
from tutti_trainer.training import optimizer

ROWS = tiny.pairs(8, most=6)
PLAIN = {"max_steps": 12, "learning_rate": 1e-3, "save_strategy": "steps", "save_steps": 6}
KEYS = {**PLAIN, "optim": "adamw_bnb_8bit"}
SHARDED = {"fsdp": "full_shard", "per_device_train_batch_size": 4}


@pytest.fixture(scope="module")
def shop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("adam8"))


@pytest.fixture(scope="module")
def model(shop):
    """Its rows fill half a block, and one and a quarter."""
    return tiny.model(shop.path("model"), initializer_range=0.02, hidden_size=128, intermediate_size=320)


def halfway(shop, run):
    return {"resume_from_checkpoint": shutil.copytree(run.folder / "checkpoint-6", shop.path("checkpoint"))}


@pytest.fixture(scope="module")
def runs(shop, model):
    alone = {"plain": shop.train(model, ROWS, **PLAIN), "one rank": shop.train(model, ROWS, **KEYS)}
    spread = {
        "fsdp": KEYS,
        "one rank, then fsdp": KEYS | halfway(shop, alone["one rank"]),
        "plain, then fsdp": KEYS | halfway(shop, alone["plain"]),
    }
    return alone | shop.train_on_ranks(
        2, {name: shop.resolve(model, ROWS, **keys, **SHARDED) for name, keys in spread.items()}
    )


def test_steps_are_those_of_the_library_s_own_optimizer():
    from bitsandbytes.optim import AdamW8bit

    ours, theirs = (torch.nn.Parameter(torch.ones(300, 512)) for _ in range(2))
    settings = {"lr": 1e-2, "weight_decay": 0.1, "betas": (0.8, 0.95)}
    own, peer = optimizer.AdamW8bit([ours], **settings), AdamW8bit([theirs], **settings)
    for step in range(5):
        ours.grad = torch.randn(ours.shape, generator=torch.Generator().manual_seed(step))
        theirs.grad = ours.grad.clone()
        optimizer.step(own, rounding.plain_update, step)
        peer.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert sum(slot.nbytes for slot in own.state[ours].values()) / ours.numel() == pytest.approx(2.03, abs=0.01)


def test_small_updates_reach_bfloat16_weights():
    weight = torch.nn.Parameter(torch.ones(40, 300, dtype=torch.bfloat16))
    updater = optimizer.AdamW8bit([weight], lr=1e-4, weight_decay=0)
    for step in range(100):
        weight.grad = torch.ones_like(weight)
        optimizer.step(updater, rounding.plain_update, step)
    assert 1 - weight.float().mean().item() == pytest.approx(0.01, rel=0.03)


def test_the_loss_follows_plain_adamw_s_with_bytes_for_moments(runs):
    assert runs["one rank"].losses == pytest.approx(runs["plain"].losses, rel=0.01)
    stored = load_file(runs["one rank"].folder / "checkpoint-6" / "state.safetensors")
    assert stored["mean_codes/model.layers.0.mlp.down_proj.weight"].dtype == torch.uint8
    assert {t.shape for name, t in stored.items() if name.startswith("exp_avg")} == {(128,), (128, 32)}


@pytest.mark.parametrize("layout", ["fsdp", "one rank, then fsdp"])
def test_the_layout_does_not_change_the_result(runs, layout):
    found = runs[layout].losses
    assert found == pytest.approx(runs["one rank"].losses[-len(found) :], rel=1e-4)


def test_a_resumed_run_ends_with_the_same_bits(shop, model, runs):
    resumed = shop.train(model, ROWS, **KEYS, **halfway(shop, runs["one rank"]))
    torch.testing.assert_close(resumed.weights, runs["one rank"].weights, rtol=0, atol=0)


def test_a_sharded_checkpoint_resumes_on_one_rank(shop, model, runs):
    resumed = shop.train(model, ROWS, **KEYS, **halfway(shop, runs["fsdp"]))
    assert resumed.losses == pytest.approx(runs["fsdp"].losses[6:], rel=1e-4)


def test_plain_moments_of_a_checkpoint_are_taken_over(runs):
    """Earlier releases stored these for the same recipe."""
    assert runs["plain, then fsdp"].losses == pytest.approx(runs["plain"].losses[6:], rel=0.003)
