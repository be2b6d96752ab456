"""A run goes on from its own checkpoints, whatever earlier runs have left in its folder."""

import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file

import llamafactory_recipes
import tiny
from harness import LORA, Run, until
from test_best import lowest, overfits, same_weights  # noqa: F401
from tutti_trainer.spec.errors import ExplainedError

pytestmark = pytest.mark.cpu
# It waits after its seventh step for as long as the file `hold` exists.
REWARD = """
import pathlib, sys, time

def reward(completions, **_):
    hold = pathlib.Path({hold!r})
    while hold.exists() and sys.modules["tutti_trainer.spec.heartbeat"].step() == 8:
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


def test_a_checkpoint_past_the_runs_end_is_refused(shop, llama):
    rows, keys = tiny.pairs(16), {**LORA, "save_strategy": "steps", "save_steps": 4}
    checkpoint = shop.train(llama, rows, max_steps=4, **keys).folder / "checkpoint-4"
    with pytest.raises(ExplainedError, match="this run ends at step 2"):
        shop.train(llama, rows, max_steps=2, resume_from_checkpoint=checkpoint, **keys)


@pytest.mark.slow
def test_llamafactory_resumes_at_its_last_step_in_a_moved_folder_and_ends_with_its_best(shop, llama):
    keys = {"save_steps": 2, "eval_strategy": "steps", "eval_steps": 2, "val_size": 4, "load_best_model_at_end": True}
    # The loss that is best here is the highest, which is the first.
    keys |= {"metric_for_best_model": "loss", "greater_is_better": True}
    first = shop.json("run", llamafactory_recipes.recipe(shop, llama, **keys))
    moved = Run(shutil.move(first["output_dir"], shop.path("moved")))
    wanted = {name: tensor.clone() for name, tensor in moved.weights.items()}
    assert same_weights(wanted, load_file(moved.folder / "checkpoint-2/adapter_model.safetensors"))
    recipe = llamafactory_recipes.recipe(shop, llama, **keys, output_dir=moved.folder, resume_from_checkpoint=True)
    assert shop.json("run", recipe)["step"] == 6
    assert same_weights(moved.weights, wanted)

    (moved.folder / "checkpoint-6/optimizer.pt").unlink()
    assert "has no optimizer's state" in shop.tutti("run", recipe, code=1).stderr
