"""A run knows its own model, checkpoints and saved answers from whatever else lies at their paths."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import tiny
from harness import LORA, Run
from tutti_trainer.commands import auxiliary, predict
from tutti_trainer.evaluation.rank_pool import RankPool
from tutti_trainer.model import precision
from tutti_trainer.spec.errors import InputError

ROWS = tiny.pairs(16)
KEYS = {**LORA, "max_steps": 4, "learning_rate": 5e-2, "save_strategy": "steps", "save_steps": 2}
pytestmark = pytest.mark.cpu


def test_every_command_says_that_a_replaced_model_is_gone(shop, llama):
    out, rows = shop.folder / "out", shop.rows(ROWS)
    recipe = shop.recipe_file(llama, rows, output_dir=out, **KEYS)
    shop.tutti("run", recipe, "--name=a")
    kept = shutil.copytree(out, shop.path("kept"))
    shop.tutti("run", recipe, "--name=b", "--set=overwrite_output_dir=true", "--set=seed=1")

    commands = [("predict", "a", rows), ("eval", "a", "--data", rows), ("chat", "a", "red"), ("serve", "a")]
    commands += [("export", "a", "x"), ("pull", "a", "x"), ("push", "a", "oci://127.0.0.1:1/a/b:c")]
    for command in commands:
        assert f"the model of a is gone from {out}: another model" in shop.tutti(*command, code=1).stderr, command
    assert [bool(status.get("model_gone")) for status in shop.json("ls")] == [True, False]
    assert "the model of a is gone" in shop.tutti("status", "a").stdout
    assert "step 2 of a is gone" in shop.tutti("export", "a", "x", "--checkpoint=2", code=2).stderr

    # `cp kept/* out` leaves b's marker.
    shutil.copy2(kept / "adapter_model.safetensors", out)
    assert "adapter_model.safetensors has been replaced" in shop.tutti("export", "b", "x", code=1).stderr

    shutil.rmtree(out)
    assert "no longer there; move it back" in shop.tutti("export", "a", "x", code=1).stderr
    shutil.copytree(kept, out, copy_function=shutil.copy)
    shop.tutti("export", "a", "x")
    assert (shop.folder / "x/adapter_model.safetensors").read_bytes() == (
        kept / "adapter_model.safetensors"
    ).read_bytes()


def test_a_job_on_a_cluster_takes_only_the_runs_own_model_and_checkpoints(shop, llama, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    out, rows = shop.folder / "out", shop.rows(ROWS)
    resolved = shop.resolve(llama, rows, output_dir=out, **KEYS)
    a = shop.train(llama, rows, output_dir=out, **KEYS)
    asked = {"name": "a", "data": a.of("data")[0]["data"], "model_digest": a.of("done")[0].get("digest")}
    asked["checkpoints"] = {str(saved["step"]): saved.get("digest") for saved in a.of("checkpoint")}

    def unpack(**more):
        auxiliary.main({"command": "unpack", "runs": [{**asked, "recipe": json.loads(json.dumps(resolved)), **more}]})

    unpack()
    unpack(steps=[2])
    shop.train(llama, rows, output_dir=out, overwrite_output_dir=True, seed=1, **KEYS)
    with pytest.raises(InputError, match="the model of a is gone"):
        unpack()
    with pytest.raises(InputError, match="step 2 of a is gone"):
        unpack(steps=[2])


def test_saved_answers_are_used_only_for_the_same_model_and_arithmetic(shop, llama, monkeypatch):
    rows, answers = shop.rows(ROWS[:2]), shop.path("answers")
    resolved = shop.resolve(llama, rows, **KEYS)
    folder = shop.train(llama, rows, output_dir=resolved["output"]["dir"], **KEYS).folder
    run = {"name": "a", "answers": answers, "recipe": resolved, "data": Run(folder).of("data")[0]["data"]}

    def stores_after_asking():
        list(predict.lines({"runs": [run], "files": [rows], "max_tokens": 4, "base": False}, RankPool()))
        return len(list(answers.iterdir()))

    assert stores_after_asking() == 1
    adapter = Path(folder, "adapter_config.json")
    adapter.write_text(json.dumps(json.loads(adapter.read_text()) | {"lora_alpha": 0.01}))
    assert stores_after_asking() == 2
    Path(folder, "adapter_model.safetensors").touch()
    assert stores_after_asking() == 2
    monkeypatch.setattr(precision, "for_answering", lambda: (torch.bfloat16, torch.device("cpu")))
    assert stores_after_asking() == 3
