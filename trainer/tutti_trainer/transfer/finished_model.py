"""Takes a run's result to its bucket, under the rule for output folders (internal/remote/models.go does it in Go)."""

import tempfile
from pathlib import Path
from typing import Any

from tutti_trainer import transfer
from tutti_trainer.coordination import store
from tutti_trainer.protocol.errors import InputError
from tutti_trainer.training import marker
from tutti_trainer.transfer import s3

_OVERWRITE = "Choose another place, or set overwrite_output_dir: true."


def _look(uri: str) -> tuple[list[str], dict[str, Any]]:
    """The names at the destination, and its marker. Keys that may only write see nothing."""
    try:
        names = s3.Bucket(uri).names()
        if marker.COMPLETE not in names:
            return names, {}
        with tempfile.TemporaryDirectory() as scratch:
            transfer.fetch(f"{uri.removesuffix('/')}/{marker.COMPLETE}", Path(scratch, marker.COMPLETE))
            return names, marker.read(Path(scratch, marker.COMPLETE))
    except InputError as error:
        if error.hint != s3.KEYS_HINT:
            raise
        return [], {}


def check_destination(uri: str, *, overwrite: bool) -> None:
    """For before training. The client has looked too, unless only the nodes reach the bucket."""
    has_begun = store.open_store().numbered(store.BEGUN)
    if not (overwrite or has_begun) and not set(_look(uri)[0]).isdisjoint(marker.MODEL_FILES):
        raise InputError(f"{uri} already holds a finished model", _OVERWRITE)


def upload(folder: Path, uri: str, *, overwrite: bool) -> None:
    """The marker arrives last. What an earlier try of this run has brought is no obstacle."""
    marker.require_own(folder)
    own = marker.read(folder / marker.COMPLETE)
    names, earlier = _look(uri)
    if marker.COMPLETE in names and earlier.get("run") != own["run"] and not overwrite:
        hint = f"This run's model is in {folder}. Move the other away, and resume."
        raise InputError(f"another model has been finished in {uri} since this run started", hint)
    if overwrite:
        # Loaders would prefer an earlier adapter's config, or an earlier model's one file, to what comes now.
        stale = {*earlier.get("files", []), *marker.MODEL_FILES}.intersection(names).difference(own["files"])
        for name in sorted(stale, key=lambda name: name != marker.COMPLETE):
            s3.Bucket(uri).remove(name)
    transfer.upload(folder, [*own["files"], marker.COMPLETE], uri)
