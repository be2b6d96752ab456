"""How many rows the decoder's batch can have in a card's free memory, where it may not try and run out."""

from collections.abc import Callable
from typing import Any

from tutti_trainer.generation.batch import GPU_PASS
from tutti_trainer.planning import budget, model_config
from tutti_trainer.planning.shape import Attention, Block, Convolution, Experts, Recurrence

# A cache has a quarter more slots and cells than it needs, and the rows that are about to join it have their own.
_CACHES = 1.25 * 1.25 + 1
# A row's logits, with the float32 copies that sampling makes.
_LOGIT_BYTES = 16
# Reading prompts holds this many tensors as wide as the widest.
_WORKING_TENSORS = 4
# No model's convolution looks further back.
_CONVOLVED_TOKENS = 4


def _remembered(block: Block, length: int, itemsize: int) -> int:
    if isinstance(block, Attention):
        return 2 * block.keys * min(length, block.window or length) * itemsize
    if isinstance(block, Recurrence):
        return 4 * (block.heads * block.width * block.state + _CONVOLVED_TOKENS * block.convolved)
    return _CONVOLVED_TOKENS * block.width * itemsize if isinstance(block, Convolution) else 0


def _widest(block: Block) -> int:
    widest = max((matrix.outputs for matrix in block.matrices), default=0)
    if isinstance(block, Recurrence):
        # Each token meets the others of its chunk in float32, for each head.
        return max(widest, 2 * block.heads * block.chunk)
    return widest * block.active if isinstance(block, Experts) else widest


def rows_that_fit(config: Any, itemsize: int, free_bytes: float) -> Callable[[int], int]:
    """By the length that the rows may reach. The model computes with numbers of `itemsize` bytes."""
    shape, room = model_config.read(config.to_dict()), budget.USABLE * free_bytes
    reading = _WORKING_TENSORS * itemsize * max(_widest(block) for block, _ in shape.blocks())

    def rows(length: int) -> int:
        cache = sum(count * _remembered(block, length, itemsize) for block, count in shape.blocks())
        row = _CACHES * cache + _LOGIT_BYTES * shape.vocabulary
        # A pass reads all prompts, or as many as it takes.
        return int(max(room / (row + reading * length), (room - reading * GPU_PASS) / row))

    return rows
