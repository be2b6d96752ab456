"""Runs on a real Ray head with two workers. `make e2e-ray` starts them."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import llamafactory_recipes
import test_hooks
import tiny
from harness import LORA, ROOT, Run, missing, until
from llamafactory_recipes import losses, past_step
from test_transfer import KEYS, bucket, seaweed  # noqa: F401
from tutti_trainer.spec import user_code

pytestmark = [pytest.mark.slow, pytest.mark.ray]

ON_RAY = ("--on=ray", f"--set=tutti.python={sys.executable}")
SETTINGS = {**LORA, "learning_rate": 1e-2, "per_device_train_batch_size": 2, "max_steps": 8}
WHERE = """
import os, sys, torch, torch.distributed as dist
import helper
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
place = os.environ["TUTTI_POD_IP"], os.environ["CUDA_VISIBLE_DEVICES"], os.environ["WORD"]
print("I am", int(total), *place, helper.NAME, open(sys.argv[1]).read(), sys.argv[2], sep="|")
"""


@pytest.fixture(autouse=True)
def _cluster():
    if "TUTTI_TEST_RAY" not in os.environ:
        missing("there is no Ray cluster: run `make e2e-ray`")


def node(*args):
    subprocess.run([ROOT / "test/ray/node", *map(str, args)], check=True)


def script(shop, text, name="job.py"):
    path = shop.folder / "code" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def crawling(shop):
    """Flags that slow each step for as long as the returned file exists."""
    slow = shop.path("slow")
    slow.touch()
    fault = json.dumps({"seconds": 0.5, "slow_while": str(slow)})
    # The development tools have boto3.
    return slow, [f"--env=PYTHONPATH={ROOT}/trainer/tests/faults:{ROOT}/.cache/dev", f"--env=TEST_FAULT={fault}"]


def test_a_script_spreads_over_the_workers_with_its_code_files_and_gpus(shop):
    script(shop, "NAME = 'helped'", "helper.py")
    (shop.folder / "words.txt").write_text("hello")
    odd = "$(touch x) $HOME ${PATH} 'a\" /opt/tutti-job/"
    flags = ["--on=ray", "--name=spread", "--nodes=2", "--gpus=2", f"--env=WORD={odd}"]
    printed = shop.tutti("run", script(shop, WHERE), *flags, "--", "words.txt", odd).stdout
    said = sorted(line.split("|")[1:] for line in printed.splitlines() if "I am" in line)
    assert said == [["4", f"10.99.0.1{n}", "0,1", odd, "helped", "hello", odd] for n in (1, 1, 2, 2)]
    assert shop.tutti("logs", "spread", "--rank=3").stdout.count("I am") == 1
    assert [(s["name"], s["target"], s["state"]) for s in shop.json("ls")] == [("spread", "ray", "Succeeded")]
    assert "already" in shop.tutti("run", script(shop, WHERE), *flags, code=2).stderr
    shop.tutti("delete", "spread")
    assert "spread" not in [s["name"] for s in shop.json("ls", "--on=ray")]

    # Ray keeps the log of the name's last owner.
    raises = script(shop, "raise KeyError('planted')")
    assert "spread failed" in shop.tutti("run", raises, "--on=ray", "--name=spread", code=1).stderr
    failure = shop.json("status", "spread")["failure"]
    assert (failure["rank"], failure["message"]) == (0, "KeyError: 'planted'")
    assert "I am" not in shop.tutti("logs", "spread").stdout


def test_a_request_that_cannot_fit_fails_and_one_that_must_wait_is_queued(shop):
    waits = script(shop, "import time; time.sleep(3600)")
    refusal = shop.tutti("run", waits, "--on=ray", "--gpus=3", "--set=tutti.start_timeout=1s", code=1).stderr
    assert "1 x 3 CPU and 3 GPU can never fit" in refusal
    assert "largest node has 2 CPU and 2 GPU" in refusal

    shop.tutti("run", waits, "--on=ray", "--name=holder", "--cpu=2", "--detach")
    until(lambda: shop.json("status", "holder")["state"] == "Running")
    shop.tutti("run", script(shop, "print(1)", "quick.py"), "--on=ray", "--name=next", "--nodes=2", "--cpu=2", "-d")
    waiting = until(lambda: (s := shop.json("status", "next"))["state"] == "Queued" and s["waiting"])
    assert "other jobs hold" in waiting["message"]
    shop.tutti("delete", "holder")
    assert shop.json("wait", "next")["state"] == "Succeeded"


def test_ray_installs_what_its_python_lacks(shop):
    with zipfile.ZipFile(shop.folder / "tinybit-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tinybit.py", "WORD = 'installed'")
        wheel.writestr("tinybit-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tinybit\nVersion: 1\n")
        wheel.writestr("tinybit-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tinybit-1.dist-info/RECORD", "")
    run = ["run", script(shop, "import tinybit; print(tinybit.WORD)"), "--on=ray", "--env=PIP_NO_INDEX=1"]
    assert "[rank-0] installed" in shop.tutti(*run, "--package=tinybit", f"--env=PIP_FIND_LINKS={shop.folder}").stdout
    assert "No matching distribution found for nonesuch" in shop.tutti(*run, "--package=nonesuch", code=1).stderr


def test_mistakes_are_named(shop, llama):
    recipe = shop.recipe_file(llama, tiny.pairs(8), **SETTINGS)
    assert "would be lost" in shop.tutti("run", recipe, *ON_RAY, "--nodes=2", "--set=output_dir=out", code=2).stderr
    private = f"--set=output_dir={os.environ['TUTTI_TEST_RAY']}/private/out"
    assert "do not share" in shop.tutti("run", recipe, *ON_RAY, "--nodes=2", private, code=1).stderr
    assert "/no/python" in shop.tutti("run", recipe, "--on=ray", "--set=tutti.python=/no/python", code=1).stderr
    assert "RAY_AUTH_TOKEN" in shop.tutti("run", recipe, *ON_RAY, "--token=wrong", code=2).stderr


def test_losses_match_a_local_run_through_a_killed_worker_and_a_suspension(shop, llama):
    recipe = shop.recipe_file(llama, tiny.pairs(40), **SETTINGS | {"max_steps": 200, "tutti": {"save_every": "1s"}})
    here = shop.json("run", recipe, "--name=here", "--nodes=2", f"--set=output_dir={shop.path('here')}")
    slow, flags = crawling(shop)
    shop.tutti("run", recipe, *ON_RAY, "--name=there", "--nodes=2", "--detach", *flags)
    step = past_step(shop, "there", 6)["step"]
    node("kill", 2)
    try:
        until(lambda: shop.json("status", "there")["restarts"])
        assert "was lost" in past_step(shop, "there", step + 4)["last_restart"]["message"]
    finally:
        node("start", 2)
    suspended = shop.json("suspend", "there")
    assert suspended["state"] == "Suspended"
    assert suspended["checkpoint"].endswith(f"checkpoint-{suspended['step']}")
    slow.unlink()
    there = shop.json("resume", "there")
    assert (there["state"], there["restarts"]) == ("Succeeded", 1)
    assert there["idle_seconds"] > 0
    first, restarted, resumed = (start["step"] for start in Run(there["output_dir"]).of("start"))
    assert first == 0 < restarted < resumed == suspended["step"]
    assert len(losses(shop, "there")) == 200
    assert losses(shop, "there") == pytest.approx(losses(shop, "here"), abs=1e-3)
    torch.testing.assert_close(Run(there["output_dir"]).weights, Run(here["output_dir"]).weights, atol=1e-3, rtol=0)


def test_a_lost_node_spends_no_restart_and_a_killed_actor_does(shop):
    # The rank's nearest ancestor that Ray has named is the actor.
    text = """
