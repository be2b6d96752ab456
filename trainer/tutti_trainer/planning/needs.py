"""What each objective needs beyond supervised training. Nothing else in this package asks which objective it is."""

from collections.abc import Callable
from dataclasses import dataclass

from tutti_trainer.spec.config import Recipe, Sampling, Teacher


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
    # Set if the other model is a teacher, which FSDP and context parallelism divide too.
    teacher: Teacher | None = None


def _grpo(recipe: Recipe) -> Needs:
    sampling = recipe.objective.sampling
    models = tuple(reward.model for reward in (sampling.rewards if sampling else ()) if reward.model)
    return Needs(reference=recipe.objective.beta > 0, sampling=sampling, other_models=models)


def _distill(recipe: Recipe) -> Needs:
    teacher, sampling = recipe.objective.teacher, recipe.objective.sampling
    assert teacher
    if not teacher.name:
        return Needs(sampling=sampling)
    samples = teacher.student_share > 0 or not teacher.given_answers
    # A chunk of the divergence has a quarter of the head's rows, in four float32 tensors.
    return Needs(sampling=sampling if samples else None, logits=2, other_models=(teacher.name,), teacher=teacher)


_OBJECTIVES: dict[str, Callable[[Recipe], Needs]] = {
    "dpo": lambda _: Needs(rows_together=2, reference=True),
    "kto": lambda _: Needs(reference=True),
    "orpo": lambda _: Needs(rows_together=2),
    "grpo": _grpo,
    "distill": _distill,
    "reward": lambda _: Needs(rows_together=2, logits=0),
    "classify": lambda _: Needs(logits=0),
}


def of(recipe: Recipe, objective: str = "") -> Needs:
    """`objective` is the one that the rows have decided on, if the recipe leaves that open."""
    return _OBJECTIVES.get(objective or recipe.objective.name, lambda _: Needs())(recipe)
