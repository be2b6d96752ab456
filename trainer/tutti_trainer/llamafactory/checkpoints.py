"""Tells LLaMA-Factory's whole checkpoints from cut-off ones, since it writes them in place. Only rank 0 uses this."""

from pathlib import Path

from tutti_trainer.coordination.store import RankView
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Output
from tutti_trainer.protocol.errors import InputError
from tutti_trainer.training import commit
from tutti_trainer.transfer.mirror import Mirror

# A checkpoint that tutti asked for, on time or on a request to stop.
_INTERIM = ".interim"


class Checkpoints:
    def __init__(self, output: Output) -> None:
        self._output, self._folder = output, Path(output.dir)
        self._mirror = Mirror(output.mirror) if output.mirror else None

    def _unfinished(self, path: Path) -> Path:
        return path.with_name(f".{path.name}.unfinished")

    def choose(self, *, restarted: bool) -> str:
        """The checkpoint to resume from, or "". A restarted run prefers its own."""
        resume = self._output.resume
        if restarted and self._mirror:
            self._mirror.get(self._folder)
        existing = commit.checkpoints_in(self._folder)
        own = existing if restarted or resume in ("auto", "latest") else []
        named = [Path(resume)] if resume not in ("", "auto", "latest") else []
        for path in own + named:
            if (path / "trainer_state.json").exists() and not self._unfinished(path).exists():
                return str(path)
            events.notice(f"{path} is skipped: it was not saved to the end")
        if named or (resume == "latest" and not restarted):
            raise InputError(f"{named[0] if named else self._folder} holds no whole checkpoint of LLaMA-Factory")
        if existing and not (own or self._output.overwrite):
            raise InputError(f"{self._folder} holds checkpoints", "Set resume_from_checkpoint or overwrite_output_dir.")
        return ""

    def start_afresh(self) -> None:
        """An earlier run's checkpoints would pass for this run's after a restart."""
        if self._output.overwrite:
            for path in commit.checkpoints_in(self._folder):
                commit.discard(path)

    def begin(self, step: int) -> None:
        RankView().check()
        self._unfinished(self._folder / f"checkpoint-{step}").touch()

    def seal(self, step: int, *, interim: bool, best: str | None) -> Path:
        path = self._folder / f"checkpoint-{step}"
        if interim:
            (path / _INTERIM).touch()
        else:
            (path / _INTERIM).unlink(missing_ok=True)
        for file in [*path.rglob("*"), path]:
            commit.sync(file)
        self._unfinished(path).unlink(missing_ok=True)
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
