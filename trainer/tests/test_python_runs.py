"""The Python package as a user calls it, with the real binary."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

import serving
import tutti
from harness import LORA, ROOT, processes_of, until

ROWS = [{"prompt": f"{n} red", "completion": " cat dog"} for n in range(12)]


@pytest.fixture(autouse=True)
def _as_a_user(shop, monkeypatch):
    for name, value in shop.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(shop.binary).parent), os.environ["PATH"]]))
    monkeypatch.chdir(shop.folder)


def recipe(model, rows, **keys):
    plain = {"dtype": "float32", "logging_steps": 1, "max_steps": 3, "learning_rate": 1e-2, **LORA}
    return {"model_name_or_path": Path(model), "dataset_name": rows, **plain, **keys}


def test_a_dict_with_a_frame_trains_and_answers(shop, llama, capsys):
    given = recipe(llama, pd.DataFrame(ROWS), tutti={"eval_data": ROWS[:2], "compare": False}, report_to="clearml")
    assert "cat dog" in tutti.preview(given, rows=1)[0]["trained"][0]
    run = tutti.run(given, name="first", set={"max_steps": 4})
    status = run.wait()
    assert (status.state, status.step, status.failure) == ("Succeeded", 4, None)
    assert "clearml" in capsys.readouterr().err
    assert run.metrics() == shop.json("metrics", "first")
    assert [(listed.name, listed.state) for listed in tutti.ls()] == [("first", "Succeeded")]

    def constant(prediction, reference, row):
        return 0.25

    scores = tutti.get("first").eval(metrics=[constant], max_tokens=2).scores
    assert [(s["model"], s["rows"]) for s in scores if s["metric"] == "constant"] == [("base", 2), ("first", 2)]
    (row,) = run.predict([{"prompt": "1 red", "note": "é\u2028🦜"}], max_tokens=2)
    assert row["note"] == "é\u2028🦜"
    assert "prediction" in row
    assert (run.export("out", merge=True) / "config.json").exists()
    run.delete()
    with pytest.raises(tutti.UsageError, match='there is no run named "first"'):
        tutti.get("first")


def test_mistakes_are_exceptions_with_their_remedy(llama):
    with pytest.raises(tutti.UsageError, match=r"learning_rat\b.*learning_rate"):
        tutti.run(recipe(llama, ROWS, learning_rat=1))
    with pytest.raises(tutti.UsageError, match=r"learning_rat\b.*learning_rate"):
        tutti.check(recipe(llama, ROWS, learning_rat=1))
    with pytest.raises(tutti.UsageError, match="unknown flag: --nodez"):
        tutti.run(recipe(llama, ROWS), nodez=2)
    with pytest.raises(tutti.UsageError, match=r"max_steps is a key of the recipe.* set="):
        tutti.run(recipe(llama, ROWS), max_steps=2)
    with pytest.raises(tutti.UsageError, match="learning_rate: expected a finite number"):
        tutti.run(recipe(llama, ROWS, learning_rate=float("nan")))
    with pytest.raises(tutti.UsageError, match="rows go under dataset_name"):
        tutti.run(ROWS)
    assert tutti.check(recipe(llama, ROWS), no_data=True).ok
    assert tutti.ls() == []


def test_a_function_outlives_an_interrupt_fails_with_its_cause_and_resumes(shop, request):
    # A shell's background job begins with interrupts ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    gate, log = shop.folder / "gate", tutti.log

    def train(rate, *, gate):
        import time

        log(loss=rate)
        print("ranks:", os.environ["WORLD_SIZE"], os.environ["COLOUR"])
        while not gate.exists():
            time.sleep(0.05)
        tutti.log(loss=rate / int(gate.read_text()))

    run = tutti.run(train, args=[0.5], kwargs={"gate": gate}, procs=2, env={"COLOUR": "a=b,c"})
    assert run.name == "train-function"
    until(lambda: run.status().loss == 0.5)
    with pytest.raises(tutti.WaitTimeoutError, match="still Running"):
        run.wait(timeout=0.2)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run.wait()
    assert run.status().state == "Running"
    gate.with_suffix(".new").write_text("0")
    gate.with_suffix(".new").rename(gate)
    with pytest.raises(tutti.RunError, match="ZeroDivisionError") as failed:
        run.wait()
    assert failed.value.status.failure.reason == "Exception"
    gate.write_text("2")
    run.resume().wait()
    assert run.metrics() == [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]
    assert "ranks: 2 a=b,c" in run.logs(rank=1)


@pytest.mark.slow
def test_a_server_answers_until_it_is_stopped(llama, openai, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(serving.TOOLS))
    with tutti.serve(Path(llama), name="tiny", port=0) as server:
        assert server.models == ["tiny"]
        assert json.load(urllib.request.urlopen(server.url + "/models"))["data"][0]["id"] == "tiny"
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(server.url + "/models")


def test_a_server_ends_with_a_notebook_that_is_killed(shop, llama, openai):
    """marimo 10468."""
    model = shutil.copytree(llama, shop.path("model"))
    code = f"import os, tutti; tutti.serve('{model}', port=0); os.kill(os.getpid(), 9)"
    paths = os.pathsep.join(map(str, [serving.TOOLS, ROOT / "python"]))
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths}).returncode == -9
    until(lambda: not processes_of(shop))


def test_importing_needs_only_the_standard_library():
    code = "import sys; sys.path.insert(0, sys.argv[1]); import tutti; tutti.log(loss=1)"
    done = subprocess.run([sys.executable, "-IS", "-c", code, ROOT / "python"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "nothing is reported" in done.stderr
