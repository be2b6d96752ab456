"""Seeded property tests of ordering, packing and dealing."""

import numpy as np
import pytest

import tiny
from tutti_trainer.data.plan import Limits, Plan, deal, grouped, members, pack
from tutti_trainer.spec import config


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
    examples = rng.permutation(100)[: rng.integers(1, 100)]
    groups = grouped(examples, np.arange(len(examples)) // rng.integers(1, 4))
    limits = Limits(int(rng.integers(1, 9)), int(rng.integers(100, 3000)), padded=bool(seed % 2), even=seed % 4 > 1)
    ranks = deal(groups, lengths, int(rng.integers(1, 9)), limits)
    batches = [batch for rank in ranks for batch in rank]
    assert sorted(group for batch in batches for group in batch) == sorted(groups)
    assert members(groups) == examples.tolist()
    for batch in batches:
        own = lengths[members(batch)]
        size = len(own) * own.max() if limits.padded else own.sum()
        assert len(batch) == 1 or (len(batch) <= limits.groups and size <= limits.tokens)
    loads = [sum(lengths[members(batch)].sum() for batch in rank) for rank in ranks]
    assert max(loads) - min(loads) <= max(lengths[list(group)].sum() for group in groups)


def test_even_micro_batches_are_few_and_alike_and_spare_padding():
    lengths, groups = np.full(32, 223), [(n,) for n in range(32)]
    (batches,) = deal(groups, lengths, 1, Limits(99, 3400, padded=False, even=True))
    assert [len(batch) for batch in batches] == [11, 11, 10]
    lengths[:3] = 1000
    (batches,) = deal(groups, lengths, 1, Limits(99, 16384, padded=True, even=True))
    assert [len(batch) for batch in batches] == [3, 29]


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize("size", [1, 2])
def test_order_depends_only_on_seed_epoch_and_position(shop, llama, packing, size):
    lengths, examples = np.random.default_rng(0).integers(2, 40, size=120), np.arange(16, 120)

    def plan(ranks, batch, **keys):
        raw = shop.resolve(llama, tiny.pairs(1), per_device_train_batch_size=batch, packing=packing, **keys)
        recipe = config.parse(raw)
        return Plan(recipe.data, recipe.train, examples, np.arange(len(examples)) // size, lengths, 64, ranks)

    one, four = plan(1, 8, num_train_epochs=2.5), plan(4, 2)
    per_epoch = one.steps_per_epoch
    assert one.total_steps == np.ceil(2.5 * per_epoch)
    steps = [one.groups(step) for step in range(1, 2 * per_epoch + 1)]
    assert [four.groups(step) for step in range(2 * per_epoch, 0, -1)] == steps[::-1]
    assert {group for step in steps for group in step} == set(map(tuple, examples.reshape(-1, size).tolist()))
    first, second = (np.concatenate(epoch).ravel().tolist() for epoch in (steps[:per_epoch], steps[per_epoch:]))
    assert sorted(first) == sorted(second) == examples.tolist()
    assert first != second
    assert plan(1, 8, seed=1).groups(1) != steps[0]
