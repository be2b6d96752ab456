"""Tells what tutti wrote in an output folder from what others did. Only the first is ever removed."""

import tempfile
from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import commit
from tutti_trainer.spec import events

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


def events_in(folder: Path) -> list[dict[str, Any]]:
    journal = folder / JOURNAL
    lines = journal.read_text(errors="replace").splitlines() if journal.exists() else []
    return list(filter(None, map(events.decode, lines)))


def remove_checkpoints(folder: Path, checkpoints: list[Path]) -> None:
    """Call it while the folder still has the earlier run's journal, which lists LLaMA-Factory's checkpoints."""
    saved = {f"checkpoint-{event['step']}" for event in events_in(folder) if event["event"] == "checkpoint"}
    for path in checkpoints:
        if path.name in saved or (path / commit.MANIFEST).exists() or commit.unfinished(path).exists():
            commit.discard(path)
    set_aside([path for path in checkpoints if path.exists()])
