"""Starts runs and looks at them. Further keywords are the command's flags: max_tokens=9 is --max-tokens 9."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from tutti import _command, _inputs, _progress, models
from tutti._command import Flag, Word
from tutti.errors import Error, RunError, UsageError, WaitTimeoutError
from tutti.recipe import Recipe
from tutti.results import Evaluation, Record, Status, Table

File: TypeAlias = str | os.PathLike[str]
Target: TypeAlias = Literal["local", "k8s", "ray"]

# The flags that a later command needs in order to find the run.
_WHERE = ("on", "address", "namespace", "kubeconfig", "context", "server", "token", "certificate_authority")
_LISTED = ("name", "target", "state", "step", "total_steps", "loss", "eval_loss", "created")


class Run:
    """A run on any target. It holds only the name and the place, and goes on whatever happens to this process."""

    def __init__(self, name: str, where: Mapping[str, Flag]) -> None:
        self.name = name
        self._where: dict[str, Any] = {flag: where[flag] for flag in _WHERE if flag in where}

    def __repr__(self) -> str:
        return f"tutti.get({self.name!r})"

    def _call(self, command: str, /, *words: Word, **flags: Flag) -> Any:
        return _command.call(command, "--", self.name, *words, **self._where | flags)

    def status(self) -> Status:
        return Status(self._call("status"))

    def wait(self, timeout: float | None = None) -> Status:
        """Shows the progress until the run ends, and raises RunError unless it succeeded.

        An interrupt, or the end of `timeout` in seconds, leaves the run alive.
        """
        progress = _progress.Progress() if _progress.in_notebook() else None
        flags = {**self._where, "follow": True, "output": "jsonl", "no_bar": bool(progress)}
        if timeout is not None:
            # To the command, 0 means for ever.
            flags["timeout"] = f"{max(timeout, 0.001):f}s"
        status = Status()
        try:
            with _command.Command("wait", ["--", self.name], flags) as command:
                for line in command.lines():
                    status = Status(json.loads(line))
                    if progress:
                        progress.show(status)
        except Error as error:
            if status.state in ("Failed", "Suspended"):
                raise RunError(str(error), status) from None
            if timeout is not None and str(error).startswith(f"{self.name} is still "):
                raise WaitTimeoutError(str(error)) from None
            raise
        return status

    def metrics(self) -> Table[dict[str, float]]:
        """A dict for each logged step."""
        return Table(self._call("metrics"))

    def logs(self, rank: int | None = None) -> str:
        return _command.text("logs", "--", self.name, rank=rank, **self._where)

    def suspend(self) -> Status:
        """Saves a checkpoint, and returns when the run has stopped."""
        return Status(self._call("suspend"))

    def resume(self, *, nodes: int | None = None, procs: int | None = None) -> Self:
        """Continues a suspended or failed run, and returns at once."""
        self._call("resume", nodes=nodes, procs=procs, detach=True)
        return self

    def delete(self, *, purge: bool = False) -> None:
        """Stops the run and removes its record. `purge` also removes an output folder that tutti chose."""
        print(_command.text("delete", "--", self.name, purge=purge, **self._where), end="")

    def eval(
        self, data: models.Rows | None = None, *, metrics: Sequence[models.Metric] = (), **flags: Flag
    ) -> Evaluation:
        """Scores the model and its base model on `data`, by default the held-out rows."""
        return models.eval(self.name, data=data, metrics=metrics, **self._where | flags)

    def predict(self, rows: models.Rows, **flags: Flag) -> Table[dict[str, Any]]:
        """Returns the rows in order, each with its `prediction`."""
        return models.predict(self.name, rows, **self._where | flags)

    def chat(self, prompt: str, **flags: Flag) -> Record:
        return models.chat(self.name, prompt, **self._where | flags)

    def serve(self, **flags: Flag) -> models.Server:
        """Serves on this machine, or with on="k8s" in the cluster."""
        return models.serve(self.name, **{**self._where, "on": None, **flags})

    def export(self, folder: File, *, merge: bool = False, **flags: Flag) -> Path:
        """Writes the adapter, the merged model or with format="gguf" a GGUF to a new folder."""
        return Path(self._call("export", folder, merge=merge, **flags)["dir"])

    def push(self, destination: str, **flags: Flag) -> Record:
        """Sends the model to hf://, oci:// or s3://."""
        return Record(self._call("push", destination, **flags))


