"""What makes a folder a finished model, whichever trainer wrote it."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from safetensors import safe_open

from tutti_trainer.checkpoint import commit, output_files
from tutti_trainer.data import cache
from tutti_trainer.model import identity
from tutti_trainer.runtime import marker
from tutti_trainer.runtime.marker import COMPLETE, INCOMPLETE
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Output
from tutti_trainer.spec.errors import InputError

# The files that loaders go by, in place of which those of an earlier result would be loaded.
LOADED = ("adapter_config.json", "adapter_model.*", "config.json", "model.safetensors*", "model-*-of-*.safetensors")


def loaded_in(folder: Path) -> set[Path]:
    found = {file for pattern in LOADED for file in folder.glob(pattern)}
    return {file for file in found if file.name != "config.json" or output_files.is_model_config(file)}


def _listed_in(path: Path) -> list[str]:
    files = marker.read(path).get("files")
    return files if isinstance(files, list) else []


def files_of(folder: Path) -> list[str]:
    """Those of the result that tutti has written there, or is replacing."""
    return _listed_in(folder / COMPLETE) + _listed_in(folder / INCOMPLETE)


def clear(folder: Path, incoming: Iterable[str]) -> None:
    """Makes way for files of these names or patterns. What tutti did not write is set aside."""
    incoming = list(incoming)
    own = files_of(folder)
    loaded = loaded_in(folder)
    in_the_way = loaded | {file for pattern in incoming for file in folder.glob(pattern)}
    # A marker is a file like any other, so its names are only compared with what lies in the folder.
    ours = {file for file in folder.iterdir() if any(fnmatchcase(file.name, name.split("/")[0]) for name in own)}
    ours -= {folder / "config.json"} - loaded
    output_files.set_aside(sorted(in_the_way - ours))
    (folder / INCOMPLETE).write_text(json.dumps({"files": own + incoming}))
    (folder / COMPLETE).unlink(missing_ok=True)
    for file in ours:
        if not file.is_dir():
            file.unlink()
        elif file in in_the_way:
            commit.discard(file)


def mark(output: Output, files: list[str]) -> None:
    """Call it once the record is in the folder, which has the weights' checksums."""
    folder = Path(output.model_dir)
    commit.apply_umask(folder / name for name in files)
    weights = marker.read(folder / identity.RECORD)["weights_sha256"]
    # The record and the card are written again, with the closing scores.
    others = [name for name in files if name not in (*weights, identity.RECORD) and not name.endswith(".md")]
    sums = weights | {name: cache.sha256(folder / name) for name in others}
    marker.write(folder, files, sums, weights)
    if not Path(output.dir, COMPLETE).exists():
        Path(output.dir, COMPLETE).touch()


def check_still_there(name: str, folder: Path, digest: str) -> None:
    """For a job on a cluster, where Go cannot look (internal/runs/locate/identity.go)."""
    found, gone = marker.read(folder / COMPLETE), f"the model of {name} is gone from {folder}"
    if not found:
        raise InputError(f"{gone}: it is no longer there", "Move it back.")
    if found.get("digest", "") != digest:
        raise InputError(f"{gone}: another model has taken its place")
    marked = (folder / COMPLETE).stat().st_mtime_ns
    for file, checksum in found.get("weights", {}).items():
        path = folder / file
        if not path.exists() or (path.stat().st_ctime_ns >= marked and cache.sha256(path) != checksum):
            raise InputError(f"{gone}: {file} has been replaced or removed")


def verify_adapter(folder: Path, shapes: list[list[int]]) -> None:
    """Reopens the file, because peft loads an incomplete adapter with only a warning."""
    with safe_open(folder / "adapter_model.safetensors", "pt") as file:
        names = list(file.keys())
        if sorted(file.get_slice(name).get_shape() for name in names) != sorted(shapes):
            raise RuntimeError(f"the saved adapter has {len(names)} tensors that are not the {len(shapes)} trained")
        updates = [name for name in names if "lora_B" in name or "lora_embedding" in name]
        if updates and not any(file.get_tensor(name).any() for name in updates):
            events.notice("the adapter changes nothing: the learning rate was 0 at every step (warm-up starts at 0)")