import os, pathlib, time
attempt = int(os.environ["TUTTI_ATTEMPT"])
print("attempt", attempt, "on", os.environ["TUTTI_POD_IP"])
if attempt > 0:
    pid = os.getpid()
    while "(ray::" not in (stat := pathlib.Path(f"/proc/{pid}/stat").read_text()):
        pid = int(stat.rpartition(")")[2].split()[1])
    os.kill(pid, 9)
time.sleep(3600)
"""
    shop.tutti("run", script(shop, text), "--on=ray", "--name=budget", "--set=tutti.max_restarts=1", "--detach")
    until(lambda: "attempt 0" in shop.tutti("logs", "budget").stdout or shop.json("status", "budget").get("failure"))
    (number,) = re.findall(r"attempt 0 on 10.99.0.1(\d)", shop.tutti("logs", "budget").stdout)
    node("kill", number)
    try:
        shop.tutti("wait", "budget", code=1)
    finally:
        node("start", number)
    status = shop.json("status", "budget")
    assert (status["restarts"], status["failure"]["reason"]) == (2, "ReplicaLost")


def test_a_model_on_a_nodes_own_disk_comes_back(shop, llama):
    recipe = shop.recipe_file(llama, tiny.pairs(8), **SETTINGS, output_dir="out")
    host, _, folder = shop.json("run", recipe, *ON_RAY, "--name=alone")["model_dir"].partition(":")
    on_node = Path(folder.replace("/private/", f"/node-{host[-1]}/"))
    shop.tutti("pull", "alone", "pulled")
    assert (shop.folder / "pulled/adapter_model.safetensors").read_bytes() == (
        on_node / "adapter_model.safetensors"
    ).read_bytes()
    assert shop.tutti("chat", "alone", "red").stdout
    shop.tutti("delete", "alone", "--purge")
    assert not on_node.exists()


def test_grpo_takes_its_reward_file_along(shop, llama):
    reward = script(
        shop, "def odd(completion_ids, **_):\n    return [sum(ids) % 2 for ids in completion_ids]\n", "r.py"
    )
    keys = {**SETTINGS, "reward_funcs": [f"{reward}:odd"], "num_generations": 4, "max_completion_length": 4}
    rows = [{"prompt": row["prompt"]} for row in tiny.pairs(8)]
    recipe = shop.recipe_file(llama, rows, **keys)
    expected = shop.train(llama, rows, **keys, gradient_accumulation_steps=2).series("reward")
    shop.tutti("run", recipe, *ON_RAY, "--name=odd", "--nodes=2")
    assert [entry["reward"] for entry in shop.json("metrics", "odd")] == expected
    shop.tutti("delete", "odd")


def test_eval_predict_and_a_checkpoint_run_as_jobs_beside_a_sweep(shop, llama):
    rows = [{"prompt": row["prompt"], "completion": " red cat"} for row in tiny.pairs(24)]
    keys = {"max_steps": 40, "save_strategy": "steps", "save_steps": 20, "eval_steps": 20}
    recipe = shop.recipe_file(llama, rows, **keys, output_dir=shop.path("shared"), tutti={"holdout": 5})
    flags = ["--name=grid", "--grid=learning_rate=1e-9,1e-2", "--nodes=2", "--parallel=1"]
    assert shop.json("sweep", recipe, *ON_RAY, *flags)["best"] == "grid-2"
    report = shop.json("eval", "grid-1", "grid-2", "--metric=exact")
    assert [result["metrics"]["exact"]["value"] for result in report["results"]] == [0, 0, 1]
    assert report["rows"] == 5

    questions = shop.rows([{"prompt": row["prompt"]} for row in tiny.pairs(7, seed=1)])
    predicted = shop.tutti("predict", "grid-1", questions, "--max-tokens=5").stdout
    assert len({json.loads(line)["prediction"] for line in predicted.splitlines()}) > 3
    assert predicted == shop.tutti("predict", "grid-1", questions, "--max-tokens=5", "--here").stdout
    assert [run["name"] for run in shop.json("ls", "--on=ray") if "grid" in run["name"]] == ["grid-1", "grid-2"]


def test_hooks_go_to_the_nodes_with_their_modules(shop, llama):
    script(shop, test_hooks.HOOKS, "hooks.py")
    script(shop, "def asked(text):\n    return text + ':'\n", "wording.py")
    names = {"preprocess": "exchanges", "loss": "plain", "callbacks": "watch", "metrics": "length"}
    keys = {"max_steps": 5, "tutti": {key: f"code/hooks.py:{name}" for key, name in names.items()} | {"holdout": 5}}
    recipe = shop.recipe_file(llama, test_hooks.NESTED, **keys, output_dir=(out := shop.path("shared")))
    assert shop.json("run", recipe, *ON_RAY, "--name=hooked", "--nodes=2")["step"] == 2
    last = shop.json("metrics", "hooked")[-1]
    assert last["twice"] == 2 * last["loss"]
    assert shop.json("eval", "hooked")["metric"] == "length"
    asked = shop.rows([{"turns": [{"question": "cat"}]}])
    assert json.loads(shop.tutti("predict", "hooked", asked, "--max-tokens=2", "--here").stdout)["turns"]
    loss = json.loads((out / "provenance.json").read_text())["inputs"][3]
    assert (loss["name"], loss["fingerprint"]) == ("./hooks.py", user_code.digest_of(f"{shop.folder}/code/hooks.py"))


def test_a_checkpoint_on_a_nodes_own_disk_is_exported(shop, llama):
    keys = {**SETTINGS, "save_strategy": "steps", "save_steps": 4, "lr_scheduler_type": "constant"}
    shop.tutti("run", shop.recipe_file(llama, tiny.pairs(8), **keys, output_dir="out"), *ON_RAY, "--name=kept")
    assert "Name one of the steps 4, 8" in shop.tutti("export", "kept", "no", "--checkpoint=5", code=1).stderr
    shop.tutti("export", "kept", "early", "--checkpoint=4")
    expected = shop.train(llama, tiny.pairs(8), **keys | {"max_steps": 4}).weights
    torch.testing.assert_close(load_file(shop.folder / "early/adapter_model.safetensors"), expected)
    shop.tutti("delete", "kept", "--purge")


def test_s3_alone_carries_data_checkpoints_and_the_model(shop, llama, bucket, seaweed):  # noqa: F811
    endpoint, root = f"http://127.0.0.1:{seaweed}", f"s3://{bucket.name}"
    shop.env.update(KEYS, AWS_S3_ENDPOINT=endpoint)
    shop.tutti("stage", shop.rows(tiny.pairs(40)), f"{root}/rows.jsonl")
    recipe = shop.recipe_file(llama, f"{root}/rows.jsonl", **SETTINGS | {"max_steps": 100}, output_dir=f"{root}/out")
    slow, flags = crawling(shop)
    shop.tutti("run", recipe, *ON_RAY, "--name=s3", "--nodes=2", "-d", f"--env=AWS_S3_ENDPOINT={endpoint}", *flags)
    past_step(shop, "s3", 2)
    stopped_at = shop.json("suspend", "s3")["step"]
    slow.unlink()
    assert shop.json("resume", "s3")["model_dir"] == f"{root}/out"
    logs = shop.tutti("logs", "s3").stdout
    assert logs.count('"event": "metrics"') == 100 > stopped_at
    shop.tutti("pull", "s3", "pulled")
    assert (shop.folder / "pulled/adapter_model.safetensors").exists()
    kept = [entry["Key"] for entry in bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]]
    assert "out/.complete" in kept
    assert not [key for key in kept if "checkpoint" in key]


def test_llamafactory_trains_with_zero_3(shop, llama):
    python = shop.tutti("env", "--llamafactory").stdout.strip()
    recipe = llamafactory_recipes.recipe(shop, llama, deepspeed=llamafactory_recipes.zero(shop, 3))
    status = shop.json("run", recipe, "--on=ray", f"--set=tutti.python={python}", "--nodes=2", "--name=zero")
    setup = Run(status["output_dir"]).of("start")[0]["setup"]
    assert (setup["ranks"], setup["strategy"]) == (2, "LLaMA-Factory, ZeRO-3")
    assert max(setup["parameters_per_rank"]) < 0.51 * setup["parameters"]
    assert losses(shop, "zero")[-1] < losses(shop, "zero")[0]
    llamafactory_recipes.whole_adapter(status["model_dir"])
