"""Trains the same thing with tutti and with TRL's SFTTrainer, in turns, and compares speed and memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 8
WARM_UP_STEPS = 1
WANTED_SPEED_UP = 1.6


@dataclass(frozen=True)
class Measurement:
    tokens: int
    trained_tokens: int
    first_loss: float
    tokens_per_second: float
    peak_mib: float


def read_rows(path: Path, count: int) -> list[dict[str, Any]]:
    if path.exists():
        rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()[:count]]
    else:
        import datasets

        rows = list(datasets.load_dataset("openai/gsm8k", "main", split=f"train[:{count}]"))
    return [
        {
            "prompt": [{"role": "user", "content": row["question"]}],
            "completion": [{"role": "assistant", "content": row["answer"]}],
        }
        for row in rows
    ]


def write_recipe(folder: Path, data: Path, steps: int) -> Path:
    """One file in TRL's keys, which both sides read."""
    recipe = {
        "model_name_or_path": MODEL,
        "dataset_name": str(data),
        "output_dir": str(folder / "out"),
        "use_peft": True,
        "lora_r": 16,
        "lora_alpha": 32,
        "lora_dropout": 0.05,
        "lora_target_modules": "all-linear",
        "dtype": "float32",
        "bf16": False,
        "use_cpu": True,
        "gradient_checkpointing": False,
        "per_device_train_batch_size": BATCH,
        "max_steps": steps,
        "train_sampling_strategy": "sequential",
        "learning_rate": 2e-4,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    (folder / "recipe.json").write_text(json.dumps(recipe))
    return folder / "recipe.json"


def measure(side: str, data: Path, steps: int, threads: int) -> Measurement:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        recipe = write_recipe(folder, data, steps)
        env = {**os.environ, "OMP_NUM_THREADS": str(threads), "TUTTI_HOME": scratch, "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = {
            "tutti": [ROOT / "bin" / "tutti", "run"],
            "TRL": [sys.executable, Path(__file__).with_name("peer.py")],
        }
        done = subprocess.run([*map(str, command[side]), recipe], env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{side} failed:\n{done.stderr}")
        events = [json.loads(line) for line in (folder / "out" / "events.jsonl").read_text().splitlines()]
    last = {event["event"]: event for event in events}
    logged = [event for event in events if event["event"] == "metrics"]
    # Wall time between log lines, so that nothing either side does between steps goes uncounted.
    seconds = logged[-1]["time"] - logged[WARM_UP_STEPS - 1]["time"]
    return Measurement(
        tokens=last["data"]["data"]["tokens"],
        trained_tokens=last["data"]["data"]["trained_tokens"],
        first_loss=logged[0]["loss"],
        tokens_per_second=sum(event["tokens"] for event in logged[WARM_UP_STEPS:]) / seconds,
        peak_mib=max(last["done"]["peak_memory_bytes"]) / (1 << 20),
    )


def check_same_work(ours: Measurement, theirs: Measurement) -> None:
    same_labels = (ours.tokens, ours.trained_tokens) == (theirs.tokens, theirs.trained_tokens)
    if not same_labels or abs(ours.first_loss / theirs.first_loss - 1) > 1e-3:
        sys.exit(f"the two sides did not do the same work:\n{ours}\n{theirs}")


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared/data/gsm8k/train.jsonl", help="else the Hub's"
    )
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    runs: dict[str, list[Measurement]] = {"tutti": [], "TRL": []}
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "rows.jsonl")
        data.write_text("".join(json.dumps(row) + "\n" for row in read_rows(args.data, BATCH * args.steps)))
        for repeat in range(args.repeats):
            for side in sorted(runs, reverse=bool(repeat % 2)):
                runs[side].append(measure(side, data, args.steps, args.threads))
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
