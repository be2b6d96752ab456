"""A model that no card can hold answers in shards, and as it does in one piece."""

import json
import os
from unittest import mock

import pytest
import torch

import tiny
from harness import LORA, Workshop
from tutti_trainer.commands import predict
from tutti_trainer.evaluation import local_ranks, rank_pool
from tutti_trainer.evaluation.rank_pool import Answering, RankPool, Weights
from tutti_trainer.model import quantised, sharded, tuned

pytestmark = pytest.mark.cpu
ROWS = [row | {"completion": row["completion"] + "<pet>"} for row in tiny.pairs(8)]
KEYS = {"max_steps": 2, "learning_rate": 3e-2}
TOKENS = {"add_special_tokens": ["<pet>"]}
EXPERTS = {"lora_target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
CASES = {
    "all weights": ("llama", TOKENS),
    "adapter": ("qwen2", LORA | TOKENS),
    "adapter with whole tensors": ("qwen2", LORA | {"bias": "all", "lora_modules_to_save": ["lm_head", "norm"]}),
    "dora": ("llama", LORA | {"use_dora": True}),
    "4-bit dora": ("wide", LORA | {"use_dora": True, "load_in_4bit": True}),
    "qlora": ("llama", LORA | TOKENS | {"load_in_4bit": True}),
    "experts": ("qwen3_moe", LORA | EXPERTS),
    "4-bit experts": ("qwen3_moe", LORA | EXPERTS | {"load_in_4bit": True}),
    "hybrid": ("qwen3_5", LORA),
    "padded": ("mamba", LORA | {"lora_target_modules": ["in_proj"]}),
}
# One rank gets more prompts than the other, and so ends later.
PROMPTS = [[5, 6, 7, 8], [9, 10], [11, 12, 13]]


@pytest.fixture(scope="module")
def shop(binary, tmp_path_factory):
    return Workshop(binary, tmp_path_factory.mktemp("sharded"))


def two_small_cards():
    cards = mock.patch.object(local_ranks, "cards", return_value=2)
    return cards, mock.patch.object(sharded, "is_needed", return_value=True)


@pytest.fixture(scope="class")
def pool():
    cards, _ = two_small_cards()
    with cards, mock.patch.dict(os.environ):
        ranks = local_ranks.Ranks(rank_pool._serve)
    yield (pool := RankPool(ranks.world))
    try:
        pool.dismiss()
    finally:
        ranks.close()


class TestOnTwoRanks:
    @pytest.mark.parametrize("case", CASES)
    def test_logits_and_answers_are_those_of_the_whole_model(self, shop, models, pool, case, capsys):
        family, keys = CASES[case]
        # DoRA on 4 bits needs whole blocks in each row.
        wide = {"hidden_size": 64, "head_dim": 16, "intermediate_size": 64}
        base = tiny.model(shop.path(family), **wide) if family == "wide" else models(family)
        result = tuned.describe(tuned.named(base), str(shop.train(base, ROWS, **KEYS, **keys).folder))
        for model in (result, result.untuned()):
            weights, ids = Weights(model, [0]), torch.tensor([[*PROMPTS[0], len(model.tokenizer) - 1]])
            with torch.no_grad(), RankPool().lend(weights) as (whole, _):
                expected = whole(input_ids=ids).logits
            answers = dict(RankPool().map(weights, Answering(5), PROMPTS))
            with two_small_cards()[1], torch.no_grad():
                assert dict(pool.map(weights, Answering(5), PROMPTS)) == answers
                with pool.lend(weights) as (shards, is_sharded):
                    torch.testing.assert_close(shards(input_ids=ids).logits, expected, atol=2e-4, rtol=1e-4)
            matrices = [p for name, p in shards.named_parameters() if ".layers." in name]
            assert is_sharded
            assert sum(p.to_local().numel() for p in matrices) < 0.6 * sum(p.numel() for p in matrices)
        assert ("shard by shard" in capsys.readouterr().out) == (case == "4-bit dora")


def test_predict_starts_a_rank_on_each_card_only_for_a_model_that_needs_it(shop, llama, monkeypatch, capsys):
    rows = shop.rows(ROWS[:3])
    resolved = shop.resolve(llama, rows, **KEYS)
    run = shop.train(llama, rows, output_dir=resolved["output"]["dir"], **KEYS)
    size = sum(weight.nbytes for weight in run.weights.values())
    monkeypatch.setattr(local_ranks, "cards", lambda: 2)
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")

    def predicted(room):
        monkeypatch.setattr(quantised, "has_room", lambda needed, _: needed <= room)
        own = {"name": "a", "answers": shop.path("answers"), "recipe": resolved, "data": run.of("data")[0]["data"]}
        capsys.readouterr()
        request = {"runs": [own], "files": [rows], "max_tokens": 4, "base": False}
        return list(map(json.loads, predict.lines(request, RankPool()))), capsys.readouterr().out

    (whole, quiet), (in_shards, told) = predicted(size), predicted(0.9 * size)
    assert in_shards == whole
    assert "sharded over 2" in told
    assert "sharded" not in quiet
    assert not torch.distributed.is_initialized()
