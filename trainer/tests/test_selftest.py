"""`tutti selftest` passes on a sound machine, and fails on a trainer that is wrong."""

import json
import os
import signal
import sys

import pytest
import torch

from harness import DEVICE
from tutti_trainer.kernels import simulation
from tutti_trainer.objectives.objective import Sums
from tutti_trainer.objectives.sft import Sft
from tutti_trainer.selftest import order, workload
from tutti_trainer.selftest.machine import Machine
from tutti_trainer.selftest.processes import CheckFailedError, Processes
from tutti_trainer.selftest.runs import Runs
from tutti_trainer.spec.errors import InputError

forks = pytest.mark.skipif(DEVICE.type != "cpu" or sys.platform != "linux", reason="forks the test's own process")


@pytest.mark.usefixtures("triton")
def test_all_that_can_be_tried_passes_and_a_missing_gpu_fails(shop):
    report = json.loads(shop.tutti("selftest", "--gpus", 64, "-o", "json", code=1).stdout)
    states = {check["name"]: check["state"] for check in report["checks"]}
    assert [name for name, state in states.items() if state == "failed"] == ["gpus"], report
    for name in (
        "kernel: lora",
        "kernel: norm",
        "run: qlora",
        "run: full",
        "run: 8-bit adamw",
        "run: 4-bit experts",
        "run: expert parallelism",
        "run: expert parallelism with qlora, fsdp and a kill",
        "run: kill and resume",
        "run: out of memory",
    ):
        assert states[name] == "passed"
    assert (states["kernel: attention"] == "skipped") == (report["device"] == "CPU")


def test_the_unproven_come_first_and_the_shares_leave_none_out(monkeypatch, tmp_path):
    names = [f"run: {name}" for name in Runs(Machine(0, "CPU", False), None, tmp_path).checks]
    whole, shares = order.chosen(names), []
    assert whole.index("run: fsdp") < whole.index("run: lora")
    for number in (1, 2, 3):
        monkeypatch.setenv(order.ENV_SHARE, f"{number}/3")
        shares += order.chosen(names)
    assert sorted(shares) == sorted(whole) == sorted(names)
    for wrong in ("4/3", "0/3", "half"):
        monkeypatch.setenv(order.ENV_SHARE, wrong)
        with pytest.raises(InputError, match="TUTTI_SELFTEST_SHARE is"):
            order.chosen(names)


@pytest.fixture
def checks(tmp_path):
    workload.write(tmp_path)
    # This process has a thread pool, which a fork rebuilds at its first use. The threads that load weights race to it.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    return lambda machine: Runs(machine, Processes("fork", tmp_path), tmp_path).checks


@forks
def test_a_wrong_gradient_fails_although_the_loss_is_right(checks, monkeypatch):
    monkeypatch.setattr(
        Sft, "sums", lambda _, log_probs, __: Sums(0.1 * log_probs.total.detach() - 1.1 * log_probs.total, {})
    )
    with pytest.raises(CheckFailedError, match="at step 1 the gradient's norm is"):
        checks(Machine(0, "CPU", False))["full"]()


@forks
def test_the_tolerances_allow_for_bf16(checks, monkeypatch):
    monkeypatch.setenv(simulation.ENV, "1")
    monkeypatch.setattr("tutti_trainer.model.precision.has_bf16", lambda _: True)
    monkeypatch.setattr("tutti_trainer.kernels.choice.obstacle", lambda _: "the interpreter has no bf16")
    recipe = workload.recipe

    def in_bf16(*args, **options):
        made = recipe(*args, **options)
        return made | {"train": made["train"] | {"bf16": True}}

    monkeypatch.setattr(workload, "recipe", in_bf16)
    on_gpu = checks(Machine(1, "imagined", True))
    for name in ("lora", "qlora", "full", "lora with dropout"):
        print(detail := on_gpu[name]())
        assert "within 0.00%" not in detail


@forks
@pytest.mark.slow
def test_the_tolerances_allow_for_bf16_shards(checks, monkeypatch):
    monkeypatch.setattr("tutti_trainer.model.precision.has_bf16", lambda _: True)
    with_bf16 = checks(Machine(0, "imagined", True))
    for name in ("fsdp in bf16", "fsdp in bf16 with 8-bit adamw and a kill"):
        assert "within 0.00%" not in with_bf16[name]()


@forks
@pytest.mark.slow
def test_the_tolerances_allow_for_fp8(checks, monkeypatch):
    monkeypatch.setenv(simulation.ENV, "1")
    recipe = workload.recipe
    monkeypatch.setattr(workload, "recipe", lambda *args, **keys: recipe(*args, **keys) | {"kernels": {"fused": False}})
    with_fp8 = checks(Machine(1, "imagined", True, True))
    for name in ("lora in fp8", "full in fp8", "dpo in fp8"):
        print(detail := with_fp8[name]())
        assert "within 0.00%" not in detail


@forks
def test_a_crash_is_a_failure_with_its_signal(tmp_path):
    with pytest.raises(CheckFailedError, match="ended with SIGKILL"):
        Processes("fork", tmp_path).call(lambda: signal.raise_signal(signal.SIGKILL))
