"""Settles which objective a recipe's rows are for, where its keys allow several."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from tutti_trainer.data import preferences
from tutti_trainer.data.labeller import Labeller, RowFormats
from tutti_trainer.data.post_training import Labels, Pairs, has_labelled_answers
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.shapes import CLASSIFYING, Shapes
from tutti_trainer.spec.config import Recipe, Source


def detect(
    settings: DataSettings, formats: RowFormats, shapes: Shapes, rows_of: Callable[[Source], Iterator[Row]]
) -> tuple[str, str]:
    """The objective's name, and a notice unless it needs none."""
    names, data = settings.objective.names(), settings.data
    if len(names) == 1:
        return names[0], ""
    read = itertools.islice(rows_of((data.train.mixture or [data.train])[0]), data.max_train_rows or None)
    rows = (preferences.keyed(row.fields) for row in read if row.fields)
    first = next(rows, {})
    # The first of the allowed objectives that reads each format.
    plain, pairwise, labelled = (
        next((name for name in names if formats[name] is kind), "") for kind in (Labeller, Pairs, Labels)
    )
    shape = shapes.matching(first) if plain else ""
    # ms-swift's pairs always have a shape of SFT, which is their chosen side.
    if shape and ("chosen" in first or "rejected" in first):
        return plain, "the rows also have chosen or rejected answers; to train on those, set tutti.objective: dpo"
    if pairwise and preferences.is_pair(first):
        return pairwise, f"the objective is {pairwise.upper()}, because the rows have chosen and rejected answers"
    if labelled and has_labelled_answers(set(first)) and shape not in CLASSIFYING:
        # If the rows may be plain examples, a label that is never false, or that names a class, does not rate answers.
        labels = (str(preferences.given_label(row)).strip().lower() for row in itertools.chain([first], rows))
        if not plain or next((label for label in labels if label != "true"), "") == "false":
            return labelled, f"the objective is {labelled.upper()}, because the rows label their answers true or false"
    return names[0], ""


def settled(recipe: Recipe, name: str) -> Recipe:
    """The recipe with one objective, and with the defaults that follow from it."""
    if not recipe.objective.candidates:
        return recipe
    (chosen,) = (candidate for candidate in recipe.objective.candidates if candidate.name == name)
    return replace(
        recipe,
        objective=replace(recipe.objective, candidates=[chosen]),
        optimizer=replace(recipe.optimizer, learning_rate=chosen.learning_rate),
        data=replace(recipe.data, shuffle=chosen.shuffle),
    )
