"""Sends a run's metrics to its trackers until stdin closes. It is a process apart, so that it cannot slow training."""

import importlib
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tutti_trainer.runtime.tracking import journal
from tutti_trainer.runtime.tracking.relay import PACE_SECONDS, Job, Relay, State, Tracker
from tutti_trainer.spec import events, fast_start

_TITLES = {"tensorboard": "TensorBoard", "aim": "Aim", "mlflow": "MLflow", "wandb": "Weights & Biases"}
# Only these parts of the recipe leave the process.
_SETTINGS = ("model", "lora", "data", "optimizer", "train", "fsdp")
# The agent waits 20 seconds.
_LAST_SECONDS = 17.0


def main(request: dict[str, Any]) -> None:
    # A signal to the whole group stops the trainer, whose last steps are still to come.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    closing = threading.Event()
    threading.Thread(target=_await_end_of_input, args=(closing,), daemon=True).start()

    tracking, output = request.get("tracking") or {}, Path(request["output"]["dir"])
    before = journal.read(output / "events.jsonl", journal.Cursor()).cursor
    # One by one, since they share packages, and while the model loads. A relay reports what fails here.
    for kind in _TITLES.keys() & tracking.keys():
        with suppress(Exception), fast_start.importing():
            _module(kind)
    _await_training(output / "events.jsonl", before, closing)
    name = tracking.get("run_name") or os.environ.get("TUTTI_RUN") or output.name
    sections = ("model", "factory") if "factory" in request else _SETTINGS
    settings = {key: request[key] for key in sections if request.get(key)}
    relays = []
    for kind, title in _TITLES.items():
        if kind in tracking:
            job = Job(name, output, tracking[kind], settings, State(Path(os.environ["TUTTI_STATE"], f"{kind}.json")))
            relays.append(Relay(title, _connector(kind), job, closing))
            relays[-1].start()

    closing.wait()
    deadline = time.monotonic() + _LAST_SECONDS
    for relay in relays:
        relay.join(max(0.0, deadline - time.monotonic()))
        if not relay.complete:
            events.notice(f"{relay.title} may lack some steps; `tutti metrics` has them all")
    # The trackers' own exit handlers would wait for a server that is gone.
    os._exit(0)


def _await_end_of_input(closing: threading.Event) -> None:
    while os.read(0, 4096):
        pass
    closing.set()


def _await_training(path: Path, before: journal.Cursor, closing: threading.Event) -> None:
    """What the journal holds at first may be an earlier run's, until the trainer has replaced or rewound it."""
    while not closing.wait(PACE_SECONDS):
        news = journal.read(path, before)
        if news.rewind is not None or news.metrics or news.done:
            return


def _module(kind: str) -> Any:
    return importlib.import_module(f"tutti_trainer.runtime.tracking.to_{kind}")


def _connector(kind: str) -> Callable[[Job], Tracker]:
    return lambda job: _module(kind).Tracker(job)
