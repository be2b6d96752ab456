"""The kernels that run only if they are right and win a timing: paired frozen products, and cuDNN's attention."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tiny
from harness import LORA
from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import cudnn_attention, flash, pairs, races
from tutti_trainer.kernels.batch import collate
from tutti_trainer.kernels.checks import Checks

pytestmark = pytest.mark.cpu
ROWS = tiny.pairs(2, most=3)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.largest = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.names.append(operation.overloadpacket.__name__)
        self.largest = max(self.largest, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def states_of(built, *lengths):
    rows = [np.arange(20 + length, 20 + 2 * length, dtype=np.int32) for length in lengths]
    built.criterion.train()
    with Operations() as seen:
        states = built.scorer.states(built.scorer.collate([[Tokens(row, row > 0)] for row in rows]))
    return states, seen.names


@pytest.mark.parametrize(
    ("family", "keys", "count"), [("llama", {}, 4), ("qwen3", {}, 2), ("llama", {"load_in_4bit": True}, 4)]
)
def test_pairs_are_one_product_of_the_only_copy_and_only_if_faster(gpu, tmp_path, monkeypatch, family, keys, count):
    monkeypatch.setattr(Checks, "joint", lambda *_: None)
    model = tiny.model(tmp_path, family, hidden_size=64, head_dim=16)
    paired = gpu.prepare_model(model, ROWS, **LORA, **keys)
    monkeypatch.setattr(races, "paired_products_win", lambda *_: False)
    apart = gpu.prepare_model(model, ROWS, **LORA, **keys)
    (states, names), (plain, plain_names) = states_of(paired, 3), states_of(apart, 3)
    assert (names.count("baddbmm_"), plain_names.count("baddbmm_")) == (count, 0)
    torch.testing.assert_close(states, plain, atol=1e-4, rtol=1e-4)
    storages = {weight.untyped_storage() for weight in paired.model.parameters()}
    assert sum(storage.nbytes() for storage in storages) <= sum(
        storage.nbytes() for storage in {weight.untyped_storage() for weight in apart.model.parameters()}
    )


def test_matrices_that_have_moved_apart_are_no_pair():
    first, second, third = torch.randn(3, 4, 4).unbind()
    assert torch.equal(pairs.as_batch(second, third), torch.stack((second, third)))
    elsewhere = torch.randn(2, 4, 4)[1]
    for other in (third, elsewhere, second.T, second[:2]):
        assert pairs.as_batch(first, other) is None


@pytest.mark.parametrize("outcome", ["wins", "wrong", "slow"])
def test_cudnn_takes_long_rows_only_if_it_agrees_and_is_faster(gpu, llama, monkeypatch, outcome):
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    if not hasattr(varlen, "_cudnn_rejection_reasons"):
        pytest.skip("this PyTorch's varlen_attn has no cuDNN")
    calls, signature = [], inspect.signature(varlen.varlen_attn)

    def stand_in(*args, **options):
        """PyTorch's own rules must find nothing against cuDNN but what this machine lacks."""
        signature.bind(*args, **options)
        reasons = varlen._cudnn_rejection_reasons(*args[:6], list(options["window_size"]))
        assert not [reason for reason in reasons if not any(word in reason for word in ("CUDA", "dtype", "max_q"))]
        assert torch.backends.cuda.cudnn_sdp_enabled()
        calls.append(args[5])
        attended = torch.ops.aten._flash_attention_forward(*args, 0.0, True, False, scale=options["scale"])[0]
        return attended * (2 if outcome == "wrong" else 1)

    monkeypatch.setattr(varlen, "varlen_attn", stand_in)
    monkeypatch.setattr(cudnn_attention, "is_available", lambda _: True)
    monkeypatch.setattr(cudnn_attention, "LONG", 5)
    monkeypatch.setattr(races, "attention_wins", lambda *_: outcome != "slow")
    built = gpu.prepare_model(llama, ROWS)
    calls.clear()
    states_of(built, 4, 2)
    assert not calls
    states_of(built, 6, 2)
    assert calls == ([8, 8] if outcome == "wins" else [])
    assert built.scorer.choice.names.get("long attention") == ("cudnn" if outcome == "wins" else None)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("times", [(1, 2), (2, 1)])
def test_a_race_runs_both_ways_and_leaves_out_the_warm_up(monkeypatch, times):
    cpu, works = torch.device("cpu"), []

    def seconds(work, _):
        work()
        works.append(work)
        return 100 * times[len(works) % 2] if len(works) <= 2 else times[1 - len(works) % 2]

    wins = races._wins
    monkeypatch.setattr(races, "_wins", lambda ways, _: wins(ways, torch.device("cuda")))
    monkeypatch.setattr(races, "seconds", seconds)
    monkeypatch.setattr(races, "_ROW_TOKENS", 5)
    with Operations() as seen:
        assert races.paired_products_win((8, 4), torch.float32, cpu) == (times[0] < times[1])
    assert 2 * seen.names.count("baddbmm_") == seen.names.count("addmm_") > 0
    works.clear()

    def attend(_, q, k, v, __, spans):
        return (q.sum(1) + k.sum(1) + v.sum(1),)

    assert races.attention_wins(attend, attend, (4, 2), 8, cpu) == (times[0] < times[1])


def test_wide_heads_make_nothing_as_large_as_the_length_squared():
    row, width = np.zeros(1200, dtype=np.int32), flash.WIDEST_HEAD + 16
    spans = collate([[Tokens(row, row < 0)]], torch.device("cpu"), padded=False).spans
    # In bf16, which takes the same calls as on a GPU.
    states = [torch.randn(1, heads, len(row), width).bfloat16() for heads in (2, 1, 1)]
    with Operations() as seen:
        flash.all_examples(SimpleNamespace(num_key_value_groups=2), *states, None, spans=spans)
    assert seen.largest == states[0].numel() < len(row) ** 2
