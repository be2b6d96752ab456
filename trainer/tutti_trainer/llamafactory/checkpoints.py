"""Tells LLaMA-Factory's whole checkpoints from cut-off ones, since it writes them in place. Only rank 0 uses this."""

import json
from pathlib import Path
from typing import Any

from tutti_trainer.coordination.store import RankView
from tutti_trainer.model import identity
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import InputError
from tutti_trainer.training import belongings, commit
from tutti_trainer.transfer.mirror import Mirror

# A checkpoint that tutti asked for, on time or on a request to stop.
_INTERIM = ".interim"
_PIN = "tutti_base.json"


class Checkpoints:
    def __init__(self, recipe: Recipe) -> None:
        output, self._model = recipe.output, recipe.model
        self._pin: identity.Pin = {}
        self._output, self._folder = output, Path(output.dir)
        self._mirror = Mirror(output.mirror) if output.mirror else None

    def choose(self, *, restarted: bool) -> str:
        """The checkpoint to resume from, or "". A restarted run prefers its own."""
        resume = self._output.resume
        if restarted and self._mirror:
            self._mirror.get(self._folder)
        existing = commit.checkpoints_in(self._folder)
        own = existing if restarted or resume in ("auto", "latest") else []
        named = [Path(resume)] if resume not in ("", "auto", "latest") else []
        for path in own + named:
            if (path / "trainer_state.json").exists() and not commit.unfinished(path).exists():
                return str(path)
            events.notice(f"{path} is skipped: it was not saved to the end")
        if named or (resume == "latest" and not restarted):
            raise InputError(f"{named[0] if named else self._folder} holds no whole checkpoint of LLaMA-Factory")
        if existing and not (own or self._output.overwrite):
            raise InputError(
                f"{self._folder} holds checkpoints", "Set resume_from_checkpoint: auto. " + commit.START_AFRESH
            )
        return ""

    def start_afresh(self) -> None:
        """An earlier run's checkpoints would pass for this run's after a restart."""
        if self._output.overwrite:
            belongings.remove_checkpoints(self._folder)
        events.release()

    def pin_base(self, arguments: dict[str, Any]) -> None:
        """For when the model is loaded. Checkpoints of earlier releases have no pin to check."""
        adapters = [name.strip() for name in (arguments.get("adapter_name_or_path") or "").split(",")]
        self._pin = identity.of(self._model, adapters)
        if (resume := arguments["resume_from_checkpoint"]) and Path(resume, _PIN).exists():
            identity.check(Path(resume), json.loads(Path(resume, _PIN).read_text()), self._pin, self._model)

    def begin(self, step: int) -> None:
        RankView().check()
        commit.unfinished(self._folder / f"checkpoint-{step}").touch()

    def seal(self, step: int, *, interim: bool, best: str | None) -> Path:
        path = self._folder / f"checkpoint-{step}"
        if interim:
            (path / _INTERIM).touch()
        else:
            (path / _INTERIM).unlink(missing_ok=True)
        (path / _PIN).write_text(json.dumps(self._pin))
        commit.apply_umask(path.rglob("*"))
        for file in [*path.rglob("*"), path]:
            commit.sync(file)
        commit.unfinished(path).unlink(missing_ok=True)
        if self._mirror:
            self._mirror.put(path)
        # LLaMA-Factory's own pruning would count interim checkpoints, and come before this one is whole.
        existing = commit.checkpoints_in(self._folder)
        older = existing[existing.index(path) :]
        scheduled = [p for p in older if not (p / _INTERIM).exists()]
        kept = {path, Path(best or path), *scheduled[: self._output.keep_checkpoints or None]}
        for surplus in set(older) - kept:
            commit.discard(surplus)
        return path

    def finish(self) -> str:
        """Removes the interim checkpoints, and returns the latest of the others."""
        for path in commit.checkpoints_in(self._folder):
            if (path / _INTERIM).exists():
                commit.discard(path)
        return next(map(str, commit.checkpoints_in(self._folder)), "")
