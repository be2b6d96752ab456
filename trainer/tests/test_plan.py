"""Seeded property tests of ordering, packing and dealing."""

import numpy as np
import pytest

import tiny
from tutti_trainer.data.plan import Limits, Plan, deal, pack
from tutti_trainer.protocol import config


@pytest.mark.parametrize("seed", range(20))
def test_packs_fit_and_no_two_could_be_one(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 101, size=rng.integers(1, 200))
    fills = np.sort(np.bincount(pack(lengths, 100), weights=lengths))
    assert fills[0] > 0
    assert fills[-1] <= 100
    assert len(fills) == 1 or fills[0] + fills[1] > 100


@pytest.mark.parametrize("seed", range(40))
def test_dealing_loses_nothing_balances_ranks_and_keeps_the_limits(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 300, size=100)
    examples = rng.permutation(100)[: rng.integers(1, 100)].tolist()
    limits = Limits(rows=int(rng.integers(1, 9)), tokens=int(rng.integers(100, 900)), padded=bool(seed % 2))
    ranks = deal(examples, lengths, int(rng.integers(1, 9)), limits)
    batches = [batch for rank in ranks for batch in rank]
    assert sorted(e for batch in batches for e in batch) == sorted(examples)
    for batch in batches:
        size = len(batch) * lengths[batch].max() if limits.padded else lengths[batch].sum()
        assert len(batch) == 1 or (len(batch) <= limits.rows and size <= limits.tokens)
    loads = [sum(lengths[batch].sum() for batch in rank) for rank in ranks]
    assert max(loads) - min(loads) <= lengths[examples].max()


@pytest.mark.parametrize("packing", [False, True])
def test_order_depends_only_on_seed_epoch_and_position(shop, llama, packing):
    lengths, examples = np.random.default_rng(0).integers(2, 40, size=120), np.arange(17, 120)

    def plan(ranks, batch, **keys):
        raw = shop.resolve(llama, tiny.pairs(1), per_device_train_batch_size=batch, packing=packing, **keys)
        return Plan(config.parse(raw), examples, lengths, 64, ranks)

    one, four = plan(1, 8, num_train_epochs=2.5), plan(4, 2)
    per_epoch = one.steps_per_epoch
    assert one.total_steps == np.ceil(2.5 * per_epoch)
    steps = [one.examples(step) for step in range(1, 2 * per_epoch + 1)]
    assert [four.examples(step) for step in range(2 * per_epoch, 0, -1)] == steps[::-1]
    first, second = (np.concatenate(epoch).tolist() for epoch in (steps[:per_epoch], steps[per_epoch:]))
    assert sorted(first) == sorted(second) == examples.tolist()
    assert first != second
    assert plan(1, 8, seed=1).examples(1) != steps[0]
