"""Completes the record with the closing scores. The agent then delivers the result (shipping/delivery.py)."""

from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import finished
from tutti_trainer.shipping import card, push_to_hub, record, rerun
from tutti_trainer.spec.config import Recipe


def check_hub(recipe: Recipe, *, restarted: bool) -> None:
    """A push that is bound to fail does so now, and not after hours of training."""
    if recipe.hub and not restarted:
        push_to_hub.check(recipe.hub)


def close(recipe: Recipe, made: record.Record, summary: dict[str, Any]) -> None:
    folder = Path(recipe.output.model_dir)
    record.add_scores(made, summary)
    record.write(made, folder, card.name_among(finished.files_of(folder)))
    rerun.report(recipe, made)
