"""How tutti's commands bear many runs, and how long users wait for them on few rows and on many."""

import csv
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import workload
from figures import Figure, report

RUNS = 1000
STORED = workload.ROOT / "trainer/tests/stored/1.tar.gz"
# The number of rows, their file, and the words of the prompt for chat.
SIZES = ((16, "few.jsonl", 10), (70_000, "many.csv", 1000))
_COLUMNS = ("question", "answer")
_HOLDOUT = {"holdout": 4}


def seconds(folder: Path, *arguments: str) -> float:
    began = time.perf_counter()
    env = workload.environment(folder, 2) | {"KUBECONFIG": os.devnull}
    # The token cache starts empty, and later commands find what a run left there.
    env |= {"TUTTI_DATA_CACHE": str(folder / "tokens"), "TUTTI_DATA_CACHE_GIB": "20"}
    subprocess.run([workload.TUTTI, *arguments], env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def reading(folder: Path, repeats: int) -> Iterator[Figure]:
    shutil.unpack_archive(STORED, folder, filter="data")
    for number in range(RUNS):
        status = shutil.copytree(folder / "home/runs/stored", folder / f"runs/run-{number}") / "status.json"
        status.write_text(json.dumps(json.loads(status.read_text()) | {"name": f"run-{number}"}))
    for command in ("ls", "ls -o json", "status run-500", "logs run-500", "metrics run-500"):
        times = [1000 * seconds(folder, *command.split()) for _ in range(5 * repeats)]
        yield Figure(f"tutti {command}: ms", times, at_most=100)


def write_rows(source: Path, count: int, path: Path) -> None:
    """GSM8K as JSON Lines or CSV. Each further pass over it has other numbers, so that no row is a copy."""
    given, rows = workload.read_rows(source, 7000), []
    for number in range(count):
        passes, place = divmod(number, len(given))
        texts = (given[place][column][0]["content"] for column in ("prompt", "completion"))
        rows.append([re.sub(r"\d+", partial(_raised, by=passes), text) for text in texts])
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([_COLUMNS, *rows])
        else:
            file.writelines(json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows)


def _raised(number: re.Match[str], by: int) -> str:
    return str(int(number[0]) + by)


def waits(folder: Path, data: Path, rows: Path, prompt: str) -> dict[str, float]:
    """The seconds that a user waits for each command, from a recipe to an exported model."""
    folder.mkdir()
    recipe = str(workload.write_recipe(folder, data, 1, dataset_name=str(rows), eval_on_start=False, tutti=_HOLDOUT))
    found = {name: seconds(folder, *name.split(), recipe) for name in ("run --dry-run", "preview", "check")}
    began = time.time()
    seconds(folder, "run", recipe, "--name=timed")
    found["run, until the first step begins"] = workload.events(folder, "start")[0]["time"] - began
    return found | {
        "chat, one token": seconds(folder, "chat", "timed", prompt, "--max-tokens=1"),
        "eval of four held-out rows": seconds(folder, "eval", "timed", "--max-tokens=16"),
        "export": seconds(folder, "export", "timed", str(folder / "adapter")),
        "export --merge": seconds(folder, "export", "timed", str(folder / "merged"), "--merge"),
    }


def waiting(folder: Path, data: Path, repeats: int) -> Iterator[Figure]:
    for count, name, words in SIZES:
        write_rows(data, count, folder / name)
        prompt = " ".join((folder / name).read_text(encoding="utf-8").split(maxsplit=words)[:words])
        rounds = [waits(folder / f"{count}-{number}", data, folder / name, prompt) for number in range(repeats)]
        yield from (Figure(f"{count} rows: {what}: seconds", [found[what] for found in rounds]) for what in rounds[0])


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=("reading", "waiting"), default=("reading", "waiting"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts = {
            "reading": reading(Path(scratch), args.repeats),
            "waiting": waiting(Path(scratch), args.data, args.repeats),
        }
        report({name: list(parts[name]) for name in args.only}, as_json=args.json)


if __name__ == "__main__":
    main()
