"""`tutti run` for a recipe, in each rank."""

from typing import Any

from tutti_trainer.training import run


def main(request: dict[str, Any]) -> None:
    run.as_rank(request)
