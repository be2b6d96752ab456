"""What each objective needs beyond supervised training. Nothing else in this package asks which objective it is."""

from collections.abc import Callable
from dataclasses import dataclass

from tutti_trainer.spec.config import Recipe, Sampling


@dataclass(frozen=True, kw_only=True)
class Needs:
    # The rows that a micro-batch cannot separate.
    rows_together: int = 1
    # Whether a copy of what trains is kept, for one more forward pass.
    reference: bool = False
    # Set if the model writes its own rows, and so keeps a cache of keys and values.
    sampling: Sampling | None = None
    # The sets of logits that the head holds at once: 0 for a head without the vocabulary.
    logits: int = 1
    # The folders or Hub ids of frozen models that each rank holds whole.
    other_models: tuple[str, ...] = ()


def _grpo(recipe: Recipe) -> Needs:
    sampling = recipe.objective.sampling
    models = tuple(reward.model for reward in (sampling.rewards if sampling else ()) if reward.model)
    return Needs(reference=recipe.objective.beta > 0, sampling=sampling, other_models=models)


_OBJECTIVES: dict[str, Callable[[Recipe], Needs]] = {
    "dpo": lambda _: Needs(rows_together=2, reference=True),
    "kto": lambda _: Needs(reference=True),
    "orpo": lambda _: Needs(rows_together=2),
    "grpo": _grpo,
}


def of(recipe: Recipe, objective: str = "") -> Needs:
    """`objective` is the one that the rows have decided on, if the recipe leaves that open."""
    return _OBJECTIVES.get(objective or recipe.objective.name, lambda _: Needs())(recipe)
