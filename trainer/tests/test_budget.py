"""Seeded property tests of the rule that sizes micro-batches, and the figures that `status` shows."""

import random

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import tiny
from harness import LORA
from tutti_trainer.planning import budget, cards
from tutti_trainer.planning.budget import Budget, Costs
from tutti_trainer.training import memory, utilisation

MIB, GIB = 1 << 20, 1 << 30
EIGHT_B = Costs(3.5 * MIB, 0.5 * MIB)


@pytest.mark.parametrize("seed", range(100))
def test_a_micro_batch_fits_and_recomputes_only_where_splitting_is_not_enough(seed):
    rng = random.Random(seed)
    kept = rng.uniform(0.1, 20) * MIB
    costs, room, step = Costs(kept, kept / rng.uniform(1, 10)), 2 ** rng.uniform(26, 37), rng.randint(10, 50000)
    asked = rng.choice([None, True, False])
    chosen = budget.choose(costs, room, step, checkpointing=asked, sharded=False)
    recomputes = chosen.tokens > chosen.kept
    assert chosen.kept * costs.kept <= room
    assert chosen.tokens * (costs.recomputed if recomputes else costs.kept) <= room
    assert not recomputes or (asked is not False and chosen.kept < min(step, 1024))


@pytest.mark.parametrize(
    ("room", "asked", "sharded", "expected"),
    [
        (35 * GIB, None, False, Budget(10240, 10240)),
        (35 * GIB, True, False, Budget(10240, 10240)),
        (8.75 * GIB, True, True, Budget(8192, 2560)),
        (1.75 * GIB, None, False, Budget(3584, 512)),
        (1.75 * GIB, False, False, Budget(512, 512)),
        (-GIB, None, False, Budget(1, 1)),
    ],
)
def test_an_8b_model(room, asked, sharded, expected):
    assert budget.choose(EIGHT_B, room, 7136, checkpointing=asked, sharded=sharded) == expected


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_short_probes_foretell_what_a_long_row_keeps(gpu, llama, attention):
    built = gpu.prepare_model(
        llama, tiny.pairs(1), **LORA, attn_implementation=attention, tutti={"fused_kernels": False}
    )
    costs, _ = memory.measure(built, torch.optim.SGD(built.trainable().values()), gpu.alone, 380)
    assert 1 <= costs.kept * 380 / sum(memory._saved_sizes(built, 380)) < 1.7


@pytest.mark.parametrize(
    ("card", "rate"),
    [
        ("NVIDIA H100 80GB HBM3", 989e12),
        ("NVIDIA H100 PCIe", 756e12),
        ("NVIDIA A100-SXM4-80GB", 312e12),
        ("NVIDIA L4", 121e12),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA A10G", None),
    ],
)
def test_a_cards_peak_rate_is_known_or_left_out(card, rate):
    assert cards.peak_rate(card) == rate


@pytest.mark.cpu
@pytest.mark.parametrize("keys", [{}, LORA], ids=["full", "lora"])
def test_a_steps_operations_are_those_that_pytorch_counts(shop, tmp_path, keys):
    model, rows = tiny.model(tmp_path / "model", num_hidden_layers=12, hidden_size=128), tiny.pairs(4, most=4)
    built = shop.prepare_model(model, rows, **keys)
    batch = built.scorer.collate([shop.examples(model, rows)[1]])
    addmm_ = {torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=addmm_) as counter:
        built.criterion(batch)[0].backward()
    counted = utilisation.Utilisation(built, shop.alone).operations(batch)
    assert counted == pytest.approx(counter.get_total_flops(), rel=0.05)
