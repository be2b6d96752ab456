"""`tutti eval`, `predict`, `sweep` and `--checkpoint`, through the binary."""

import http.server
import json
import signal
import subprocess
import threading

import pytest
import torch
from safetensors.torch import load_file

import tiny
from harness import LORA, ROOT, Workshop, missing, shared, until
from test_best import ROWS

KEYS = {"max_steps": 120, "learning_rate": 5e-3, "save_strategy": "steps", "save_steps": 60, "eval_steps": 60}


@pytest.fixture(scope="module")
def done(binary, tmp_path_factory, models):
    """A workshop with the run `good`."""
    shop = Workshop(binary, tmp_path_factory.mktemp("eval"))
    shop.tutti("run", shop.recipe_file(models("llama"), ROWS, **KEYS, tutti={"holdout": 9}), "--name", "good")
    return shop


def values(report, metric):
    return {result["model"]: result["metrics"][metric]["value"] for result in report["results"]}


def test_eval_scores_the_held_out_rows_and_another_metric_loads_no_model(done):
    first = done.tutti("eval", "good", "-o", "json")
    report = json.loads(first.stdout)
    assert "scoring by labels, because the answers are 3 labels" in first.stderr
    assert report["rows"] == 9
    assert values(report, "accuracy")["base"] == 0
    right = [row["answers"]["good"] == row["expected"] for row in report["answers"]]
    assert values(report, "accuracy")["good"] == sum(right) / 9 > 0.6
    for result in report["results"]:
        assert all(score["low"] <= score["value"] <= score["high"] for score in result["metrics"].values())

    (own := done.folder / "own.py").write_text(
        "def short(prediction, reference, row):\n    return len(prediction) < 5\n"
    )
    second = done.tutti("eval", "good", "--metric", f"{own}:short", "--metric", "exact")
    assert "Loading" in first.stderr
    assert "Loading" not in second.stderr
    assert "good against base, by short: better, by more than chance" in second.stdout
    assert done.json("ls")[0]["eval_loss"] == done.json("status", "good")["summary"]["eval_loss_after"]


def test_predict_keeps_the_order_and_goes_on_after_an_interruption(done):
    rows = [{"id": n, "prompt": row["prompt"]} for n, row in enumerate(ROWS)]
    (table := done.folder / "tickets.csv").write_text(
        "ID;Prompt\r\n" + "".join(f"{r['id']};{r['prompt']}\r\n" for r in rows)
    )
    predicted = [
        json.loads(line) for line in done.tutti("predict", "good", table, "--max-tokens", 9).stdout.splitlines()
    ]
    assert [row["Prompt"] for row in predicted] == [row["prompt"] for row in rows]
    assert sum(got["prediction"] == row["completion"].strip() for got, row in zip(predicted, ROWS, strict=True)) > 36

    (store,) = (done.folder / "home/runs/good/evaluation").glob("tuned-*.jsonl")
    whole = store.read_text()
    store.write_text(whole[:-500])
    again = done.tutti("predict", "good", table, "--max-tokens", 9)
    assert [json.loads(line) for line in again.stdout.splitlines()] == predicted
    assert store.read_text().count("\n") <= whole.count("\n") + 1


def test_bad_input_is_named(done):
    assert "did you mean exact" in done.tutti("eval", "good", "--metric", "exakt", code=2).stderr
    assert "needs --judge" in done.tutti("eval", "good", "--metric", "judge", code=2).stderr
    assert "one of the steps 60, 120" in done.tutti("chat", "good", "--checkpoint", 7, "hi", code=2).stderr
    unanswered = done.rows([ROWS[0], {"prompt": "red:"}])
    assert f"{unanswered}:2: no reference answer" in done.tutti("eval", "good", "--data", unanswered, code=1).stderr


def test_a_judge_that_fails_loses_no_verdict(done):
    asked, broken = [], [True]

    class Judge(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            case = json.loads(
                json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][1]["content"]
            )
            asked.append(self.headers["Authorization"])
            passed = case["answer"] == case["reference"]
            self.send_response(401 if broken[0] and passed else 200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"message": {"content": "PASS" if passed else "FAIL."}}]}).encode()
            )

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done.env["TUTTI_JUDGE_API_KEY"] = "not-a-real-key"
        command = ["eval", "good", "--metric", "exact", "--judge-model", "m"]
        command += ["--judge", f"http://127.0.0.1:{server.server_port}/v1"]
        assert "answers 401" in done.tutti(*command, code=1).stderr
        broken[0], asked[:] = False, []
        report = done.json(*command)
        server.shutdown()
    assert values(report, "judge") == values(report, "exact")
    assert asked == ["Bearer not-a-real-key"] * len(asked)
    assert 0 < len(asked) <= 9


def test_a_checkpoint_exports_as_the_run_would_have_ended(done):
    done.tutti("export", "good", "last", "--checkpoint", 120)
    done.tutti("export", "good", "final")
    last, final = (done.folder / name for name in ("last", "final"))
    assert {file.name for file in last.iterdir()} == {file.name for file in final.iterdir()}
    for name in ("model.safetensors", "chat_template.jinja", "generation_config.json"):
        assert (last / name).read_bytes() == (final / name).read_bytes()
    done.tutti("export", "good", "early", "--checkpoint", 60)
    stored = load_file(done.json("status", "good")["output_dir"] + "/checkpoint-60/state.safetensors")
    weights = load_file(done.folder / "early/model.safetensors")
    assert all(torch.equal(weight, stored[f"weights/{name}"]) for name, weight in weights.items())


