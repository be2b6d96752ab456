"""tutti.holdout never holds out a copy of a row that trains."""

import random

import numpy as np
import pytest

import tiny
from test_long_rows import prepared
from tutti_trainer.data import holdout
from tutti_trainer.spec.errors import InputError

DISTINCT = [{"prompt": f"{a} {b}:", "completion": f" {b} {a}"} for a in tiny.WORDS[:5] for b in tiny.WORDS[5:9]]
ROWS = {
    "sft": DISTINCT * 3,
    "kto": [row | {"label": number % 2 == 0} for number, row in enumerate(DISTINCT)] * 3,
    # No two rows are equal, but each chosen answer stands in three.
    "dpo": [
        {"prompt": row["prompt"], "chosen": row["completion"], "rejected": f" {word}"}
        for word in tiny.WORDS[:3]
        for row in DISTINCT
    ],
    "grpo": [{"prompt": row["prompt"], "answer": word} for word in tiny.WORDS[:3] for row in DISTINCT],
}


def contents(split):
    return {split.store[example].ids.tobytes() for example in split.examples}


@pytest.mark.parametrize("objective", ROWS)
def test_copies_stay_on_one_side(shop, llama, objective):
    keys = {"reward_funcs": ["exact"], "max_completion_length": 4} if objective == "grpo" else {}
    data = prepared(shop, shop.resolve(llama, ROWS[objective], tutti={"holdout": 12}, **keys))
    assert data.objective == objective
    assert contents(data.eval).isdisjoint(contents(data.train))
    assert (data.counts["rows"], data.counts["eval_rows"]) == (48, 12)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_stored_recipe_holds_out_the_rows_that_it_did(shop, llama, repeats):
    resolved = shop.resolve(llama, DISTINCT * repeats, tutti={"holdout": 6})
    today = prepared(shop, resolved)
    del resolved["data"]["holdout_copies_together"]
    stored = prepared(shop, resolved)
    assert stored.eval.examples.tolist() == sorted(np.random.RandomState(42).permutation(20 * repeats)[:6])
    # A checkpoint resumes under a new recipe exactly if the same rows train.
    same_rows = stored.eval.examples.tolist() == today.eval.examples.tolist()
    assert same_rows == (stored.fingerprint == today.fingerprint) == (not today.changes) == (repeats == 1)


def test_data_that_is_one_row_repeated_is_refused(shop, llama):
    with pytest.raises(InputError, match="all 9 rows are copies"):
        prepared(shop, shop.resolve(llama, DISTINCT[:1] * 9, tutti={"holdout": 2}))


def test_random_rows_with_shared_examples_never_share_one_across_the_sides():
    rng = random.Random(0)
    for seed in range(300):
        rows = np.repeat(np.arange(size := rng.randint(2, 40)), [rng.randint(1, 2) for _ in range(size)])
        keys = np.array([rng.randrange(2 * size) for _ in rows])
        sets, count = holdout.duplicate_sets(rows, keys), rng.randint(1, size - 1)
        held = holdout.choose(sets, count, seed)
        assert set(keys[held[rows]]).isdisjoint(keys[~held[rows]])
        sizes = np.bincount(sets)
        assert 0 < held.sum() <= max(count, sizes.min())
        assert all(held.sum() + left > count for left in sizes[sets[~held]])
        alone = [all((rows[keys == key] == row).all() for key in keys[rows == row]) for row in range(size)]
        assert (sizes[sets] == 1).tolist() == alone
