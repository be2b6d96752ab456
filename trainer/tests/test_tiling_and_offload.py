"""Tiles and offloading change what is held, and nothing that is learned."""

import gc
import weakref

import numpy as np
import pytest
import torch

import layouts
import tiny
from harness import LORA
from layouts import Case
from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import neftune, offload
from tutti_trainer.kernels.batch import collate
from tutti_trainer.model import base
from tutti_trainer.parallel.context import ContextGroup
from tutti_trainer.spec import config, heartbeat, limits

pytestmark = pytest.mark.cpu
ROWS = tiny.pairs(8, most=5)
SAVING = {"activation_offloading": True, "tiled_mlp_num_shards": 3}


def row(length):
    return Tokens(np.arange(length, dtype=np.int32) % 100, np.arange(length) > 0)


def scorer_of(shop, model, **layout):
    shop.alone = shop.alone.laid_out(config.Layout(**layout))
    return shop.prepare_model(model, ROWS).scorer.train()


@pytest.mark.parametrize(
    ("family", "keys", "layout"),
    [
        ("gpt2", {}, SAVING),
        ("gemma4", {}, SAVING),
        ("gpt_oss", {"router_aux_loss_coef": 0.5}, SAVING),
        ("qwen4_moe", {}, SAVING),
        ("qwen3_moe", {**LORA, "lora_target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}, SAVING),
        ("llama", {**LORA, "use_dora": True}, SAVING),
        # More slices than tokens.
        ("llama", {}, {"tiled_mlp_num_shards": 100}),
    ],
)
def test_one_rank_learns_the_same(shop, models, monkeypatch, family, keys, layout):
    monkeypatch.setattr(offload, "_PIECE_BYTES", 1000)
    case = Case(models(family), ROWS, {"max_steps": 2, "learning_rate": 1e-3, **keys})
    run = shop.train(case.model, ROWS, per_device_train_batch_size=layouts.ROWS_IN_A_STEP, **case.keys, **layout)
    layouts.assert_as_one_rank(shop, case, run)


def test_a_model_whose_mlps_are_not_known_says_so(shop, models):
    assert "tiled_mlp is off" in shop.train(models("gpt_neox"), ROWS, max_steps=1, tiled_mlp=True).notices


def test_a_tiled_mlp_sees_one_slice_at_a_time_and_keeps_nothing_wide(shop, llama, monkeypatch):
    monkeypatch.setattr(limits, "TILE_TOKENS", 20)
    scorer, seen, kept = scorer_of(shop, llama, tiled=True), [], []
    projection = scorer.model.model.layers[0].mlp.up_proj
    projection.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.shape) or tensor, lambda own: own):
        scorer(scorer.collate([[row(50)]]))
    assert seen == [17, 17, 16]
    assert kept
    assert not [shape for shape in kept if projection.out_features in shape]


@pytest.mark.parametrize(("offloading", "held"), [(False, 6), (True, 0)])
def test_offloaded_inputs_leave_the_device_and_the_host_lets_go_of_them(shop, monkeypatch, offloading, held):
    model = tiny.model(shop.path("deep"), num_hidden_layers=6)
    scorer = scorer_of(shop, model, offload=offloading)
    inputs, buffers, make = [], [], offload.host_buffer

    def noted(*arguments):
        buffers.append(weakref.ref((buffer := make(*arguments)).untyped_storage()))
        return buffer

    monkeypatch.setattr(offload, "host_buffer", noted)
    for layer in base.recomputable_layers(scorer.model):
        layer.gradient_checkpointing = True
    for layer in scorer.model.model.layers:
        layer.register_forward_pre_hook(lambda _, args: inputs.append(weakref.ref(args[0].untyped_storage())))
    # What waited for the collector would pile up from step to step.
    gc.disable()
    try:
        total = scorer(scorer.collate([[row(50)]])).total
        assert [len(inputs), sum(storage() is not None for storage in inputs)] == [6, held]
        assert (len(buffers) >= 6) == offloading
        total.backward()
        del total
        assert not any(storage() is not None for storage in buffers)
    finally:
        gc.enable()


def test_slices_of_noise_make_up_one_ranks(monkeypatch):
    monkeypatch.setattr(neftune, "_BLOCK_TOKENS", 7)

    def noise(context):
        own = collate([[row(30), row(3), row(12)]], torch.device("cpu"), padded=False, context=context).own()
        return neftune.add(torch.zeros(*own.ids.shape, 4), own, 5)[0]

    whole = noise(None)
    assert len(whole.unique(dim=0)) == len(whole)
    assert torch.equal(torch.cat([noise(ContextGroup(None, rank, 4)) for rank in range(4)]), whole)


def test_each_layer_of_a_long_row_is_progress(shop, llama, monkeypatch):
    monkeypatch.setattr(heartbeat, "LONG_ROW_TOKENS", 20)
    scorer = scorer_of(shop, llama)
    for length, beats in ((20, 0), (21, 2 * tiny.SIZES["num_hidden_layers"])):
        before = heartbeat.beats()
        scorer(scorer.collate([[row(length)]])).total.backward()
        assert heartbeat.beats() - before == beats
