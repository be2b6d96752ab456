"""One side's process: started early where it can be, run against a deadline, and never left behind."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import inputs
import workload
from results import Result
from schedule import DECODER, Entry, Keys

_GPU_PEER = str(Path(__file__).with_name("gpu_peer.py"))
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "USE_HUB_KERNELS": "0",
    "DO_NOT_TRACK": "1",
    "UNSLOTH_DISABLE_STATISTICS": "1",
    "UNSLOTH_AUTO_INSTALL": "0",
}


@dataclass(frozen=True)
class Setup:
    scratch: Path
    # The folder of Unsloth and the libraries that it needs in other releases.
    unsloth: Path
    gpu: bool

    def environment(self, folder: Path, program: str) -> dict[str, str]:
        env = workload.environment(folder, threads=4 if self.gpu else 1) | _OFFLINE
        env |= {"HF_HOME": str(folder / "hub"), "PYTHONUNBUFFERED": "1", "TUTTI_DATA_CACHE_GIB": "0"}
        # What the warm-up compiles must reach the turns, and each has a temporary folder of its own.
        env["TRITON_CACHE_DIR"] = str(self.scratch / "triton")
        env["TORCHINDUCTOR_CACHE_DIR"] = str(self.scratch / "inductor")
        path = [str(Path(workload.PEER).parent), *env.get("PYTHONPATH", "").split(os.pathsep)]
        if program == "Unsloth":
            path.insert(0, str(self.unsloth))
        if program == DECODER.program:
            path.append(str(workload.ROOT / "trainer"))
        if program != "tutti":
            env["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        if not self.gpu:
            env["CUDA_VISIBLE_DEVICES"] = ""
            # Liger's kernels then run in the interpreter, and Unsloth imports what it would for a GPU.
            env |= {"TRL": {"TRITON_INTERPRET": "1"}, "Unsloth": {"UNSLOTH_ALLOW_CPU": "1"}}.get(program, {})
        return env


class Turn:
    def __init__(self, entry: Entry, setup: Setup, folder: Path, model: Path, rows: Path) -> None:
        self.entry, self._folder, self._log = entry, folder, folder / "log"
        self._process: subprocess.Popen[bytes] | None = None
        keys: Keys = entry.keys(gpu=setup.gpu) | {"model_name_or_path": str(model)}
        steps = entry.shape.steps
        recipe = workload.write_recipe(folder, rows, steps, rows=steps * entry.shape.rows_per_step, **keys)
        if objective := keys.get("tutti", {}).get("objective"):
            data = Path(json.loads(recipe.read_text())["dataset_name"])
            chats = [json.loads(line) for line in data.read_text().splitlines()]
            data.write_text("".join(json.dumps(row) + "\n" for row in inputs.for_objective(chats, objective)))
        self._environment = setup.environment(folder, entry.side.program)
        if entry.side.program == "tutti":
            given = {key: value for key, value in json.loads(recipe.read_text()).items() if value is not None}
            recipe.write_text(json.dumps(given))
            self._command = [workload.TUTTI, "run", "--procs=1", str(recipe)]
        else:
            self._command = [sys.executable, _GPU_PEER, entry.side.program, str(recipe)]

    def _spawn(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            with self._log.open("w") as log:
                self._process = subprocess.Popen(
                    self._command,
                    env=self._environment,
                    cwd=self._folder,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                )
        return self._process

    def preload(self) -> None:
        """A peer's imports take as long as its steps, so it does them beforehand and then sleeps."""
        if self.entry.side.program != "tutti":
            self._spawn()

    def is_importing(self) -> bool:
        return self._is_alive() and not workload.events(self._folder, "ready")

    def start(self) -> None:
        pipe = self._spawn().stdin
        if pipe and not pipe.closed:
            with suppress(BrokenPipeError), pipe:
                pipe.write(b"\n")

    def is_training(self) -> bool:
        return self._is_alive() and not any(workload.events(self._folder, kind) for kind in ("done", "skipped"))

    def _is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        """Returns when the processes are gone, and their GPU memory with them."""
        if self._process is None:
            return
        processes = list(workload.processes(self._folder))
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(int(process.name), signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        patience = time.monotonic() + 10
        while any(map(_holds_memory, processes)) and time.monotonic() < patience:
            time.sleep(0.05)
        self._process = None

    def run(self, seconds: float, *, ends_budget: bool = False) -> Result:
        """A side that had only the rest of the budget, and not a whole turn, has not failed by running out of time."""
        began = time.monotonic()
        self.start()
        while self.is_training() and time.monotonic() < began + seconds:
            time.sleep(0.2)
        overran = self.is_training()
        self.stop()
        kinds = ("ready", "start", "notice", "metrics", "skipped", "done")
        events = {kind: workload.events(self._folder, kind) for kind in kinds}
        failure = f"stopped at its deadline of {seconds:.0f} s" if overran else cause(self.log())
        result = Result.of(self.entry, events, failure, seconds=time.monotonic() - began)
        if overran and ends_budget and result.state == "failed":
            result.state, result.cause = "not run", f"the budget ended after {len(result.steps)} steps"
        return result

    def log(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""


def _holds_memory(process: Path) -> bool:
    try:
        return "State:\tZ" not in (process / "status").read_text()
    except OSError:
        return False


def cause(log: str) -> str:
    """tutti's error or Python's last exception, or else the last lines."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"error: |[\w.]*(Error|Exception)\b", line)]
    return " ".join(raised[-1:] or lines[-3:])[:400] or "it ended without a word, as a killed process does"
