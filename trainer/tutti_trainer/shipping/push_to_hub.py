"""A recipe's `push_to_hub`: the check before training, and the push that the agent makes after it."""

from pathlib import Path

from tutti_trainer.checkpoint import finished
from tutti_trainer.model import identity
from tutti_trainer.runtime import marker
from tutti_trainer.shipping import card, to_hub
from tutti_trainer.spec.config import Hub
from tutti_trainer.spec.errors import InputError

_OVERWRITE = "Choose another hub_model_id, or set tutti.hub_overwrite: true."


def check(hub: Hub) -> None:
    to_hub.Repository(hub, _OVERWRITE).check_empty()


def push(hub: Hub, folder: Path) -> str:
    """Returns the URI of the commit."""
    names = finished.files_of(folder)
    if missing := [name for name in (marker.COMPLETE, *names) if not (folder / name).is_file()]:
        raise InputError(f"{folder} no longer has {missing[0]}", "Put the model's files back.")
    files = to_hub.publishable(folder, names, identity.recorded_base(str(folder))["name"])
    files[card.FILE] = files.pop(card.name_among(names))
    repository = to_hub.Repository(hub, _OVERWRITE)
    return f"hf://{repository.name}@{repository.push(files)}"