@pytest.mark.slow
def test_a_sweep_goes_past_a_failure_continues_and_names_the_best(shop, llama):
    recipe = shop.recipe_file(llama, ROWS, **LORA, max_steps=150, tutti={"holdout": 9, "compare": False})
    command = ["sweep", recipe, "--name", "s", "--metric", "accuracy", "--grid", "learning_rate=1e-9,2e-2"]
    command += ["--grid", "lora_target_modules=all-linear,[nowhere]"]
    assert "did you mean" in shop.tutti(*command, "--grid", "lora_rr=2,4", code=2).stderr
    assert shop.json("ls") == []

    with subprocess.Popen([shop.binary, *map(str, command)], env=shop.env, stderr=subprocess.PIPE, text=True) as first:
        until(lambda: len(shop.json("ls")) == 3 or first.poll() is not None)
        first.send_signal(signal.SIGINT)
        assert "the same command continues" in first.communicate()[1]
    begun = {run["name"]: run["created"] for run in shop.json("ls")}
    result = shop.json(*command)
    assert [trial["state"] for trial in result["trials"]] == ["Succeeded", "Failed", "Succeeded", "Failed"]
    assert (result["best"], result["trials"][2]["settings"]["learning_rate"]) == ("s-3", "2e-2")
    assert begun.items() < {run["name"]: run["created"] for run in shop.json("ls")}.items()
    assert "already a run named s-1" in shop.tutti(*command, "--set", "seed=1", code=2).stderr

    report = shop.json("eval", "s-1", "s-3")
    assert [values(report, "accuracy")[name] for name in ("s-1", "s-3")] == [t["value"] for t in result["trials"][::2]]
    assert [entry["name"] for entry in shop.json("metrics", "s-1", "s-3")] == ["s-1", "s-3"]
    with open(json.loads(recipe.read_text())["dataset_name"], "a") as file:
        file.write(json.dumps(tiny.pairs(1)[0]) + "\n")
    assert "the training data has changed" in shop.tutti("eval", "s-1", code=1).stderr


@pytest.mark.slow
def test_the_router_has_learned_and_has_forgotten_and_an_idle_run_has_not(shop):
    folder = shared("cases/router")
    keys = {"use_peft": True, "lora_target_modules": "all-linear", "assistant_only_loss": True, "max_steps": 24}
    keys["tutti"] = {"eval_data": str(folder / "test.jsonl")}
    for name, rate in (("router", 1e-3), ("idle", 1e-8)):
        recipe = shop.recipe_file(
            "HuggingFaceTB/SmolLM2-135M-Instruct", folder / "train.jsonl", **keys, learning_rate=rate
        )
        (forgetting,) = shop.json("run", recipe, "--name", name)["summary"]["comparison"]["forgetting"]
        assert forgetting["forgot"] == (name == "router")
    report = shop.json("eval", "router", "idle")
    assert [entry["forgot"] for entry in report["forgetting"]] == [True, False]
    assert values(report, "exact")["router"] > 0.5 > values(report, "exact")["idle"]


@pytest.mark.slow
def test_a_task_scores_as_the_harness_does_by_hand(shop, llama):
    python = ROOT / ".cache/harness/bin/python"
    if not python.exists():
        missing("lm-evaluation-harness is not installed; run make harness-tools")
    chats = [{"question": row["prompt"], "answer": row["completion"].strip()} for row in ROWS]
    keys = {**LORA, "max_steps": 150, "learning_rate": 2e-2, "assistant_only_loss": True, "tutti": {"holdout": 9}}
    adapter = shop.json("run", shop.recipe_file(llama, chats, **keys), "--name", "a")["model_dir"]
    task = {"task": "mine", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": shop.rows(chats)}}}
    task |= {"test_split": "test", "output_type": "generate_until", "doc_to_text": "{{question}}"}
    task |= {"doc_to_target": "{{answer}}", "generation_kwargs": {"until": ["<|im_end|>"], "max_gen_toks": 8}}
    task["metric_list"] = [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}]
    (file := shop.folder / "mine.yaml").write_text(json.dumps(task))
    shop.env.update(TUTTI_PYTHON=str(python), HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")

    command = [python, "-m", "lm_eval", "run", "--model", "hf", "--tasks", file, "--device", "cpu"]
    command += ["--model_args", f"pretrained={llama},peft={adapter},tokenizer={adapter},dtype=float32"]
    subprocess.run([*command, "--apply_chat_template", "--output_path", shop.folder / "hand"], env=shop.env, check=True)
    (results,) = (shop.folder / "hand").glob("*/results_*.json")
    by_hand = json.loads(results.read_text())["results"]["mine"]["exact_match,none"]
    assert by_hand > 0.3
    assert values(shop.json("eval", "a", "--task", file), "mine/exact_match") == {"base": 0, "a": by_hand}

    report = shop.json("eval", "a", "--metric", "chrf", "--metric", "exact")
    assert values(report, "chrf")["a"] >= values(report, "exact")["a"] > values(report, "chrf")["base"]
