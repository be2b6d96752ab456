"""What `tutti.log` and `tutti.result` do within a user's script (python/tutti/report.py)."""

import atexit
import functools
import hashlib
import json
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import tutti_trainer
from tutti_trainer.runtime import marker
from tutti_trainer.runtime.agent.spec import ENV_SCRIPT
from tutti_trainer.runtime.tracking import journal
from tutti_trainer.spec import events

_ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = (".safetensors", ".bin")
# What save_pretrained writes. The rest of a folder may be anything, and must not go along to `tutti push`.
_MODEL_FILES = (
    *("config.json", "generation_config.json", "model*.safetensors*", "pytorch_model*.bin*", "adapter_*"),
    *("tokenizer*", "*.model", "*.tiktoken", "vocab.*", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
    *("chat_template*", "*processor_config.json", "modeling_*.py", "configuration_*.py", "tokenization_*.py"),
)
_RESERVED = {*journal.NOT_METRICS, "event", "script", "keep"}


@functools.cache
def reporter() -> "Reporter":
    return Reporter(json.loads(os.environ[ENV_SCRIPT]))


class Reporter:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._folder = settings, Path(settings["output"])
        self._is_first = os.environ.get("RANK", "0") == "0"
        self._has_output = self._has_result = self._warned = False
        self._step: int | None = None
        self._total_steps = 0
        self._values: dict[str, float] = {}
        self._last_steps: dict[str, int] = {}
        self._began = (0.0, 0)
        self._tracker: subprocess.Popen[bytes] | None = None

    def output(self) -> Path:
        if not self._has_output:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._has_output = True
            events.emit("output", path=str(self._folder))
        return self._folder

    def log(self, values: dict[str, float], step: int | None, total_steps: int | None) -> None:
        if reserved := sorted(_RESERVED & values.keys()):
            raise ValueError(f"tutti.log: the name {reserved[0]} is taken; give that metric another")
        if not self._is_first:
            return
        step = (self._step or 0) + 1 if step is None else step
        repeats = any(self._last_steps.get(name, -1) >= step for name in values)
        if step < (self._step or 0) and repeats:
            self._last_steps = {name: min(last, step - 1) for name, last in self._last_steps.items()}
        self._last_steps |= dict.fromkeys(values, step)
        if step < (self._step or 0) and not repeats:
            # Such as the score of an earlier checkpoint. The training itself has not gone back.
            events.emit("metrics", keep=True, step=step, script="late", **values)
            self._track("metrics", step=step, **values)
            return
        if step != self._step:
            self._track_step()
            self._values = {}
        if self._step is None or step < self._step or total_steps not in (None, self._total_steps):
            self._start(step, self._total_steps if total_steps is None else total_steps)
        self._step = step
        self._values |= values
        # An event replaces an earlier one of its step. With `script`, a figure that it lacks is not taken for 0.
        events.emit("metrics", keep=True, step=step, script=True, **self._values)
        if not self._warned and (odd := [name for name, value in values.items() if not math.isfinite(value)]):
            self._warned = True
            events.notice(f"{odd[0]} is {values[odd[0]]} at step {step}; curves leave out such values")
        if math.isfinite(self._values.get("loss", math.nan)):
            began, first = self._began
            left = (time.monotonic() - began) / max(1, step - first) * max(0, self._total_steps - step)
            shown = {name: self._values.get(name) for name in ("loss", "eval_loss", "tokens_per_second")}
            events.emit("progress", keep=False, step=step, seconds_left=left, **shown)

    def _start(self, step: int, total_steps: int) -> None:
        """Readers drop the steps from here on, which a restarted script logs again."""
        self._began, self._total_steps = (time.monotonic(), step), total_steps
        events.emit("start", step=max(0, step - 1), total_steps=total_steps)
        if self._settings.get("tracking") and not self._tracker:
            self._start_tracker()
        self._track("start", step=max(0, step - 1))

    def _start_tracker(self) -> None:
        state = self.output() / ".trackers"
        state.mkdir(exist_ok=True)
        request = {"tracking": self._settings["tracking"], "output": {"dir": str(self._folder)}}
        (state / "request.json").write_text(json.dumps(request))
        # On a cluster this file is in another part of the trainer than the one that Python can run.
        archive = Path(tutti_trainer.__file__).parents[1]
        self._tracker = subprocess.Popen(
            [os.environ.get("TUTTI_TRACKER_PYTHON") or sys.executable, archive, "track", state / "request.json"],
            stdin=subprocess.PIPE,
            env=os.environ | {"TUTTI_RUN": self._settings["name"], "TUTTI_STATE": str(state)},
        )
        atexit.register(self._finish_tracker, self._tracker)

    def _track(self, event: str, **fields: Any) -> None:
        if self._tracker:
            with (self._folder / "events.jsonl").open("a", encoding="utf-8") as file:
                file.write(events.encode(event, **fields) + "\n")

    def _track_step(self) -> None:
        """Only when a step is whole, since some trackers take each step once."""
        if self._values:
            self._track("metrics", step=self._step, **self._values)

    def _finish_tracker(self, tracker: "subprocess.Popen[bytes]") -> None:
        self._track_step()
        if not _is_failing():
            self._track("done", step=self._step)
        # Closing its input asks it to finish.
        with suppress(subprocess.TimeoutExpired):
            tracker.communicate(timeout=journal.CLOSING_SECONDS)

    def result(self, folder: Path, base: str) -> None:
        if not self._is_first:
            return
        files = _model_files(folder)
        if not files:
            raise FileNotFoundError(
                f"tutti.result: {folder} has no model or adapter; first save one there, as save_pretrained does"
            )
        output = self.output()
        if not output.samefile(folder):
            for name in _model_files(output):
                (output / name).unlink()
            for name in files:
                shutil.copyfile(folder / name, output / name)
        base = self._settle_base(base) if _ADAPTER_CONFIG in files else self._origin_of(base)
        sums = {}
        for name in files:
            with (output / name).open("rb") as file:
                sums[name] = hashlib.file_digest(file, "sha256").hexdigest()
        weights = {name: sums[name] for name in files if name.endswith(_WEIGHTS)}
        digest = marker.write(output, files, sums, weights)
        self._has_result = True
        events.emit("result", path=str(output), digest=digest, base=base)

    def result_at_exit(self, folder: Path, base: str) -> None:
        """For the Trainer's callback, which hears of the end of training before the model is saved."""
        folder, base, earlier = folder.absolute(), _absolute(base), _stamps(folder)

        def take() -> None:
            if self._has_result or _is_failing():
                return
            if _stamps(folder) not in (earlier, {}):
                # An adapter names its own base.
                self.result(folder, "" if (folder / _ADAPTER_CONFIG).exists() else base)
            else:
                events.notice("the run has no model; end the script with trainer.save_model(), or tutti.result(FOLDER)")

        # The last to be registered runs first, which is that of the script's last Trainer.
        atexit.register(take)

    def _origin_of(self, model: str) -> str:
        """The model's name for the user, whose folder may have been uploaded."""
        origins = {_absolute(placed): origin for placed, origin in self._settings.get("origins", {}).items()}
        return str(origins.get(_absolute(model), _absolute(model)))

    def _settle_base(self, base: str) -> str:
        """Makes the adapter name its base as the user's machine finds it. Returns "" if only the adapter can say."""
        path = self._folder / _ADAPTER_CONFIG
        config = json.loads(path.read_bytes())
        base = self._origin_of(base or config.get("base_model_name_or_path") or "")
        if base != config.get("base_model_name_or_path"):
            path.write_text(json.dumps(config | {"base_model_name_or_path": base or None}, indent=2))
        return "" if config.get("revision") else base


def _absolute(model: str) -> str:
    """A Hub id stays as it is."""
    return os.path.abspath(model) if os.path.isdir(model) else model


def _is_failing() -> bool:
    """At exit: whether an exception has ended the script."""
    return hasattr(sys, "last_value")


def _model_files(folder: Path) -> list[str]:
    """None, unless the folder has a config and weights."""
    names = sorted({file.name for pattern in _MODEL_FILES for file in folder.glob(pattern) if file.is_file()})
    is_whole = {"config.json", _ADAPTER_CONFIG} & set(names) and any(name.endswith(_WEIGHTS) for name in names)
    return names if is_whole else []


def _stamps(folder: Path) -> dict[str, int]:
    return {name: (folder / name).stat().st_mtime_ns for name in _model_files(folder)}
