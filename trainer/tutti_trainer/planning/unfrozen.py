"""Which weights unfrozen_parameters leaves to train."""

import re

from tutti_trainer.planning.shape import Shape


def expression(pattern: str) -> re.Pattern[str]:
    """As in Axolotl, a dot stands for itself unless a plus follows."""
    return re.compile(re.sub(r"(?<!\\)\.(?!\+)", r"\\.", pattern))


def _share(names: list[str], patterns: list[str]) -> float:
    try:
        expressions = list(map(expression, patterns))
    except re.error:
        # The trainer reports it.
        return 0
    return sum(any(x.match(name) for x in expressions) for name in names) / len(names)


def of_layers(shape: Shape, weight: str, patterns: list[str]) -> float:
    """The share of the layers in which the weight of that name trains."""
    return _share([f"{shape.prefix}.layers.{number}.{weight}" for number in range(shape.depth)], patterns)


def of_tables(shape: Shape, patterns: list[str]) -> float:
    """The same for the embeddings and the head."""
    return _share([f"{shape.prefix}.embed_tokens.weight", *([] if shape.tied else ["lm_head.weight"])], patterns)
