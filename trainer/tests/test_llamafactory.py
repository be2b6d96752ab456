"""The real LLaMA-Factory and DeepSpeed, started by the real binary."""

import json
import math
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

import llamafactory_recipes
import tiny
from harness import ROOT, Run, shared, until
from test_lose_nothing import retune

pytestmark = pytest.mark.slow


def test_the_known_keys_are_those_of_the_pinned_release(shop):
    python = shop.tutti("env", "--llamafactory").stdout.strip()
    printed = subprocess.check_output([python, "-E", Path(__file__).with_name("llamafactory_keys.py")], text=True)
    assert printed == (ROOT / "internal/recipe/dialect/llamafactory/keys.txt").read_text()


def test_an_adapter_is_trained_reported_chatted_with_and_exported(shop, llama):
    status = shop.json(
        "run", llamafactory_recipes.recipe(shop, llama, max_steps=12, val_size=4, eval_strategy="epoch"), "--name=a"
    )
    assert (status["state"], status["step"]) == ("Succeeded", 12)
    log = [json.loads(line) for line in Path(status["output_dir"], "trainer_log.jsonl").read_text().splitlines()]
    losses = llamafactory_recipes.losses(shop, "a")
    assert losses == pytest.approx([entry["loss"] for entry in log if "loss" in entry])
    assert losses[-1] < losses[0]
    assert status["summary"]["eval_loss_after"] == pytest.approx([e["eval_loss"] for e in log if "eval_loss" in e][-1])
    llamafactory_recipes.whole_adapter(status["model_dir"])
    assert shop.tutti("chat", "a", "red").stdout != shop.tutti("chat", "a", "red", "--base").stdout
    shop.tutti("export", "a", shop.folder / "merged", "--merge")
    assert (shop.folder / "merged/model.safetensors").exists()
    for name in ("provenance.json", "README.md"):
        assert str(shop.folder.parent) not in (shop.folder / "merged" / name).read_text()
    assert "bit for bit" in shop.tutti("run", "merged/provenance.json", "--trust-code").stderr


def test_a_model_stored_in_bf16_trains_in_float32_on_a_cpu(shop, tmp_path):
    halved = tiny.model(tmp_path / "halved", dtype=torch.bfloat16)
    widened = tiny.model(tmp_path / "widened")
    transformers.AutoModelForCausalLM.from_pretrained(halved, dtype=torch.float32).save_pretrained(widened)
    for name, model in {"halved": halved, "widened": widened}.items():
        shop.tutti("run", llamafactory_recipes.recipe(shop, model), f"--name={name}")
    assert llamafactory_recipes.losses(shop, "halved") == llamafactory_recipes.losses(shop, "widened")


def test_dpo_begins_at_even_odds_and_learns_the_preference(shop, llama):
    shop.tutti("run", llamafactory_recipes.recipe(shop, llama, stage="dpo", dataset="ranked"), "--name=dpo")
    margins = [step["rewards/margins"] for step in shop.json("metrics", "dpo")]
    assert margins[-1] > margins[0]
    losses = llamafactory_recipes.losses(shop, "dpo")
    assert losses[0] == pytest.approx(math.log(2), abs=1e-4)
    assert losses[-1] < losses[0] - 0.01


def test_the_reference_of_a_tuned_adapter_is_that_adapter(shop, llama):
    tuned = shop.json("run", llamafactory_recipes.recipe(shop, llama, max_steps=12))["model_dir"]
    keys = {"stage": "dpo", "dataset": "ranked", "adapter_name_or_path": tuned, "max_steps": 1}
    shop.tutti("run", llamafactory_recipes.recipe(shop, llama, **keys), "--name=own")
    shop.tutti("run", llamafactory_recipes.recipe(shop, llama, ref_model=llama, **keys), "--name=base")
    assert llamafactory_recipes.losses(shop, "own") == pytest.approx([math.log(2)], abs=1e-3)
    assert llamafactory_recipes.losses(shop, "base")[0] < 0.6


