"""Trains the same thing with tutti and with TRL's SFTTrainer, in turns, and compares speed and memory."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import workload
from workload import spread

WARM_UP_STEPS = 1
WANTED_SPEED_UP = 1.6


@dataclass(frozen=True)
class Measurement:
    tokens: int
    trained_tokens: int
    first_loss: float
    tokens_per_second: float
    peak_mib: float


def memory_mib(processes: list[Path]) -> float:
    """Adds up the processes' peaks. Shared pages count for each, which is against tutti, as it has several."""
    total = 0
    for process in processes:
        with suppress(OSError, IndexError):
            total += int((process / "status").read_text().partition("VmHWM:")[2].split()[0])
    return total / 1024


def measure(side: str, data: Path, steps: int, threads: int) -> Measurement:
    with tempfile.TemporaryDirectory() as scratch:
        folder, peak = Path(scratch), 0.0
        command = {"tutti": [workload.TUTTI, "run"], "TRL": [sys.executable, *workload.PEER]}[side]
        command.append(str(workload.write_recipe(folder, data, steps)))
        with (folder / "log").open("w") as log:
            running = subprocess.Popen(command, env=workload.environment(folder, threads), stdout=log, stderr=log)
            while running.poll() is None:
                peak = max(peak, memory_mib(list(workload.processes(folder))))
                time.sleep(1)
        if running.returncode:
            sys.exit(f"{side} failed:\n{(folder / 'log').read_text()}")
        report, logged = workload.events(folder, "data")[0]["data"], workload.events(folder, "metrics")
    # Wall time between log lines, so that nothing either side does between steps goes uncounted.
    seconds = logged[-1]["time"] - logged[WARM_UP_STEPS - 1]["time"]
    return Measurement(
        tokens=report["tokens"],
        trained_tokens=report["trained_tokens"],
        first_loss=logged[0]["loss"],
        tokens_per_second=sum(event["tokens"] for event in logged[WARM_UP_STEPS:]) / seconds,
        peak_mib=peak,
    )


def check_same_work(ours: Measurement, theirs: Measurement) -> None:
    same_labels = (ours.tokens, ours.trained_tokens) == (theirs.tokens, theirs.trained_tokens)
    if not same_labels or abs(ours.first_loss / theirs.first_loss - 1) > 1e-3:
        sys.exit(f"the two sides did not do the same work:\n{ours}\n{theirs}")


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    runs: dict[str, list[Measurement]] = {"tutti": [], "TRL": []}
    for repeat in range(args.repeats):
        for side in sorted(runs, reverse=bool(repeat % 2)):
            runs[side].append(measure(side, args.data, args.steps, args.threads))
            print(f"{side}: {runs[side][-1]}", file=sys.stderr)
        check_same_work(runs["tutti"][-1], runs["TRL"][-1])

    pairs = list(zip(runs["tutti"], runs["TRL"], strict=True))
    speed = [ours.tokens_per_second / theirs.tokens_per_second for ours, theirs in pairs]
    memory = [ours.peak_mib / theirs.peak_mib for ours, theirs in pairs]
    if args.json:
        measured = {side: [asdict(run) for run in side_runs] for side, side_runs in runs.items()}
        print(json.dumps({"runs": measured, "speed_ratio": speed, "memory_ratio": memory}, indent=2))
    else:
        print(f"{'median (range)':<14}{'real tokens/s':>22}{'peak MiB':>22}")
        for side, side_runs in runs.items():
            rates, peaks = [run.tokens_per_second for run in side_runs], [run.peak_mib for run in side_runs]
            print(f"{side:<14}{spread(rates, 0):>22}{spread(peaks, 0):>22}")
        print(f"{'tutti / TRL':<14}{spread(speed, 2):>22}{spread(memory, 2):>22}")
    if statistics.median(speed) < WANTED_SPEED_UP or statistics.median(memory) > 1:
        sys.exit(f"tutti is not {WANTED_SPEED_UP}x as fast at no more memory")


if __name__ == "__main__":
    main()
