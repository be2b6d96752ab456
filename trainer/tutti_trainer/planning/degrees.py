"""Which degrees of context and expert parallelism a model and a number of ranks allow."""

import math

from tutti_trainer.planning.shape import Attention, Convolution, Experts, Recurrence, Shape
from tutti_trainer.spec.config import Layout, Recipe
from tutti_trainer.spec.errors import InputError

_CONTEXT, _EXPERTS = "context_parallel_size", "expert_parallel_size"


def _divisors(*numbers: int) -> list[int]:
    common = math.gcd(*numbers)
    return [degree for degree in range(1, common + 1) if common % degree == 0]


def _heads(shape: Shape) -> dict[str, int]:
    """What the ranks that share a row divide among them."""
    found = {}
    for block, _ in shape.blocks():
        if isinstance(block, Attention | Recurrence):
            found["attention heads" if isinstance(block, Attention) else "recurrent heads"] = block.heads
        elif isinstance(block, Convolution):
            found["convolution channels"] = block.width
    return found


def _experts(shape: Shape) -> dict[str, int]:
    counts = [block.count for block, _ in shape.blocks() if isinstance(block, Experts)]
    return {"experts": math.gcd(*counts)} if counts else {}


def _obstacles(recipe: Recipe, shape: Shape) -> dict[str, str]:
    """Why each key cannot be above 1, or empty."""
    eager = "attn_implementation is eager" if recipe.model.attention == "eager" else ""
    padded = "" if shape.unpadded else f"{shape.model_type} trains with padding"
    unknown = "" if shape.known else f"{shape.model_type} trains through transformers' own layers"
    return {_CONTEXT: padded or eager, _EXPERTS: (unknown or eager) if _experts(shape) else "this model has no experts"}


def allowed(recipe: Recipe, shape: Shape, ranks: int) -> tuple[list[int], list[int]]:
    """The degrees of context parallelism, and those of expert parallelism."""
    obstacles = _obstacles(recipe, shape)
    return (
        [1] if obstacles[_CONTEXT] else _divisors(ranks, *_heads(shape).values()),
        [1] if obstacles[_EXPERTS] else _divisors(ranks, *_experts(shape).values()),
    )


def _refuse_unless_divides(key: str, degree: int, counts: dict[str, int]) -> None:
    if odd := [name for name, count in counts.items() if count % (degree or 1)]:
        nearest = min(_divisors(*counts.values()), key=lambda other: abs(other - degree))
        remedy = f"Set it to {nearest}, or remove it so that tutti chooses."
        raise InputError(f"{key} {degree} does not divide the {counts[odd[0]]} {odd[0]}", remedy)


def check_ranks(
    layout: Layout, ranks: int, heads: dict[str, int] | None = None, experts: dict[str, int] | None = None
) -> None:
    of_run = {"ranks of this run": ranks}
    _refuse_unless_divides(_CONTEXT, layout.context, of_run | (heads or {}))
    _refuse_unless_divides(_EXPERTS, layout.experts, of_run | (experts or {}))
    _refuse_unless_divides("dp_replicate_size", layout.replicas, of_run)
    _refuse_unless_divides("dp_shard_size", layout.shards, of_run)


def check(recipe: Recipe, shape: Shape | None, ranks: int) -> None:
    """Refuses the degrees that a recipe names, unless they work. `shape` is None for a model that cannot be sized."""
    layout = recipe.layout
    if not shape:
        check_ranks(layout, ranks)
        return
    for (key, obstacle), degree in zip(
        _obstacles(recipe, shape).items(), (layout.context, layout.experts), strict=True
    ):
        if obstacle and degree > 1:
            instead = "activation_offloading" if key == _CONTEXT else "fsdp: full_shard"
            raise InputError(
                f"{key} {degree} cannot be used, since {obstacle}", f"Remove it; {instead} also saves memory."
            )
    check_ranks(layout, ranks, _heads(shape), _experts(shape))
