"""Earlier releases saved only the last of a run's adapters (internal/runs/locate/earlier_adapters.go)."""

import json
import os
from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import finished
from tutti_trainer.llamafactory import adapters
from tutti_trainer.model import identity
from tutti_trainer.shipping import card, record
from tutti_trainer.spec.errors import InputError

_KEY = "adapter_name_or_path"


def complete(recipe: dict[str, Any], folder: Path) -> None:
    """`folder` is a copy of such a result. The adapters that it was trained on top of are added to it."""
    inputs = {key: ",".join(paths) for key, paths in recipe["factory"]["inputs"].items()}
    arguments = recipe["factory"]["arguments"] | inputs | {"model_revision": "main"}
    made = json.loads((folder / identity.RECORD).read_bytes()) if (folder / identity.RECORD).exists() else {}
    recorded = [entry.get("fingerprint") for entry in made.get("inputs", []) if entry["role"] == _KEY]
    for number, name in enumerate(recipe["factory"]["inputs"][_KEY]):
        if not os.path.isabs(name):
            continue
        now = identity.of_folder(Path(name)) if os.path.isdir(name) else None
        if now is None or (now and recorded[number : number + 1] not in ([], [now])):
            message = f"this run trained on top of the adapter that was in {name}, which is not there now"
            raise InputError(message, f"Put it back. The run's own adapter is in {recipe['output']['model_dir']}.")
    count = adapters.include(arguments, folder)
    if made:
        created = made["created"]
        record.add_weights(made, folder)
        made |= {"created": created, adapters.INCLUDED: count}
        record.write(made, folder, card.name_among(finished.files_of(folder)))
