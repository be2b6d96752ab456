"""Ranks that share rows get over faults as others do."""

import os
import signal
import sys

import pytest

import tiny
from harness import Run, until
from test_faults import KEYS, ROWS, assert_same_bits, plant, ranks_of
from tutti_trainer.spec.heartbeat import LONG_ROW_TOKENS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.cold,
    pytest.mark.cpu,
    pytest.mark.skipif(sys.platform != "linux", reason="the faults are planted through Linux's /proc"),
]
SPREAD = {**KEYS, "context_parallel_size": 2, "activation_offloading": True, "tiled_mlp_num_shards": 2}


def test_a_hang_a_kill_and_a_stop_of_one_rank_lose_nothing(shop, llama):
    slow, keys = shop.folder / "slow", {**SPREAD, "max_steps": 40}
    slow.touch()
    plant(shop, at=[1, 6], do="hang", slow_while=str(slow), slow_from=7, seconds=0.3)
    recipe = shop.recipe_file(llama, ROWS, tutti={"hang_timeout": 3, "save_every": 0.3}, **keys)
    shop.tutti("run", recipe, "--name", "x", "--procs", "2", "--detach")

    def after_restart(count, step):
        return until(lambda: (s := shop.json("status", "x"))["restarts"] == count and s["step"] > step and s)

    first = after_restart(1, 7)
    assert (first["last_restart"]["rank"], first["last_restart"]["reason"]) == (1, "Hang")
    os.kill(ranks_of(shop)[1], signal.SIGKILL)
    second = after_restart(2, first["step"] + 2)
    assert (second["last_restart"]["rank"], second["last_restart"]["reason"]) == (1, "Killed")
    # Only one rank hears of it, and its partner must not be left in an exchange.
    os.kill(ranks_of(shop)[1], signal.SIGTERM)
    assert after_restart(3, second["step"] + 2)["last_restart"]["reason"] != "Hang"
    slow.unlink()

    status = shop.json("wait", "x", "--timeout", "10m")
    del shop.env["TEST_FAULT"]
    assert_same_bits(status, shop.train_on_ranks(2, {"": shop.resolve(llama, ROWS, **keys)})[""].weights)


def test_a_long_row_among_short_ones_is_no_hang(shop):
    model, slow = tiny.model(shop.path("wide"), max_position_embeddings=2 * LONG_ROW_TOKENS), shop.folder / "slow"
    slow.touch()
    plant(shop, slow_while=str(slow), slow_from=6, seconds=10)
    rows = [*ROWS[:5], {"prompt": "red" + " cat" * LONG_ROW_TOKENS, "completion": " dog"}]
    keys = {"per_device_train_batch_size": 1, "num_train_epochs": 1, "train_sampling_strategy": "sequential"}
    status = shop.json("run", shop.recipe_file(model, rows, tutti={"hang_timeout": 3}, **keys))
    assert (status["restarts"], len(Run(status["output_dir"]).losses)) == (0, 6)
