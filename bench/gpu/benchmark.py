"""Times tutti, TRL and Unsloth in turns on one GPU, within a budget. See docs/gpu-benchmark.md."""

import argparse
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import figures
import results
import schedule
from results import Result
from schedule import Entry, Shape
from selftests import Selftests
from turn import Setup, Turn

# Shares of the budget: the most that compiling beforehand may take, and the most that one turn may.
_WARM_UP_SHARE = 0.2
_TURN_SHARE = 0.15
# The most that the self-test may take, while the turns are prepared.
_SELFTEST_SHARE = 0.35
_DISK_GB = 33
# No turn is shorter, and the report needs a moment too.
_LAST_SECONDS = 10
# The other sides compile nothing, or only what one of these does.
_WARM_UP_PEERS = (schedule.TRL_BEST, schedule.UNSLOTH_BEST)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unsloth", type=Path, required=True, help="the folder of Unsloth and its libraries")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"), help="for results.json and turns.log")
    parser.add_argument("--seconds", type=float, default=520, help="the whole budget (default: %(default)s)")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the turns' names: '8B, LoRA'")
    parser.add_argument("--unproven", action="store_true", help="the self-test, then the turns that no GPU has timed")
    parser.add_argument("--rehearse", action="store_true", help="tiny shapes on the CPU, to prove the procedure")
    return parser.parse_args()


def describe_machine(*, gpu: bool) -> dict[str, Any]:
    import torch

    if gpu and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; --rehearse runs tiny shapes on the CPU")
    device = torch.cuda.get_device_name() if gpu else "CPU (a rehearsal: the speeds mean nothing)"
    return {"device": device, "cores": os.cpu_count(), "torch": torch.__version__, "python": sys.version.split()[0]}


def wait_while(condition: Callable[[], bool], deadline: float) -> None:
    while condition() and time.monotonic() < deadline:
        time.sleep(0.2)


