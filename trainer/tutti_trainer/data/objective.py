"""Settles which objective a recipe's rows are for, where its keys allow several."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from tutti_trainer.data.row import column_key
from tutti_trainer.data.shapes import Shapes
from tutti_trainer.data.sources import Reader
from tutti_trainer.spec.config import SFT, Recipe

# Columns that hold a question, which becomes the user's turn.
QUESTIONS = ("question", "instruction", "problem")


def recognises(columns: Iterable[str], names: list[str]) -> bool:
    """Whether columns can be those of one of these objectives, SFT aside."""
    keys = {column_key(column) for column in columns}
    if "grpo" in names:
        return not keys.isdisjoint(("prompt", "messages", *QUESTIONS))
    return names != [SFT] and ({"chosen", "rejected"} <= keys or {"completion", "label"} <= keys)


def label_of(value: object) -> bool | None:
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).strip().lower())


def detect(recipe: Recipe, shapes: Shapes, reader: Reader) -> tuple[str, str]:
    """The objective's name, and a notice unless it needs none."""
    names = recipe.objective.names()
    if len(names) == 1:
        return names[0], ""
    source = (recipe.data.train.mixture or [recipe.data.train])[0]
    read = itertools.islice(reader.rows(source), recipe.data.max_train_rows or None)
    rows = ({column_key(name): value for name, value in row.fields.items()} for row in read if row.fields)
    first = next(rows, {})
    paired = "chosen" in first or "rejected" in first
    if SFT in names and paired and shapes.recognises(first):
        return SFT, "the rows also have chosen or rejected answers; to train on those, set tutti.objective: dpo"
    if paired and "dpo" in names:
        return "dpo", "the objective is DPO, because the rows have chosen and rejected answers"
    if "kto" in names and "completion" in first and "label" in first:
        # Beside SFT's keys, a label that is never false, or is a class, makes no KTO data.
        labels = (str(row.get("label")).strip().lower() for row in itertools.chain([first], rows))
        if SFT not in names or next((label for label in labels if label != "true"), "") == "false":
            return "kto", "the objective is KTO, because the rows label their answers true or false"
    return names[0], ""


def settled(recipe: Recipe, name: str) -> Recipe:
    """The recipe with one objective, and with the defaults that follow from it."""
    if not recipe.objective.candidates:
        return recipe
    (chosen,) = (candidate for candidate in recipe.objective.candidates if candidate.name == name)
    no_dropout = name != SFT and recipe.objective.disable_dropout
    return replace(
        recipe,
        objective=replace(recipe.objective, candidates=[chosen], disable_dropout=no_dropout),
        optimizer=replace(recipe.optimizer, learning_rate=chosen.learning_rate),
        data=replace(recipe.data, shuffle=chosen.shuffle),
        lora=replace(recipe.lora, dropout=0) if recipe.lora and no_dropout else recipe.lora,
    )
