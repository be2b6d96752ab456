"""A user's own script reports its metrics and its model, and is then a run like any other."""

import json
import os
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
import torch
import yaml

from harness import ROOT, missing
from tutti import report
from tutti_trainer.runtime import script
from tutti_trainer.spec import events

TRAINER = """
import json, sys, peft, transformers, tutti
transformers.set_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
ids = tokenizer("red cat dog")["input_ids"]
rows = [{"input_ids": ids, "labels": ids}] * 8
arguments = transformers.TrainingArguments("saved", max_steps=4, logging_steps=1, learning_rate=1e-1, use_cpu=True,
    eval_strategy="steps", eval_steps=2, report_to="none")
trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer,
    data_collator=transformers.default_data_collator, callbacks=[tutti.Callback()])
trainer.train()
trainer.save_model()
trainer.save_state()
asked = tokenizer("red", return_tensors="pt")["input_ids"]
def answer():
    said = model.eval().generate(input_ids=asked, max_new_tokens=2, do_sample=False)
    return tokenizer.decode(said[0, asked.shape[1]:])
with model.disable_adapter():
    answers = [answer()]
json.dump([*answers, answer()], open("answers.json", "w"))
"""


@pytest.fixture
def reported(tmp_path, monkeypatch, capsys):
    """Reports from this process, and gives the events."""
    settings = {"name": "a", "output": str(tmp_path / "output"), "origins": {"/pods/base": "/home/me/base"}}
    monkeypatch.setenv(script.ENV_SCRIPT, json.dumps(settings))
    script.reporter.cache_clear()
    yield lambda kind: [e for e in map(events.decode, capsys.readouterr().out.splitlines()) if e["event"] == kind]
    script.reporter.cache_clear()


def test_a_trainers_callback_gives_curves_and_a_model(shop, llama):
    (shop.folder / "train.py").write_text(TRAINER)
    shop.env["HF_HUB_OFFLINE"] = "1"
    shop.tutti("run", "train.py", "--", os.path.relpath(llama, shop.folder))
    status = shop.json("status", "train")
    assert (status["step"], status["total_steps"], status["base_model"]) == (4, 4, str(llama))
    history = json.loads((shop.folder / "saved/trainer_state.json").read_text())["log_history"]
    metrics = shop.json("metrics", "train")
    for name in ("loss", "eval_loss", "learning_rate"):
        assert {m["step"]: m[name] for m in metrics if name in m} == {h["step"]: h[name] for h in history if name in h}
    assert not any("tokens_per_second" in m for m in metrics)
    weights = (shop.folder / "saved/adapter_model.safetensors").read_bytes()
    shutil.rmtree(shop.folder / "saved")

    before, after = json.loads((shop.folder / "answers.json").read_text())
    assert before != after
    rows = shop.rows([{"prompt": "red", "completion": after}])
    results = shop.json("eval", "train", "--data", rows, "--max-tokens=2")["results"]
    assert [result["model"] for result in results] == ["base", "train"]
    assert "--data" in shop.tutti("eval", "train", code=2).stderr
    assert shop.json("chat", "train", "red", "--max-tokens=2")["prompt"] == "red"
    assert json.loads(shop.tutti("predict", "train", rows, "--max-tokens=2").stdout)["prediction"] == after.strip()
    shop.tutti("export", "train", "adapter")
    assert (shop.folder / "adapter/adapter_model.safetensors").read_bytes() == weights
    assert not (shop.folder / "adapter/training_args.bin").exists()
    shop.tutti("export", "train", "merged", "--merge")
    assert (shop.folder / "merged/model.safetensors").exists()

    Path(status["model_dir"], "adapter_model.safetensors").write_bytes(b"another")
    assert "has been replaced" in shop.tutti("export", "train", "again", code=1).stderr
    shop.tutti("delete", "train", "--purge")
    assert not Path(status["model_dir"]).exists()


