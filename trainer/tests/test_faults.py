"""Runs that meet a fault end with the weights of one that did not, or say why not."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import tiny
from harness import LORA, Run, Workshop, missing, processes_of, until

ROWS = tiny.pairs(40)
KEYS = {
    **LORA,
    "lora_dropout": 0.1,
    "neftune_noise_alpha": 5,
    "learning_rate": 5e-3,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "max_steps": 12,
}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are planted through Linux's /proc")


def plant(shop, **fault):
    (shop.folder / "tmp").mkdir(exist_ok=True)
    shop.env.update(
        TEST_FAULT=json.dumps(fault),
        PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).with_name("faults")), os.getenv("PYTHONPATH")])),
        TMPDIR=str(shop.folder / "tmp"),
    )


def ranks_of(shop):
    pids = {}
    for file in (shop.folder / "tmp").glob("tutti-node-*/*.json"):
        try:
            pids[int(file.stem)] = json.loads(file.read_text())["pid"]
        except FileNotFoundError:
            return {}
    return pids


def weights(status):
    return Run(status["model_dir"]).weights


def assert_same_bits(status, expected):
    torch.testing.assert_close(weights(status), expected, rtol=0, atol=0)


def test_an_exception_is_retried_once_and_then_named(shop, llama):
    recipe = shop.recipe_file(llama, ROWS, **KEYS)
    plant(shop, at=[1, 3], do="raise", times=99)
    failed = shop.tutti("run", recipe, "--name", "x", "--nodes", "2", code=1)
    status = shop.json("status", "x")
    assert (status["restarts"], status["failure"]["rank"], status["failure"]["reason"]) == (1, 1, "Exception")
    assert "rank 1: ValueError: planted (the same error came twice at step 3)" in failed.stderr
    assert 'raise ValueError("planted")' in "".join(status["failure"]["lines"])
    assert processes_of(shop) == []

    plant(shop)
    assert shop.json("resume", "x")["state"] == "Succeeded"


def test_a_loss_that_is_not_finite_stops_at_once(shop, llama):
    recipe = shop.recipe_file(llama, ROWS, optim="sgd", learning_rate=2e9, max_grad_norm=0, max_steps=50)
    shop.tutti("run", recipe, "--name", "x", code=1)
    status = shop.json("status", "x")
    assert (status["restarts"], status["failure"]["reason"]) == (0, "NotFinite")


@pytest.mark.parametrize("sharding", [{}, {"fsdp": "full_shard"}], ids=["ddp", "fsdp"])
def test_a_stuck_rank_is_named_with_its_stack_and_the_run_goes_on(shop, llama, sharding):
    recipe = shop.recipe_file(llama, ROWS, tutti={"hang_timeout": 3}, **KEYS, **sharding)
    plant(shop, at=[1, 6], do="hang")
    status = shop.json("run", recipe, "--name", "x", "--nodes", "2")
    cause = status["last_restart"]
    assert (status["restarts"], cause["rank"], cause["reason"]) == (1, 1, "Hang")
    assert "wait_for_ever" in cause["lines"][0]
    assert "Stack of rank 0" in shop.tutti("logs", "x", "--rank", "0").stdout


@pytest.mark.parametrize(
    "sharding", [{}, pytest.param({"fsdp": "full_shard"}, marks=pytest.mark.slow)], ids=["ddp", "fsdp"]
)
def test_a_step_longer_than_the_grace_period_is_abandoned_and_the_one_before_saved(shop, llama, sharding):
    slow = shop.folder / "slow"
    slow.touch()
    keys = {**KEYS, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 20, "max_steps": 4, **sharding}
    # The third step would take 60 s, which is longer than the pod's and torchrun's grace periods.
    plant(shop, slow_while=str(slow), slow_from=3, seconds=3)
    recipe = shop.recipe_file(llama, ROWS, tutti={"grace_period": 25}, **keys)
    shop.tutti("run", recipe, "--name", "x", "--nodes", "2", "--detach")
    until(lambda: len(shop.json("metrics", "x")) == 2)
    status = shop.json("suspend", "x")
    assert (status["state"], status["step"], Path(status["checkpoint"]).name) == ("Suspended", 2, "checkpoint-2")

    slow.unlink()
    resumed = shop.json("resume", "x")
    assert ([e["step"] for e in Run(resumed["output_dir"]).of("start")], resumed["restarts"]) == ([0, 2], 0)
    assert not list(Path(resumed["output_dir"]).glob("checkpoint-*"))
    del shop.env["TEST_FAULT"]
    assert_same_bits(resumed, shop.train_on_ranks(2, {"": shop.resolve(llama, ROWS, **keys)})[""].weights)


def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_losses(shop, llama):
    keys = {**LORA, "per_device_train_batch_size": 8, "max_steps": 5, "learning_rate": 5e-3}
    plant(shop, most_tokens=45)
    status = shop.json("run", shop.recipe_file(llama, ROWS, **keys), "--name", "x")
    assert status["restarts"] >= 1
    assert status["last_restart"]["reason"] == "OutOfMemory"
    losses = [m["loss"] for m in shop.json("metrics", "x")]
    assert losses == pytest.approx(shop.train(llama, ROWS, **keys).losses, rel=1e-3)

    failed = shop.tutti("run", shop.recipe_file(llama, ROWS, auto_find_batch_size=False, **keys), "--name", "y", code=1)
    assert "out of host memory in a micro-batch of 8 rows" in failed.stderr
    assert shop.json("status", "y")["restarts"] == 0


@pytest.mark.slow
def test_killing_tutti_or_a_replica_loses_no_checkpoint_and_leaves_no_process(shop, llama):
    slow = shop.folder / "slow"
    slow.touch()
    plant(shop, slow_while=str(slow), seconds=0.2)
    keys = {**KEYS, "max_steps": 200}
    shop.tutti(
        "run",
        shop.recipe_file(llama, ROWS, tutti={"save_every": 0.2, "hang_timeout": 8}, **keys),
        "--name",
        "x",
        "--detach",
    )
    first = until(lambda: (s := shop.json("status", "x")).get("checkpoint") and s)
    os.kill(first["replicas"][0]["pid"], signal.SIGKILL)
    until(lambda: len(Run(first["output_dir"]).of("start")) == 2)
    second = until(
        lambda: (s := shop.json("status", "x"))["state"] == "Running" and s["step"] > first["step"] + 3 and s
    )
    assert (second["restarts"], second["last_restart"]["reason"]) == (1, "Killed")

    os.kill(second["replicas"][0]["pid"], signal.SIGSTOP)
    third = until(lambda: (s := shop.json("status", "x"))["restarts"] == 2 and s["state"] == "Running" and s)
    assert "x-master-0 has been frozen" in third["last_restart"]["message"]

    supervisor = Path(f"/proc/{third['replicas'][0]['pid']}/stat").read_text().rpartition(")")[2].split()[1]
    os.kill(int(supervisor), signal.SIGKILL)
    until(lambda: not processes_of(shop))
    assert shop.json("status", "x")["failure"]["reason"] == "SupervisorLost"
    slow.unlink()
    resumed = shop.json("resume", "x")
    assert Run(resumed["output_dir"]).of("start")[-1]["step"] > first["step"]
    assert_same_bits(resumed, shop.train(llama, ROWS, **keys).weights)


def test_a_full_disk_leaves_earlier_checkpoints_whole(shop, llama):
    keys = {"max_steps": 30, "save_strategy": "steps", "save_steps": 5, "learning_rate": 1e-3}
    small, copy = shop.folder / "small", shop.folder / "copy"
    small.mkdir()
    recipe = shop.recipe_file(llama, ROWS, output_dir=small / "out", **keys)
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        missing("mount namespaces are not available")
    script = 'mount -t tmpfs -o size=1200k tmpfs "$1" && { "$2" run "$3" --name x; cp -r "$1/out" "$4"; }'
    subprocess.run(["unshare", "-Urm", "sh", "-c", script, "sh", small, shop.binary, recipe, copy], env=shop.env)
    status = shop.json("status", "x")
    assert (status["state"], status["failure"]["reason"], status["restarts"]) == ("Failed", "DiskFull", 0)
    assert not list(copy.glob(".checkpoint*"))

    (copy / "events.jsonl").unlink()
    resumed = shop.train(llama, ROWS, output_dir=copy, resume_from_checkpoint=True, **keys)
    assert "skipped" not in resumed.notices
    assert resumed.of("start")[0]["step"] == int(status["checkpoint"].rpartition("-")[2]) > 0


@pytest.mark.slow
def test_ranks_that_are_not_forked_train_and_regroup_too(shop, llama):
    plant(shop, at=[1, 3], do="raise")
    shop.env["TUTTI_PRELOAD"] = "0"
    status = shop.json("run", shop.recipe_file(llama, ROWS, **KEYS), "--procs", "2")
    assert (status["restarts"], status["last_restart"]["rank"]) == (1, 1)


def test_a_script_may_opt_in_to_a_silence_limit(shop):
    (shop.folder / "quiet.py").write_text("import time\ntime.sleep(900)")
    shop.tutti("run", "quiet.py", "--set", "tutti.silence_timeout=3s", "--set", "tutti.max_restarts=1", code=1)
    status = shop.json("status", "quiet")
    assert (status["restarts"], status["failure"]["reason"]) == (1, "Stalled")


FAULTS_PER_RUN = 5
CHAOS = range(-(-int(os.environ.get("TUTTI_CHAOS_FAULTS", "10")) // FAULTS_PER_RUN))
CHAOS_KEYS = {**KEYS, "max_steps": 150, "save_strategy": "steps", "save_steps": 7, "save_total_limit": 1}
STRATEGIES = {"ddp": {}, "fsdp": {"fsdp": "full_shard"}}


@pytest.fixture(scope="module")
def undisturbed(binary, models, tmp_path_factory):
    shop = Workshop(binary, tmp_path_factory.mktemp("calm"))
    recipes = {name: shop.resolve(models("llama"), ROWS, **CHAOS_KEYS, **keys) for name, keys in STRATEGIES.items()}
    return shop.train_on_ranks(2, recipes)


@pytest.mark.parametrize("seed", CHAOS)
def test_chaos(shop, llama, undisturbed, seed):
    rng, strategy = random.Random(seed), list(STRATEGIES)[seed % 2]
    slow, output = shop.folder / "slow", shop.folder / "out"
    slow.touch()
    plant(shop, slow_while=str(slow), seconds=0.1)
    timing = {"save_every": 0.3, "hang_timeout": 3}
    recipe = shop.recipe_file(llama, ROWS, output_dir=output, tutti=timing, **CHAOS_KEYS, **STRATEGIES[strategy])
    shop.tutti("run", recipe, "--name", "x", rng.choice(["--nodes=2", "--procs=2"]), "--detach")

    struck = set()
    for _ in range(FAULTS_PER_RUN):
        ranks = until(lambda: len(found := ranks_of(shop)) == 2 and not struck & set(found.values()) and found)
        time.sleep(rng.uniform(0, 2))
        deadline = time.monotonic() + (5 if rng.random() < 0.5 else 0)
        while time.monotonic() < deadline and not list(output.glob(".checkpoint-*.partial")):
            time.sleep(0.001)
        os.kill(ranks[rng.randrange(2)], rng.choice([signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM]))
        struck.update(ranks.values())
    slow.unlink()

    status = shop.json("wait", "x", "--timeout", "10m")
    assert status["restarts"] >= FAULTS_PER_RUN
    assert_same_bits(status, undisturbed[strategy].weights)
    assert [m["loss"] for m in shop.json("metrics", "x")] == undisturbed[strategy].losses
    assert processes_of(shop) == []
