"""Finds mistakes in a recipe's hooks for `tutti preview` and `tutti check`, as a run does before it loads weights."""

from collections.abc import Iterator

from tutti_trainer.data.encode import Tokens
from tutti_trainer.spec import user_code
from tutti_trainer.spec.config import Recipe


def checked(recipe: Recipe, groups: Iterator[tuple[Tokens, ...]]) -> Iterator[tuple[Tokens, ...]]:
    """Passes the examples on, and tries the loss on the first of them. PyTorch is imported only if that needs it."""
    for callback in recipe.train.callbacks or []:
        user_code.load(callback, user_code.CALLBACK)
    for metric in recipe.scoring.functions or []:
        user_code.load(metric, user_code.METRIC)
    if not recipe.train.loss:
        yield from groups
        return
    import torch

    from tutti_trainer.objectives.user_loss import EXAMPLES_REHEARSED, UserLoss

    loss, first = UserLoss(recipe.train.loss), list[Tokens]()
    for group in groups:
        first += group[: EXAMPLES_REHEARSED - len(first)]
        yield group
    loss.rehearse(first.__getitem__, range(len(first)), torch.device("cpu"))
