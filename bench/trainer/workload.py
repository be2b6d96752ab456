"""What every benchmark of the trainer trains, and how it watches either side."""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
TUTTI = str(ROOT / "bin" / "tutti")
PEER = str(Path(__file__).with_name("peer.py"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 8
LORA_RANK = 16

Event = dict[str, Any]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    data = ROOT.parent / "shared/data/gsm8k/train.jsonl"
    options.add_argument("--data", type=Path, default=data, help="GSM8K; the Hub's if this file is absent")
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--json", action="store_true")
    return options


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


def write_recipe(folder: Path, source: Path, steps: int, *, rows: int = 0, shape: str = "chat", **keys: Any) -> Path:
    """One file in TRL's keys, which both sides read. Rows of the shape "text" share no prefix, and train whole."""
    data, chosen = folder / "rows.jsonl", read_rows(source, rows or BATCH * steps)
    if shape == "text":
        chosen = [{"text": f"{row['prompt'][0]['content']}\n{row['completion'][0]['content']}"} for row in chosen]
    data.write_text("".join(json.dumps(row) + "\n" for row in chosen))
    recipe = {
        "model_name_or_path": MODEL,
        "dataset_name": str(data),
        "output_dir": str(folder / "out"),
        "use_peft": True,
        "lora_r": LORA_RANK,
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
    (folder / "recipe.json").write_text(json.dumps(recipe | keys))
    return folder / "recipe.json"


def environment(folder: Path, threads: int) -> dict[str, str]:
    own = {
        "OMP_NUM_THREADS": str(threads),
        "TUTTI_HOME": str(folder),
        "TMPDIR": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
        # Or repeats would start from cached tokens.
        "TUTTI_DATA_CACHE_GIB": "0",
    }
    return {**os.environ, **own, "HF_HUB_DISABLE_TELEMETRY": "1"}


def events(folder: Path, kind: str) -> list[Event]:
    with suppress(FileNotFoundError):
        lines = (folder / "out" / "events.jsonl").read_text().split("\n")[:-1]
        return [event for line in lines if (event := json.loads(line))["event"] == kind]
    return []


def processes(folder: Path) -> Iterator[Path]:
    """The /proc folders of all that was started with environment(folder)."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TUTTI_HOME={folder}\0".encode() in (process / "environ").read_bytes():
                yield process


def spread(values: list[float], digits: int) -> str:
    if len(values) == 1:
        return f"{values[0]:.{digits}f}"
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"
