"""The contestants, the settings that each may try, and one measured run of any of them."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import workload

WARM_UP_STEPS = 1
# Enough for length grouping to work as it does on a whole data set.
ROWS = 1600

_ONE_BY_ONE = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": workload.BATCH}
_GROUPED = {"train_sampling_strategy": "group_by_length"}
_PACKED = {"packing": True, "max_length": 512, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 3}
_COMMON: dict[str, dict[str, Any]] = {
    "micro-batch 1": _ONE_BY_ONE,
    "grouped, micro-batch 2": _GROUPED | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4},
    "grouped": _GROUPED,
    "packed": _PACKED,
}
# TRL's default loss saves memory by computing the head twice.
_PLAIN_LOSS = {f"{name}, plain loss": keys | {"loss_type": "nll"} for name, keys in _COMMON.items()}
TUNINGS = {
    "TRL": _COMMON | _PLAIN_LOSS,
    "fms-hf-tuning": _COMMON,
    "LLaMA-Factory": _COMMON,
}


@dataclass(frozen=True)
class Measurement:
    step_tokens: list[int]
    trained_share: float
    first_loss: float
    tokens_per_second: float
    seconds_to_first_step: float
    seconds_of_all_steps: float
    peak_mib: float
    held_out_loss: float | None


@functools.cache
def interpreter(peer: str) -> str:
    if peer == "LLaMA-Factory":
        return subprocess.check_output([workload.TUTTI, "env", "--llamafactory"], text=True).strip()
    return str(workload.ROOT / ".cache/fms/bin/python") if peer == "fms-hf-tuning" else sys.executable


def memory_mib(folder: Path, file: str, field: str) -> float:
    total = 0
    for process in workload.processes(folder):
        with suppress(OSError, IndexError):
            total += int((process / file).read_text().partition(field)[2].split()[0])
    return total / 1024


def peak_mib(folder: Path, running: subprocess.Popen[bytes]) -> float:
    """The most that the processes held together. A page that several share counts once."""
    peak = resident_at_peak = 0.0
    while running.poll() is None:
        # Pss walks the page tables, which slows the run. It is worth reading only at a new high.
        if (resident := memory_mib(folder, "status", "VmRSS:")) > 1.01 * resident_at_peak:
            peak, resident_at_peak = max(peak, memory_mib(folder, "smaps_rollup", "Pss:")), resident
        time.sleep(0.5)
    return peak


def measure(
    side: str, data: Path, steps: int, threads: int, *, ranks: int = 1, torchrun: bool = False, **keys: Any
) -> Measurement:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        env = workload.environment(folder, threads) | {"HF_DATASETS_CACHE": scratch}
        if side == "tutti":
            command = [workload.TUTTI, "run", f"--procs={ranks}"]
        else:
            command = [*(workload.TORCHRUN if torchrun else [interpreter(side)]), workload.PEER, side]
        if side != "TRL":
            # It lays TRL over tutti's environment.
            env["PYTHONPATH"] = os.devnull
        command.append(str(workload.write_recipe(folder, data, steps, rows=ROWS, **keys)))
        with (folder / "log").open("w") as log:
            began = time.time()
            running = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=folder)
            peak = peak_mib(folder, running)
        if running.returncode:
            raise RuntimeError(f"{side} failed with {keys}:\n{(folder / 'log').read_text()[-3000:]}")
        logged, done = workload.events(folder, "metrics"), workload.events(folder, "done")
        started = workload.events(folder, "start")[0]["time"]
        # tutti counts trained tokens once, for all rows, and the peers in each step.
        counts = [event["data"] for event in workload.events(folder, "data")] or logged
    tokens = [event["tokens"] for event in logged]
    # Wall time between log lines, so that nothing either side does between steps goes uncounted.
    seconds = logged[-1]["time"] - logged[WARM_UP_STEPS - 1]["time"]
    found = Measurement(
        step_tokens=tokens,
        trained_share=sum(count["trained_tokens"] for count in counts) / sum(count["tokens"] for count in counts),
        first_loss=logged[0]["loss"],
        tokens_per_second=sum(tokens[WARM_UP_STEPS:]) / seconds if seconds else 0,
        seconds_to_first_step=logged[0]["time"] - began,
        seconds_of_all_steps=logged[-1]["time"] - started,
        peak_mib=peak,
        held_out_loss=done[-1].get("summary", {}).get("eval_loss_after") if done else None,
    )
    print(f"{side} {keys}: {found}", file=sys.stderr)
    return found