class Benchmark:
    def __init__(self, setup: Setup, out: Path, machine: dict[str, Any], cleanup: ExitStack) -> None:
        self._setup, self._out, self._machine, self._cleanup = setup, out, machine, cleanup
        self._turns: list[Turn] = []
        self.results: list[Result] = []

    def _model(self, shape: Shape) -> Path:
        # Unsloth picks special cases by words in a model's path.
        return self._setup.scratch / re.sub(r"\W+", "-", shape.name)

    def _turn(self, entry: Entry) -> Turn:
        import inputs

        folder, shape = Path(tempfile.mkdtemp(dir=self._setup.scratch)), entry.shape
        rows = inputs.rows(shape.batches * shape.rows_per_step, shape.row_tokens) * (1 + shape.timed_passes)
        (folder / "source.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        turn = Turn(entry, self._setup, folder, self._model(shape), folder / "source.jsonl")
        self._cleanup.callback(turn.stop)
        return turn

    def prepare(self, entries: list[Entry], deadline: float) -> None:
        """Does at once all that need not have the GPU to itself: imports, compiling and writing the weights."""
        import inputs

        shapes = {entry.shape.name: entry.shape for entry in entries}.values()
        # One layer of the real widths fills the compilers' caches for the whole model.
        compiling: dict[object, Entry] = {}
        for entry in entries:
            if entry.side.program == "tutti" or entry.side in _WARM_UP_PEERS:
                # All warm-ups share the card, so those that would compile the same kernels are one.
                kernels = (entry.side.program, entry.shape.name, entry.method == "QLoRA", "fp8" in entry.side.keys)
                compiling.setdefault(kernels, replace(entry, shape=schedule.stub(entry.shape)))
        for stub in {entry.shape.name: entry.shape for entry in compiling.values()}.values():
            inputs.write_model(self._model(stub), stub)
        warm_ups = [self._turn(entry) for entry in compiling.values()]
        for turn in warm_ups:
            turn.start()
        self._turns = [self._turn(entry) for entry in entries]
        for turn in self._turns:
            turn.preload()
        for shape in shapes:
            inputs.write_model(self._model(shape), shape)
        wait_while(lambda: any(map(Turn.is_training, warm_ups)) or any(map(Turn.is_importing, self._turns)), deadline)
        for turn in warm_ups:
            # With no time left, this only collects how it went.
            self._log(turn, turn.run(0))

    def take_turns(self, deadline: float, longest: float) -> None:
        for turn in self._turns:
            left = deadline - time.monotonic()
            if left < _LAST_SECONDS:
                result = Result(turn.entry.workload, turn.entry.side.name, "not run", "the budget is spent")
            else:
                result = turn.run(min(left, longest), ends_budget=left < longest)
            self.results.append(result)
            print(result.line(), flush=True)
            self._log(turn, result)
            self._save()

    def _log(self, turn: Turn, result: Result) -> None:
        with (self._out / "turns.log").open("a") as log:
            log.write(f"\n===== {result.line()}\n{turn.log()[-100_000:]}")

    def figures(self) -> dict[str, list[figures.Figure]]:
        workloads = results.measured_by_workload(self.results)
        return {workload: list(results.figures(sides)) for workload, sides in workloads.items()}

    def _save(self) -> None:
        ratios = {
            workload: [
                {"name": figure.name, "ratio": figure.values[0], "verdict": figure.verdict()} for figure in found
            ]
            for workload, found in self.figures().items()
        }
        whole = {
            "machine": self._machine,
            "turns": [asdict(result) for result in self.results],
            "ratios": ratios,
            "disagreements": list(results.disagreements(self.results)),
        }
        (self._out / "results.tmp").write_text(json.dumps(whole, indent=1))
        (self._out / "results.tmp").replace(self._out / "results.json")


def main() -> None:
    began, args = time.monotonic(), parse_arguments()
    every = schedule.untimed() if args.unproven else schedule.entries()
    if args.rehearse:
        every = [replace(entry, shape=schedule.tiny(entry.shape)) for entry in every]
    entries = [entry for entry in every if args.only.search(entry.name)]
    if not entries:
        sys.exit(f"--only matches no turn; their names are like '{every[0].name}'")
    if (args.out / "turns.log").exists():
        sys.exit(f"{args.out} holds earlier results; name another folder with --out")
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    # Dozens of processes would otherwise each compile every library's source.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    machine = describe_machine(gpu=not args.rehearse)
    if not args.rehearse and shutil.disk_usage(tempfile.gettempdir()).free < _DISK_GB * 1e9:
        sys.exit(f"the weights need {_DISK_GB} GB in {tempfile.gettempdir()}; set TMPDIR to a larger folder")
    print(machine, flush=True)
    args.out.mkdir(parents=True, exist_ok=True)

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        benchmark = Benchmark(Setup(scratch, args.unsloth.resolve(), gpu=not args.rehearse), args.out, machine, cleanup)
        selftests = Selftests(args.out, _SELFTEST_SHARE * args.seconds, cleanup) if args.unproven else None
        benchmark.prepare(entries, began + _WARM_UP_SHARE * args.seconds)
        # No turn is timed while they use the card.
        problems = selftests.finish() if selftests else []
        print(f"Prepared in {time.monotonic() - began:.0f} s", flush=True)
        benchmark.take_turns(began + args.seconds, _TURN_SHARE * args.seconds)

    for workload, found in benchmark.figures().items():
        print(f"\n{workload}")
        for figure in found:
            print(f"  {figure.name:<62}{figure.values[0]:>6.2f}  {figure.verdict()}".rstrip())
    problems += [result.line() for result in benchmark.results if result.state == "failed"]
    problems += results.disagreements(benchmark.results)
    print(f"\nTook {time.monotonic() - began:.0f} s. Results and logs are in {args.out}.", flush=True)
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
