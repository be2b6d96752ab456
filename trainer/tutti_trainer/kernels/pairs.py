"""Two frozen matrices of one shape and with one input, such as gate and up, as one batched product.

One wide matrix would give strided outputs, which rotary embeddings and gatings must copy. A batch gives each its own
contiguous output. It needs the two side by side in memory, so they are moved there, and no copy is kept.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

# The allocator may be unable to reuse the places that the matrices leave. Moving stops once that has cost so much.
_MOST_LOST_BYTES = 1 << 30


def ends_in_pair(shapes: Sequence[Any]) -> bool:
    return len(shapes) > 1 and shapes[-2] == shapes[-1]


def empty(like: torch.Tensor, shapes: Sequence[Sequence[int]], dtype: torch.dtype) -> list[torch.Tensor]:
    """Matrices, of which the last two lie side by side if they have one shape."""
    if not ends_in_pair(shapes):
        return [like.new_empty(shape, dtype=dtype) for shape in shapes]
    return [*empty(like, shapes[:-2], dtype), *like.new_empty(2, *shapes[-1], dtype=dtype).unbind()]


def as_batch(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor | None:
    """A view of both, if they lie side by side. That is asked at each use, since FSDP and casts move weights."""
    follows = second.storage_offset() == first.storage_offset() + first.numel()
    if not (follows and first.untyped_storage() is second.untyped_storage()):
        return None
    alike = first.shape == second.shape and first.is_contiguous() and second.is_contiguous()
    return first.as_strided((2, *first.shape), (first.numel(), *first.stride())) if alike else None


def add_products(outputs: Sequence[torch.Tensor], x: torch.Tensor, matrices: Sequence[torch.Tensor]) -> None:
    """Adds x @ matrix.T to each output, and to the last two in one launch if they and their matrices are pairs."""
    apart = len(outputs)
    if apart > 1 and (both := as_batch(*outputs[-2:])) is not None and (pair := as_batch(*matrices[-2:])) is not None:
        both.baddbmm_(x.expand(2, -1, -1), pair.mT)
        apart -= 2
    for output, matrix in zip(outputs[:apart], matrices, strict=False):
        output.addmm_(x, matrix.T)


def move_together(pairs: Iterable[Sequence[torch.nn.Parameter]], device: torch.device) -> None:
    """The parameters stay the same objects, with the same values."""

    def reserved() -> int:
        if device.type != "cuda":
            return 0
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved(device)

    most = reserved() + _MOST_LOST_BYTES
    for first, second in pairs:
        if first.device == device and reserved() <= most:
            first.data, second.data = torch.stack((first.data, second.data)).unbind()
