"""What a killed rank costs under tutti, and under torchrun --max-restarts with TRL's resume."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import workload
from workload import events, spread

RANKS = 2
KILL_EVERY_SECONDS = 300
ENOUGH_STEPS = 900


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 600
    while not (found := condition()):
        if time.monotonic() > deadline:
            sys.exit("the run has stopped making progress")
        time.sleep(0.1)
    return found


@contextmanager
def training(side: str, data: Path, **keys: Any) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        recipe = workload.write_recipe(
            folder, data, keys.pop("steps"), per_device_train_batch_size=workload.BATCH // RANKS, **keys
        )
        command = {
            "tutti": [workload.TUTTI, "run", f"--procs={RANKS}"],
            "TRL": [*workload.TORCHRUN, f"--nproc-per-node={RANKS}", "--max-restarts=99", workload.PEER, side],
        }[side]
        # With the shared store, restarted ranks read their predecessors' addresses.
        env = {**workload.environment(folder, 1), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        running = subprocess.Popen([*command, recipe], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            until(lambda: events(folder, "metrics"))
            yield folder
        finally:
            for process in workload.processes(folder):
                with suppress(ProcessLookupError):
                    os.kill(int(process.name), signal.SIGKILL)
            running.wait()


def kill_a_rank(folder: Path) -> None:
    heartbeat = next(folder.glob("tutti-node-*/1.json"), None)
    os.kill(
        json.loads(heartbeat.read_text())["pid"] if heartbeat else int((folder / "out/pid-1").read_text()),
        signal.SIGKILL,
    )


def recovery_seconds(folder: Path) -> float:
    """Kills a rank soon after a checkpoint, and waits for the first step of the restarted ranks."""
    starts, step = len(events(folder, "start")), events(folder, "metrics")[-1]["step"]
    until(lambda: (folder / "out" / f"checkpoint-{step}").exists())
    time.sleep(1.5)
    killed = time.time()
    kill_a_rank(folder)
    restart = until(lambda: events(folder, "start")[starts:])[0]
    if restart["step"] < step:
        sys.exit(f"the run resumed from step {restart['step']}, and not from {step}")
    return float(
        until(lambda: [m for m in events(folder, "metrics") if m["time"] > restart["time"]])[0]["time"] - killed
    )


def endure(data: Path, periods: int) -> dict[str, float]:
    """Trains with default settings, and kills a rank in the middle of each period."""
    with training("tutti", data, steps=ENOUGH_STEPS, save_strategy="epoch") as folder:
        began = events(folder, "metrics")[0]["time"]
        for period in range(periods):
            time.sleep(began + (period + 0.5) * KILL_EVERY_SECONDS - time.time())
            kill_a_rank(folder)
        logged = until(
            lambda: (m := events(folder, "metrics"))[-1]["time"] > began + periods * KILL_EVERY_SECONDS and m
        )
        saves = events(folder, "checkpoint")
    kept = {m["step"]: m["tokens"] / m["tokens_per_second"] for m in logged[1:]}
    return {
        "share_on_kept_steps": sum(kept.values()) / (logged[-1]["time"] - began),
        "checkpoint_share_of_step_time": sum(save["cost_seconds"] for save in saves) / sum(kept.values()),
        "checkpoint_interval_seconds": statistics.median(save["interval_seconds"] for save in saves),
    }


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--periods", type=int, default=2, help="of five minutes, each with one kill")
    args = parser.parse_args()

    recoveries = {}
    for side in ("tutti", "TRL") if args.repeats else ():
        with training(side, args.data, steps=4 * args.repeats, save_strategy="steps", save_steps=1) as folder:
            recoveries[side] = [recovery_seconds(folder) for _ in range(args.repeats)]
    endured = endure(args.data, args.periods) if args.periods else {}
    if args.json:
        print(json.dumps({"seconds_from_kill_to_step": recoveries, **endured}, indent=2))
        return
    for side, seconds in recoveries.items():
        print(f"seconds from a kill to the next step, {side}: {spread(seconds, 1)}")
    if recoveries:
        print(f"TRL / tutti: {spread([b / a for a, b in zip(*recoveries.values(), strict=True)], 2)}")
    for name, value in endured.items():
        print(f"{name.replace('_', ' ')}: {value:.3f}")


if __name__ == "__main__":
    main()
