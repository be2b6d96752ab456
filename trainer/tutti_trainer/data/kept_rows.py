"""Keeps each example's row beside its tokens, for tutti.loss."""

import json
from collections.abc import Callable
from typing import Any

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.labeller import Labelled
from tutti_trainer.data.post_training import attached_row, attachment
from tutti_trainer.data.row import Row


def attach(labelled: Labelled, rows: list[Row]) -> None:
    """A long text's pieces would each repeat all of it, so later ones only say how far back the first is."""
    groups, labelled.attached = iter(labelled.groups), []
    for row, count in zip(rows, labelled.counts, strict=True):
        if examples := sum(len(next(groups)) for _ in range(count)):
            later = (json.dumps(back).encode() for back in range(1, examples))
            labelled.attached += [attachment(row.where, row.fields), *later]


def row_of(tokens_at: Callable[[int], Tokens], example: int) -> tuple[str, dict[str, Any]]:
    """Where an example came from, and its row."""
    tokens = tokens_at(example)
    return attached_row(tokens_at(example - int(tokens.attached)) if tokens.attached.isdigit() else tokens)
