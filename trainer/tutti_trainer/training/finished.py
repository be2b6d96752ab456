"""What makes a folder a finished model, whichever trainer wrote it."""

import json
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from safetensors import safe_open

from tutti_trainer.coordination.store import RankView
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Output
from tutti_trainer.protocol.errors import InputError
from tutti_trainer.tracking import journal as journals
from tutti_trainer.training import belongings, commit

# The marker that fms-hf-tuning's users wait for. Beside the model, it lists the files for `tutti export`.
COMPLETE = ".complete"
# Lists tutti's files while one result is replacing another.
_INCOMPLETE = ".incomplete"
_MODEL_MARKERS = (COMPLETE, "adapter_config.json", "model.safetensors")
# The files that loaders go by, in place of which those of an earlier result would be loaded.
LOADED = ("adapter_config.json", "adapter_model.*", "config.json", "model.safetensors*", "model-*-of-*.safetensors")


def open_output(output: Output, *, restarted: bool, rank: int) -> None:
    """Makes the folder, in which this run's events are kept. An earlier run's stay until `events.release`."""
    journal = Path(output.dir, belongings.JOURNAL)
    if not restarted:
        _guard(output)
    if journal.exists() and not belongings.is_journal(journal):
        raise InputError(
            f"{journal} is not tutti's, and a run writes a file of that name", "Choose another output_dir."
        )
    lost = restarted and not (journal.exists() or output.mirror or commit.checkpoints_in(journal.parent))
    journal.parent.mkdir(parents=True, exist_ok=True)
    events.keep_in(journal, hold=output.overwrite and not (restarted or output.resume) and rank == 0)
    if lost:
        events.notice(f"the output folder {output.dir} was deleted or emptied, so training starts again from step 0")
    if restarted and rank == 0:
        _repeat_metrics(journal)


def _repeat_metrics(journal: Path) -> None:
    """Lines die with a killed agent, and the steps before a checkpoint are not taken again. Readers drop repeats."""
    relayed = RankView().relayed_step()
    for event in journals.read(journal, journals.Cursor()).metrics:
        if event["step"] > relayed:
            print(json.dumps(event), flush=True)


def _guard(output: Output) -> None:
    """On a cluster this is the first look at the folder; locally, Go has made the same check."""
    folder = Path(output.model_dir)
    continues = output.resume and any(Path(output.dir).glob("checkpoint-*"))
    taken = any((folder / name).exists() for name in _MODEL_MARKERS) or belongings.is_model_config(
        folder / "config.json"
    )
    if taken and not (output.overwrite or continues):
        hint = "Choose another folder, or set overwrite_output_dir: true."
        raise InputError(f"{output.model_dir} already holds a finished model", hint)


def loaded_in(folder: Path) -> set[Path]:
    found = {file for pattern in LOADED for file in folder.glob(pattern)}
    return {file for file in found if file.name != "config.json" or belongings.is_model_config(file)}


def _listed_in(marker: Path) -> list[str]:
    try:
        return list(json.loads(marker.read_text())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return []


def files_of(folder: Path) -> list[str]:
    """Those of the result that tutti has written there, or is replacing."""
    return _listed_in(folder / COMPLETE) + _listed_in(folder / _INCOMPLETE)


def clear(folder: Path, incoming: Iterable[str]) -> None:
    """Makes way for files of these names or patterns. What tutti did not write is set aside."""
    incoming = list(incoming)
    own = files_of(folder)
    loaded = loaded_in(folder)
    in_the_way = loaded | {file for pattern in incoming for file in folder.glob(pattern)}
    # A marker is a file like any other, so its names are only compared with what lies in the folder.
    ours = {file for file in folder.iterdir() if any(fnmatchcase(file.name, name.split("/")[0]) for name in own)}
    ours -= {folder / "config.json"} - loaded
    belongings.set_aside(sorted(in_the_way - ours))
    (folder / _INCOMPLETE).write_text(json.dumps({"files": own + incoming}))
    (folder / COMPLETE).unlink(missing_ok=True)
    for file in ours:
        if not file.is_dir():
            file.unlink()
        elif file in in_the_way:
            commit.discard(file)


def mark(output: Output, files: list[str]) -> None:
    commit.apply_umask(Path(output.model_dir, name) for name in files)
    Path(output.dir, COMPLETE).touch()
    marker = {"format": 1, "files": files, "run": os.environ.get("TUTTI_JOB_UID", "")}
    Path(output.model_dir, COMPLETE).write_text(json.dumps(marker))
    Path(output.model_dir, _INCOMPLETE).unlink(missing_ok=True)


def verify_adapter(folder: Path, shapes: list[list[int]]) -> None:
    """Reopens the file, because peft loads an incomplete adapter with only a warning."""
    with safe_open(folder / "adapter_model.safetensors", "pt") as file:
        names = list(file.keys())
        if sorted(file.get_slice(name).get_shape() for name in names) != sorted(shapes):
            raise RuntimeError(f"the saved adapter has {len(names)} tensors that are not the {len(shapes)} trained")
        updates = [name for name in names if "lora_B" in name or "lora_embedding" in name]
        if updates and not any(file.get_tensor(name).any() for name in updates):
            events.notice("the adapter changes nothing: the learning rate was 0 at every step (warm-up starts at 0)")
