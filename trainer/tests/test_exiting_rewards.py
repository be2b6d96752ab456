"""A reward that ends its process fails the run once, with the true cause."""

import pytest

from test_grpo import ROUNDS, prompts
from tutti_trainer.spec.errors import InputError

REWARDS = """
import ctypes, multiprocessing, os
from os import _exit

def exits(completions, trainer_state, **_):
    if trainer_state.global_step == 2 and os.environ["RANK"] == str(int(os.environ["WORLD_SIZE"]) - 1):
        _exit(0)
    return [len(text) for text in completions]

def exits_in_c(completions, trainer_state, **_):
    if trainer_state.global_step == 2 and os.environ["RANK"] == str(int(os.environ["WORLD_SIZE"]) - 1):
        ctypes.CDLL(None)._exit(0)
    return [len(text) for text in completions]

def forks(completions, **_):
    child = multiprocessing.get_context("fork").Process(target=os._exit, args=(7,))
    child.start()
    child.join()
    return [child.exitcode] * len(completions)

def metric(prediction, reference, row):
    os._exit(3)
"""
pytestmark = pytest.mark.cpu


def keys(shop, function):
    (shop.folder / "own.py").write_text(REWARDS)
    return {**ROUNDS, "reward_funcs": [f"own.py:{function}"], "max_steps": 4}


@pytest.mark.parametrize(
    ("function", "procs", "preload", "cause"),
    [
        ("exits", 2, "1", "the reward exits raised SystemExit: it called os._exit(0) (line 7)"),
        ("exits_in_c", 2, "1", "exited with code 0 before training was done"),
        ("exits_in_c", 1, "0", "exited with code 0 before training was done"),
    ],
)
def test_the_run_fails_at_once_and_says_why(shop, llama, function, procs, preload, cause):
    shop.env["TUTTI_PRELOAD"] = preload
    recipe = shop.recipe_file(llama, prompts(8), **keys(shop, function))
    shop.tutti("run", recipe, "--name", "x", "--procs", procs, code=1)
    status = shop.json("status", "x")
    assert (status["state"], status["restarts"]) == ("Failed", 0)
    assert cause in status["failure"]["message"]
    assert function == "exits" or status["failure"]["rank"] in (procs - 1, None)


def test_a_process_that_a_reward_forks_really_exits(shop, llama):
    assert shop.train(llama, prompts(8), **keys(shop, "forks") | {"max_steps": 1}).series("reward") == [7]


def test_a_metric_or_a_file_that_exits_is_named(shop, llama):
    with pytest.raises(InputError, match=r"own.py:metric raised SystemExit: it called os._exit\(3\) \(line 22\)"):
        shop.train(llama, prompts(8), **keys(shop, "metric"))
    (shop.folder / "script.py").write_text("import sys\nsys.exit(0)\n")
    with pytest.raises(InputError, match=r"script.py cannot be loaded: SystemExit: 0 \(line 2\)"):
        shop.train(llama, prompts(8), **ROUNDS, reward_funcs=["script.py:any"])
