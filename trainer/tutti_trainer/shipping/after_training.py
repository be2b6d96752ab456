"""Completes the record with the closing scores, and pushes the result if the recipe asks for that."""

from pathlib import Path
from typing import Any

from tutti_trainer.coordination import heartbeat
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import InputError
from tutti_trainer.shipping import card, record, rerun, to_hub
from tutti_trainer.training import finished

_OVERWRITE = "Choose another hub_model_id, or set tutti.hub_overwrite: true."


def check_hub(recipe: Recipe, *, restarted: bool) -> None:
    """A push that is bound to fail does so now, and not after hours of training."""
    if recipe.hub and not restarted:
        to_hub.Repository(recipe.hub, _OVERWRITE).check_empty()


def close(recipe: Recipe, made: record.Record, summary: dict[str, Any]) -> None:
    folder = Path(recipe.output.model_dir)
    names = finished.files_of(folder)
    card_name = card.SPARE_FILE if card.SPARE_FILE in names else card.FILE
    record.add_scores(made, summary)
    record.write(made, folder, card_name)
    rerun.report(recipe, made)
    if not recipe.hub:
        return
    events.phase(f"Pushing to {recipe.hub.repo}")
    files = to_hub.publishable(folder, names, made["base_model"]["name"])
    files[card.FILE] = files.pop(card_name)
    try:
        with heartbeat.excused():
            repository = to_hub.Repository(recipe.hub, _OVERWRITE)
            events.notice(f"pushed to hf://{repository.name}@{repository.push(files)}")
    except InputError as error:
        # A failed run has no model for `tutti push`, and this one is whole.
        events.notice(
            f"the model is saved, and NOT pushed: {error.message}. Use `tutti push RUN hf://{recipe.hub.repo}`"
        )
