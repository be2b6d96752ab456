"""How tutti's commands bear many runs, and its data preparation many rows."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import workload
from figures import Figure, report

RUNS = 1000
STORED = workload.ROOT / "trainer/tests/stored/1.tar.gz"


def seconds(folder: Path, *arguments: str) -> float:
    began = time.perf_counter()
    env = workload.environment(folder, 2) | {"KUBECONFIG": os.devnull}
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


def preparing(folder: Path, data: Path, repeats: int) -> Iterator[Figure]:
    recipe, rows = workload.write_recipe(folder, data, 1, rows=7000), folder / "rows.jsonl"
    once = rows.read_text()
    times: dict[int, list[float]] = {1: [], 10: []}
    for _ in range(repeats):
        for copies in times:
            rows.write_text(once * copies)
            times[copies].append(seconds(folder, "preview", str(recipe)))
    lines = once.count("\n")
    yield from (Figure(f"tutti preview of {copies * lines} rows: seconds", times[copies]) for copies in times)
    yield Figure("ten times the rows / once", [b / a for a, b in zip(*times.values(), strict=True)], at_most=11)


def main() -> None:
    args = workload.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts = {
            f"with {RUNS} runs": list(reading(Path(scratch), args.repeats)),
            "preparing data": list(preparing(Path(scratch), args.data, args.repeats)),
        }
    report(parts, as_json=args.json)


if __name__ == "__main__":
    main()