def run(
    what: File | Sequence[File] | Recipe | Mapping[str, Any] | Callable[..., object],
    /,
    *,
    name: str | None = None,
    on: Target | None = None,
    nodes: int | None = None,
    procs: int | None = None,
    gpus: int | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    packages: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    set: Mapping[str, Any] | None = None,
    **flags: Flag,
) -> Run:
    """Starts a recipe (a file or a dict), a script, manifests or a function, and returns at once.

    Each rank calls a function with `args` and `kwargs`, and a script gets `args`. `set` overrides a recipe's keys.
    """
    inputs = _inputs.kept()
    if isinstance(args, str | Mapping):
        raise UsageError("args must be a list; for one argument, write args=[value]")
    if callable(what):
        script, *arguments = inputs.script(what, args, kwargs or {})
        words: list[Word] = [script, "--", *arguments]
    elif kwargs:
        raise UsageError("kwargs is for a function; give a script args, and change a recipe with set")
    else:
        words = [*_files(what, inputs), "--", *args]
    flags |= {"name": name, "on": on, "nodes": nodes, "procs": procs, "gpus": gpus, "packages": packages, "env": env}
    if flags.get("dry_run"):
        raise UsageError("dry_run starts no run; use tutti.check, or the command `tutti run --dry-run`")
    try:
        return Run(_command.call("run", *words, set=inputs.overrides(set), detach=True, **flags)["name"], flags)
    except UsageError as error:
        for key in flags.keys() & Recipe.__annotations__.keys():
            if str(error).startswith(f"unknown flag: --{key.replace('_', '-')}\n"):
                raise UsageError(f"{key} is a key of the recipe; give it there, or as set={{{key!r}: ...}}") from None
        raise


def _files(what: File | Sequence[File] | Mapping[str, Any], inputs: _inputs.Inputs) -> list[Word]:
    if isinstance(what, Mapping):
        return [inputs.recipe(what)]
    files: Sequence[Any] = what if isinstance(what, list | tuple) else [what]
    if others := [type(file).__name__ for file in files if not isinstance(file, str | os.PathLike)]:
        raise UsageError(f"expected a file or a recipe as a dict, found a {others[0]}; rows go under dataset_name")
    return [f"./{file}" if file.startswith("-") else file for file in map(os.fspath, files)]


def get(name: str, *, on: Target | None = None, **where: Flag) -> Run:
    """Finds a run, whoever started it."""
    return Run(_command.call("status", "--", name, on=on, **where)["name"], {"on": on, **where})


def ls(*, on: Target | None = None, **where: Flag) -> Table[Status]:
    """The runs, oldest first."""
    return Table(map(Status, _command.call("ls", on=on, **where)), _LISTED)


def preview(
    recipe: File | Recipe | Mapping[str, Any], /, *, rows: int = 3, set: Mapping[str, Any] | None = None, **flags: Flag
) -> Table[dict[str, Any]]:
    """Checks every row, and returns the first as the model sees them: the `text`, and its `trained` parts."""
    with _inputs.temporary() as inputs:
        return Table(_command.call("preview", *_files(recipe, inputs), rows=rows, set=inputs.overrides(set), **flags))


def check(
    what: File | Sequence[File] | Recipe | Mapping[str, Any], /, *, set: Mapping[str, Any] | None = None, **flags: Flag
) -> Record:
    """Looks for mistakes and estimates memory. It returns the report, or raises the errors among its findings."""
    text = ""
    with _inputs.temporary() as inputs:
        flags |= {"set": inputs.overrides(set), "output": "json"}
        try:
            with _command.Command("check", _files(what, inputs), flags) as command:
                for line in command.lines():
                    text += line
        except Error as error:
            findings = json.loads(text)["findings"] if text else []
            found = [finding["message"] for finding in findings if finding["severity"] == "error"]
            raise type(error)("\n".join([str(error), *found])) from None
    return Record(json.loads(text))