def test_zero_on_two_nodes_is_one_world_that_learns_what_ddp_does(shop, llama):
    runs = {}
    for stage in (0, 2, 3):
        keys = {"deepspeed": llamafactory_recipes.zero(shop, stage)} if stage else {}
        runs[stage] = Run(shop.json("run", llamafactory_recipes.recipe(shop, llama, **keys), "--nodes=2")["output_dir"])
        setup = runs[stage].of("start")[0]["setup"]
        assert (setup["ranks"], setup["global_batch"]) == (2, 4)
        assert setup["strategy"].endswith(f"ZeRO-{stage}" if stage else "DDP")
        share = setup["parameters"] / (2 if stage == 3 else 1)
        assert setup["parameters_per_rank"] == pytest.approx([share, share], rel=0.01)
        llamafactory_recipes.whole_adapter(runs[stage].folder)
    # Ranks that did not add up their gradients would each follow their own rows.
    assert runs[2].losses == pytest.approx(runs[0].losses, abs=1e-3)
    assert runs[3].losses[0] == pytest.approx(runs[0].losses[0], abs=1e-3)
    assert runs[3].losses[-1] < runs[3].losses[0]


def test_a_restart_and_a_resume_go_on_from_a_checkpoint_despite_overwrite_output_dir(shop, llama):
    keys = {"max_steps": 600, "save_steps": 20, "overwrite_output_dir": True}
    shop.tutti("run", llamafactory_recipes.recipe(shop, llama, **keys), "--name=a", "--nodes=2", "--detach")
    llamafactory_recipes.kill_replica(status := llamafactory_recipes.past_step(shop, "a", 25), 1)
    note = Path(status["output_dir"], "note.txt")
    note.write_text("mine")
    # The killed replica's rank trains on for a moment, so a later step does not show that the restart has come.
    second_start = until(lambda: Run(status["output_dir"]).of("start")[1:])[0]
    llamafactory_recipes.past_step(shop, "a", second_start["step"] + 20)
    suspended = shop.json("suspend", "a")
    status = shop.json("resume", "a")
    assert (status["state"], status["restarts"], note.read_text()) == ("Succeeded", 1, "mine")
    run = Run(status["output_dir"])
    first, restarted, resumed = (start["step"] for start in run.of("start"))
    # That rank may also live long enough for the other, told to stop, to save between two regular checkpoints.
    last_saved = max(saved["step"] for saved in run.of("checkpoint") if saved["time"] < second_start["time"])
    assert (first, restarted, resumed) == (0, last_saved, suspended["step"])
    assert restarted >= 20
    assert len(llamafactory_recipes.losses(shop, "a")) == 600


@pytest.mark.parametrize("case", ["lora", "zero3"])
def test_the_reference_recipes_run_with_only_their_paths_changed(shop, llama, case):
    paths = {
        "model_name_or_path": llama,
        "dataset_dir": llamafactory_recipes.data_folder(shop),
        "output_dir": shop.path("out"),
    }
    paths |= {"deepspeed": llamafactory_recipes.zero(shop, 3)} if case == "zero3" else {}
    overrides = [f"--set={key}={value}" for key, value in paths.items()]
    status = shop.json("run", shared(f"cases/recipes/llamafactory-{case}.yaml"), "--nodes=2", *overrides)
    assert status["state"] == "Succeeded"
    llamafactory_recipes.whole_adapter(status["model_dir"])


def test_what_llamafactory_refuses_is_said_once_and_not_tried_again(shop, llama):
    done = shop.tutti("run", llamafactory_recipes.recipe(shop, llama, template="nonesuch"), "--name=a", code=1)
    assert "LLaMA-Factory: Template nonesuch does not exist" in done.stderr
    assert shop.json("status", "a")["restarts"] == 0


def test_the_users_files_stay_and_a_changed_base_is_refused(shop, llama):
    base, out = shutil.copytree(llama, shop.path("base")), shop.path("out")
    out.mkdir()
    for name in ("config.json", "README.md"):
        (out / name).write_text("mine")
    recipe = llamafactory_recipes.recipe(shop, base, output_dir=out, save_steps=3)
    for name in "ab":
        shop.tutti("run", recipe, "--name", name, "--set=overwrite_output_dir=true")
    (kept,) = out.glob("replaced-*/*")
    assert (kept.name, kept.read_text(), (out / "config.json").read_text()) == ("README.md", "mine", "mine")
    assert {file.stat().st_mode for file in out.rglob("*.safetensors")} == {kept.stat().st_mode}
    assert len(Run(out).of("start")) == 1
    retune(base)
    refusal = shop.tutti("run", recipe, "--set=resume_from_checkpoint=auto", "--set=max_steps=9", code=1).stderr
    assert f"the weights of {base} changed" in refusal
