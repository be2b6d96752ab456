"""What makes a folder a finished model, whichever trainer wrote it."""

import json
import os
from pathlib import Path

from safetensors import safe_open

from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Output
from tutti_trainer.protocol.errors import InputError

# The marker that fms-hf-tuning's users wait for. Beside the model, it lists the files for `tutti export`.
COMPLETE = ".complete"
_MODEL_MARKERS = (COMPLETE, "adapter_config.json", "config.json")
# The files that loaders go by, in place of which those of an earlier result would be loaded.
LOADED = ("adapter_config.json", "adapter_model.*", "config.json", "model.safetensors*", "model-*-of-*.safetensors")


def open_output(output: Output, *, restarted: bool, rank: int) -> None:
    """Makes the folder, in which this run's events are kept from now on."""
    journal = Path(output.dir, "events.jsonl")
    if not restarted:
        _guard(output)
    journal.parent.mkdir(parents=True, exist_ok=True)
    if output.overwrite and not (restarted or output.resume) and rank == 0:
        journal.unlink(missing_ok=True)
    events.keep_in(journal)


def _guard(output: Output) -> None:
    """On a cluster this is the first look at the folder; locally, Go has made the same check."""
    continues = output.resume and any(Path(output.dir).glob("checkpoint-*"))
    if not (output.overwrite or continues) and any(Path(output.model_dir, name).exists() for name in _MODEL_MARKERS):
        hint = "Choose another folder, or set overwrite_output_dir: true."
        raise InputError(f"{output.model_dir} already holds a finished model", hint)


def clear(folder: Path) -> None:
    for pattern in (COMPLETE, *LOADED):
        for stale in folder.glob(pattern):
            stale.unlink()


def mark(output: Output, files: list[str]) -> None:
    Path(output.dir, COMPLETE).touch()
    marker = {"format": 1, "files": files, "run": os.environ.get("TUTTI_JOB_UID", "")}
    Path(output.model_dir, COMPLETE).write_text(json.dumps(marker))


def verify_adapter(folder: Path, shapes: list[list[int]]) -> None:
    """Reopens the file, because peft loads an incomplete adapter with only a warning."""
    with safe_open(folder / "adapter_model.safetensors", "pt") as file:
        names = list(file.keys())
        if sorted(file.get_slice(name).get_shape() for name in names) != sorted(shapes):
            raise RuntimeError(f"the saved adapter has {len(names)} tensors that are not the {len(shapes)} trained")
        updates = [name for name in names if "lora_B" in name or "lora_embedding" in name]
        if updates and not any(file.get_tensor(name).any() for name in updates):
            events.notice("the adapter changes nothing: the learning rate was 0 at every step (warm-up starts at 0)")