def test_only_what_was_logged_is_shown_and_trackers_get_it(shop, llama):
    tools = ROOT / ".cache/trackers"
    if not tools.exists():
        missing("the trackers are not installed; run `make tracker-tools`")
    shop.env["TUTTI_TRACKER_PYTHON"] = str(tools / "bin/python")
    (shop.folder / "a.py").write_text(
        "import sys, tutti\n"
        "tutti.log(step=1, loss=2.0)\ntutti.log({'top/1': 0.5}, step=1)\ntutti.log(step=2, loss=float('nan'))\n"
        "tutti.result(sys.argv[1])"
    )
    done = shop.tutti("run", "a.py", "--set", "report_to=mlflow", "--", llama)
    assert "loss is nan at step 2" in done.stderr
    assert shop.json("metrics", "a") == [{"step": 1, "loss": 2.0, "top/1": 0.5}, {"step": 2}]
    assert shop.tutti("metrics", "a", "-o", "csv").stdout.splitlines()[1:] == ["1,,2,,,,,0.5", "2,,,,,,,"]
    assert "no base model" in shop.tutti("chat", "a", "--base", "red", code=2).stderr

    with sqlite3.connect(Path(shop.json("status", "a")["output_dir"], "mlflow.db")) as database:
        assert sorted(database.execute("select key, step, value from metrics")) == [("loss", 1, 2), ("top/1", 1, 0.5)]
        assert list(database.execute("select name, status from runs")) == [("a", "FINISHED")]


def test_a_late_score_joins_its_step_and_a_repeated_one_goes_back(shop):
    (shop.folder / "a.py").write_text(
        "import tutti\n"
        "for step in (0, 2, 4, 6): tutti.log(step=step, loss=step)\n"
        "tutti.log(step=2, eval_loss=0.5, epoch=1, top=7)\ntutti.log(step=3, top=8)\n"
        "tutti.log(step=4, loss=9)\ntutti.log(step=0, other=1)"
    )
    tools = ROOT / ".cache/trackers"
    if not tools.exists():
        missing("the trackers are not installed; run `make tracker-tools`")
    shop.env["TUTTI_TRACKER_PYTHON"] = str(tools / "bin/python")
    assert "Aim" not in re.sub(r"Aim: run .*", "", shop.tutti("run", "a.py", "--set", "report_to=[mlflow,aim]").stderr)
    late = {"step": 2, "loss": 2, "eval_loss": 0.5, "epoch": 1, "top": 7}
    expected = [{"step": 0, "loss": 0, "other": 1}, late, {"step": 3, "top": 8}, {"step": 4, "loss": 9}]
    status = shop.json("status", "a")
    assert (shop.json("metrics", "a"), status["step"], status["loss"]) == (expected, 4, 9)
    with sqlite3.connect(Path(status["output_dir"], "mlflow.db")) as database:
        assert {("loss", 0), ("top", 2), ("top", 3), ("other", 0)} <= {
            *database.execute("select key, step from metrics")
        }


def test_tensors_count_as_numbers_and_other_values_are_refused(reported):
    report.log(loss=torch.ones(1, requires_grad=True) * 2)
    report.log({"step": torch.tensor(5), "loss": 1})
    assert [(e["step"], e["loss"]) for e in reported("metrics")] == [(1, 2), (5, 1)]
    for wrong in ({"loss": "1"}, {"loss": None}, {"loss": torch.ones(2)}):
        with pytest.raises(TypeError, match="loss must be one number"):
            report.log(wrong)
    with pytest.raises(ValueError, match="the name time is taken"):
        report.log(time=1)
    with pytest.raises(ValueError, match="whole numbers"):
        report.log(step=-1)


def test_other_ranks_report_nothing(reported, monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "1")
    report.log(loss=1)
    report.result(tmp_path / "only-on-node-0")
    assert reported("metrics") == []


def test_a_result_names_its_base_as_the_user_does_and_takes_nothing_else(reported, tmp_path):
    with pytest.raises(FileNotFoundError, match="has no model or adapter"):
        report.result(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "/pods/base"}')
    for name in ("adapter_model.safetensors", "rows.jsonl", ".env"):
        (tmp_path / name).write_text(name)
    report.result(tmp_path)
    assert reported("result")[0]["base"] == "/home/me/base"
    assert sorted(os.listdir(tmp_path / "output")) == [".complete", "adapter_config.json", "adapter_model.safetensors"]
    assert "/home/me/base" in (tmp_path / "output/adapter_config.json").read_text()


def test_a_script_in_pods_gets_a_folder_on_the_claim_and_its_trackers(shop):
    (shop.folder / "a.py").write_text("import tutti")
    printed = shop.tutti("run", "a.py", "--on=k8s", "--image=python", "--dry-run", "--set=report_to=tensorboard").stdout
    objects = list(yaml.safe_load_all(printed))
    (agent,) = [json.loads(o["data"]["agent.json"]) for o in objects if "agent.json" in o.get("data", {})]
    (job,) = [o for o in objects if o["kind"] == "PyTorchJob"]
    on_claim = job["metadata"]["annotations"]["tutti.dev/output-dir"]
    assert agent["script"]["output"] == on_claim.replace("pvc://", "/mnt/")
    assert agent["tracker_requirements"][0].startswith("tensorboard")
