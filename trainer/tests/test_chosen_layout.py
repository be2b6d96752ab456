"""The trainer chooses a layout by itself, and that changes nothing of what it learns."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import layouts
import tiny
from harness import LORA
from tutti_trainer.planning import model_config
from tutti_trainer.planning.memory import Estimate
from tutti_trainer.planning.setting import Hardware, Setting
from tutti_trainer.runtime.coordination import store
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import ExplainedError

ROWS = [{"text": " ".join(random.Random(seed).choices(tiny.WORDS, k=200))} for seed in range(8)]
KEYS = {**LORA, "max_length": 128, "max_steps": 2, "learning_rate": 5e-3}


def test_a_row_that_is_too_long_for_one_card_is_spread_and_the_steps_keep_their_rows(shop, llama, triton):
    case = layouts.Case(llama, ROWS, KEYS | {"bf16": False, "tutti": {"fused_kernels": False}}, gpu_path=True)
    by_hand = {"fsdp": "no_shard", "tiled_mlp": False, "activation_offloading": False, "per_device_train_batch_size": 2}
    recipe = shop.resolve(llama, ROWS, **case.keys, **by_hand)
    shape = model_config.read(json.loads(Path(llama, "config.json").read_text()))
    unspread = Estimate(Setting(config.parse(recipe), shape, Hardware(procs=2, memory=1)))
    recipe["kernels"]["max_gpu_memory"] = unspread.least - (unspread.least - unspread.runtime) // 20

    run = shop.train_on_ranks(2, {"": recipe | {"gpu_path": True}})[""]
    assert run.of("start")[0]["setup"]["layout"]["context_parallel_size"] == 2
    assert "rows spread over 2 ranks, recomputation: it is the fastest that fits" in run.notices
    layouts.assert_as_one_rank(shop, replace(case, keys=KEYS | {"bf16": False}, gpu_path=False), run)


def test_after_running_out_of_memory_the_restart_takes_a_smaller_layout(shop, llama, monkeypatch, tmp_path):
    monkeypatch.setenv(store.ENV_STATE, str(tmp_path / "state"))
    monkeypatch.setenv(store.ENV_GENERATION, "0")
    keys = KEYS | {"per_device_train_batch_size": 1}
    whole = shop.train(llama, ROWS, **keys)

    def fail_without_recomputation(module, inputs):
        layer = type(module).__name__ == "LlamaDecoderLayer"
        if layer and not module.gradient_checkpointing and inputs[0].shape[1] == KEYS["max_length"]:
            raise MemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(fail_without_recomputation):
        with pytest.raises(ExplainedError, match="with the layout single process") as failure:
            shop.train(llama, ROWS, **keys)
        assert not failure.value.permanent
        restarted = shop.train(llama, ROWS, **keys)
    assert "after running out of memory, the layout is single process, recomputation" in restarted.notices
    assert restarted.losses == pytest.approx(whole.losses, rel=1e-5)
