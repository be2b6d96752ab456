"""Tells what tutti wrote in an output folder from what others did. Only the first is ever removed."""

import tempfile
from pathlib import Path

from tutti_trainer.protocol import events
from tutti_trainer.training import commit

JOURNAL = "events.jsonl"


def is_model_config(path: Path) -> bool:
    """A recipe may be named config.json too."""
    try:
        return b'"model_type"' in path.read_bytes()
    except OSError:
        return False


def is_journal(path: Path) -> bool:
    """So is an empty file, which a full disk leaves."""
    with path.open("rb") as file:
        return events.START.encode().startswith(file.read(len(events.START)))


def set_aside(paths: list[Path], why: str = "tutti did not write them") -> None:
    """Moves files of one folder that are in a run's way into a new folder beside them."""
    if not paths:
        return
    shelter = Path(tempfile.mkdtemp(prefix="replaced-", dir=paths[0].parent))
    commit.apply_umask([shelter])
    for path in paths:
        path.rename(shelter / path.name)
    events.notice(f"moved to {shelter}, as {why}: {', '.join(path.name for path in paths)}")


def remove_checkpoints(folder: Path, checkpoints: list[Path]) -> None:
    """Call it while the folder still has the earlier run's journal, which lists LLaMA-Factory's checkpoints."""
    journal = folder / JOURNAL
    lines = journal.read_text(errors="replace").splitlines() if journal.exists() else []
    saved = {f"checkpoint-{e['step']}" for e in map(events.decode, lines) if e and e["event"] == "checkpoint"}
    for path in checkpoints:
        if path.name in saved or (path / commit.MANIFEST).exists() or commit.unfinished(path).exists():
            commit.discard(path)
    set_aside([path for path in checkpoints if path.exists()])
