"""A run goes on from its own checkpoints, whatever earlier runs have left in its folder."""

import shutil
import subprocess

import pytest
import torch

import tiny
from harness import LORA, Run, until
from test_best import lowest, overfits, same_weights  # noqa: F401
from tutti_trainer.protocol.errors import ExplainedError

pytestmark = pytest.mark.cpu
# It waits after its seventh step for as long as the file `hold` exists.
REWARD = """
import pathlib, sys, time

def reward(completions, **_):
    hold = pathlib.Path({hold!r})
    while hold.exists() and sys.modules["tutti_trainer.coordination.heartbeat"].step() == 8:
        hold.with_name("held").touch()
        time.sleep(0.1)
    return [{sign} * len(completion) for completion in completions]
"""


def names(folder):
    return sorted(int(path.name.partition("-")[2]) for path in folder.glob("checkpoint-*"))


def test_a_run_from_an_earlier_checkpoint_resumes_from_its_own_step(shop, llama):
    hold, file, out = shop.folder / "hold", shop.folder / "mine.py", shop.folder / "out"
    rows = shop.rows([{"prompt": row["prompt"]} for row in tiny.pairs(12)])
    keys = {**LORA, "reward_funcs": [f"{file}:reward"], "num_generations": 4, "max_completion_length": 6}
    keys |= {"max_steps": 20, "learning_rate": 5e-3, "save_strategy": "steps", "save_steps": 5}
    file.write_text(REWARD.format(hold=str(hold), sign=-1))
    old = shop.train(llama, rows, output_dir=out, **keys).weights
    file.write_text(REWARD.format(hold=str(hold), sign=+1))
    keys["resume_from_checkpoint"] = out / "checkpoint-5"
    wanted = shop.train(llama, rows, **keys).weights
    assert not same_weights(old, wanted)

    hold.touch()
    shop.tutti("run", shop.recipe_file(llama, rows, output_dir=out, **keys), "--name=b", "--detach")
    until((shop.folder / "held").exists)
    with subprocess.Popen([shop.binary, "suspend", "b"], env=shop.env):
        until(lambda: list((shop.folder / "home/runs/b/state").glob("*/stop-0")))
        hold.unlink()
    suspended = shop.json("status", "b")["step"]
    shop.tutti("resume", "b")

    assert 7 <= suspended < 20
    assert [start["step"] for start in Run(out).of("start")] == [0, 5, suspended]
    torch.testing.assert_close(Run(out).weights, wanted, rtol=0, atol=0)
    (earlier,) = out.glob("replaced-*")
    assert names(earlier) == [10, 15, 20]


def test_the_limit_and_a_later_resume_see_only_the_new_line(shop, llama):
    rows, keys = tiny.pairs(16), {**LORA, "save_strategy": "steps", "save_steps": 2}
    out = shop.train(llama, rows, max_steps=10, **keys).folder
    keys |= {"output_dir": out, "save_total_limit": 2}
    back = shop.train(llama, rows, max_steps=6, resume_from_checkpoint=out / "checkpoint-2", **keys)
    assert (names(out), back.of("done")[-1]["path"]) == ([4, 6], str(out / "checkpoint-6"))
    assert shop.train(llama, rows, max_steps=12, resume_from_checkpoint=True, **keys).of("start")[-1]["step"] == 6


def test_another_runs_checkpoint_is_not_taken_for_the_best(shop, llama, overfits):  # noqa: F811
    rows, keys = tiny.pairs(4, most=4), {**overfits, "save_steps": 2, "save_total_limit": None}
    first = shop.train(llama, rows, **keys)
    wanted, step, copy = first.weights, lowest(first)[1], shutil.copytree(first.folder, shop.path("copy"))
    shop.train(llama, rows, **{**keys, "learning_rate": 1e-3}, output_dir=first.folder, overwrite_output_dir=True)
    keys["resume_from_checkpoint"] = copy / "checkpoint-28"
    assert step < 28
    with pytest.raises(ExplainedError, match="another run's checkpoint has taken its place"):
        shop.train(llama, rows, **keys)
    assert same_weights(shop.train(llama, rows, **keys, output_dir=copy).weights, wanted)
