"""Times the preparation of many chats, beside TRL. docs/data.md has the method."""

import argparse
import importlib.util
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data import topics
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONG_ROW_CHARS = 15_000_000
MIB = 1 << 20


class Prose:
    """Sentences of words drawn as often as Python's own reference uses them, so that no data set is needed."""

    def __init__(self) -> None:
        self._rng = random.Random(0)
        self._words = re.findall(r"[A-Za-z]{1,20}|\d{1,4}", " ".join(topics.topics.values()))

    def text(self, least: int, most: int) -> str:
        """That many sentences."""
        lengths = [self._rng.randint(6, 18) for _ in range(self._rng.randint(least, most))]
        return " ".join(" ".join(self._rng.choices(self._words, k=length)).capitalize() + "." for length in lengths)

    def chat(self) -> dict[str, Any]:
        messages = []
        for _ in range(self._rng.randint(1, 3)):
            messages.append({"role": "user", "content": self.text(1, 2)})
            messages.append({"role": "assistant", "content": self.text(1, 6)})
        return {"messages": messages}


def write_data(folder: Path, count: int) -> None:
    prose = Prose()
    with (folder / "all.jsonl").open("w") as file:
        file.writelines(json.dumps(prose.chat()) + "\n" for _ in range(count))
    parts = {"tenth": (0, count // 10), "short": (0, 1), "even": (0, None, 2), "odd": (1, None, 2)}
    for name, rows in parts.items():
        with (folder / "all.jsonl").open() as file:
            (folder / f"{name}.jsonl").write_text("".join(itertools.islice(file, *rows)))
    chat = prose.chat()
    chat["messages"][-1]["content"] = prose.text(300_000, 300_000)[:LONG_ROW_CHARS]
    (folder / "long.jsonl").write_text(json.dumps(chat))


class Cases:
    def __init__(self, tutti: str, model: str, folder: Path) -> None:
        self._tutti, self._model, self._folder = tutti, model, folder

    def _resolve(self, data: str) -> str:
        trl = importlib.util.find_spec("trl")
        if not trl or not trl.origin:
            sys.exit("TRL is missing; run make dev-tools")
        recipe = {
            "model_name_or_path": self._model,
            "dataset_name": str(self._folder / f"{data}.jsonl"),
            "chat_template_path": str(Path(trl.origin).with_name("chat_templates") / "qwen2_5_training.jinja"),
            "assistant_only_loss": True,
            "output_dir": str(self._folder / "out"),
        }
        file = self._folder / f"{data}.json"
        file.write_text(json.dumps(recipe))
        command = [self._tutti, "run", str(file), "--dry-run", "-o", "json"]
        return str(json.loads(subprocess.check_output(command))["items"][0]["data"]["recipe.json"])

    def run(self, tool: str, data: str, cores: int) -> dict[str, Any]:
        """A case that is run again finds its own cache."""
        cache = str(self._folder / f"cache-{tool}-{data}-{cores}")
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(ROOT / "trainer"), os.environ.get("PYTHONPATH", "")]),
            "TUTTI_DATA_CACHE": cache,
            "TUTTI_DATA_CACHE_GIB": "100",
            "HF_DATASETS_CACHE": cache,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "USE_HUB_KERNELS": "0",
        }
        command = [sys.executable, str(Path(__file__).with_name("prepare_once.py")), tool, str(cores)]
        done = subprocess.run(command, input=self._resolve(data), env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        result = dict(json.loads(done.stdout.splitlines()[-1]))
        print(f"{tool:5} {data:5} on {cores}: {result['seconds']:7.2f} s {result['peak'] // MIB:5} MiB", flush=True)
        return result

    def side_by_side(self) -> float:
        """Seconds for half of the chats on each core, in processes that share nothing: the machine's own limit."""

        def on(core: int, data: str) -> float:
            # This pins the thread, and so the process that it starts.
            os.sched_setaffinity(0, {core})
            return float(self.run("tutti", data, 1)["seconds"])

        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(on, sorted(os.sched_getaffinity(0)), ("even", "odd")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutti", default=str(ROOT / "bin" / "tutti"))
    parser.add_argument("--model", default=MODEL, help="whose tokenizer to use")
    parser.add_argument("--chats", type=int, default=200_000)
    args = parser.parse_args()
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2:
        sys.exit("this benchmark needs Linux and two cores")
    with tempfile.TemporaryDirectory(prefix="tutti-bench-data-") as scratch:
        write_data(Path(scratch), args.chats)
        cases = Cases(args.tutti, args.model, Path(scratch))
        one, two, again = (cases.run("tutti", "all", cores) for cores in (1, 2, 2))
        halves = cases.side_by_side()
        tenth, short, long = (cases.run("tutti", data, 2) for data in ("tenth", "short", "long"))
        peer = cases.run("trl", "all", 2)
    if len({result["digest"] for result in (one, two, again, peer)}) > 1:
        sys.exit("the cases' tokens or labels differ")
    print(f"\n{args.chats:,} chats, {two['tokens']:,} tokens, the same in every case")
    print(f"Two separate processes with half each take {halves / one['seconds']:.2f} of one core's time")
    for measure, value, bound, goal in (
        ("Time on two cores over time on one", two["seconds"] / one["seconds"], "at most", 0.6),
        ("TRL's time over tutti's, on two cores", peer["seconds"] / two["seconds"], "at least", 2),
        ("A second run's time over the first's", again["seconds"] / two["seconds"], "at most", 0.1),
        ("Peak memory over that with a tenth of the chats", two["peak"] / tenth["peak"], "at most", 1.1),
        ("Extra MiB for one row of 15 MB", (long["peak"] - short["peak"]) / MIB, "at most", 512),
    ):
        met = value <= goal if bound == "at most" else value >= goal
        print(f"{measure:50} {value:7.2f}  {bound} {goal}: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
