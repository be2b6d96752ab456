"""Asks models: a run's name, a folder, a Hub id, and for `eval` and `predict` a GGUF or an API's URL."""

import atexit
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from tutti import _command, _inputs
from tutti._command import Flag
from tutti.results import Evaluation, Record, Table

Model: TypeAlias = str | os.PathLike[str]
# A file, a list of dicts, a DataFrame or a Dataset.
Rows: TypeAlias = str | os.PathLike[str] | Iterable[Any]
Metric: TypeAlias = str | Callable[..., Any]


def _named(model: Model) -> str:
    # Path("./first") loses its dot, and would be taken for a run.
    return model if isinstance(model, str) else os.path.abspath(model)


def eval(*models: Model, data: Rows | None = None, metrics: Sequence[Metric] = (), **flags: Flag) -> Evaluation:
    """Scores the models and their base model on `data`, by default the held-out rows. A metric may be a function."""
    with _inputs.temporary() as inputs:
        flags["data"] = None if data is None else inputs.rows(data, "data")
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        flags["metrics"] = [metric if isinstance(metric, str) else inputs.function(metric) for metric in listed]
        return Evaluation(_command.call("eval", "--", *map(_named, models), **flags))


def predict(model: Model, rows: Rows, **flags: Flag) -> Table[dict[str, Any]]:
    """Returns the rows in order, each with its `prediction`."""
    with _inputs.temporary() as inputs:
        words = ["--", _named(model), inputs.rows(rows, "rows")]
        with _command.Command("predict", words, flags) as command:
            return Table(map(json.loads, command.lines()))


def chat(model: Model, prompt: str, **flags: Flag) -> Record:
    """Returns the `answer`, with its `reasoning` and `content`. Each call loads the model; see `predict`."""
    return Record(_command.call("chat", "--", _named(model), prompt, **flags))


class Server:
    """An OpenAI-compatible API. One on this machine ends with this process; one on a cluster stays until `stop`."""

    def __init__(self, models: Sequence[str], flags: Mapping[str, Flag]) -> None:
        self._models, self._flags = models, flags
        self._command = _command.Command("serve", models, {**flags, "output": "json"}, tied=True)
        text = ""
        try:
            for line in self._command.lines():
                text += line
                if line == "}\n":
                    break
        except BaseException:
            self._command.stop()
            raise
        atexit.register(self._command.stop)
        endpoint = json.loads(text)
        self.url: str = endpoint["url"]
        self.models: list[str] = endpoint["models"]

    def stop(self) -> None:
        self._command.stop()
        atexit.unregister(self._command.stop)
        if self._flags.get("on") == "k8s":
            _command.text("serve", *self._models, **self._flags, delete=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<tutti.Server of {', '.join(self.models)} at {self.url}>"


def serve(*models: Model, **flags: Flag) -> Server:
    """Returns when the server answers."""
    return Server([_named(model) for model in models], flags)
