"""Turns rendered rows into token ids and labels, and applies the length limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.render import Rendered


@dataclass(frozen=True)
class Tokens:
    """`trained[i]` says that token i is predicted, which the first never is."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.ids)

    def cut(self, start: int, end: int) -> "Tokens":
        trained = self.trained[start:end].copy()
        trained[:1] = False
        return Tokens(self.ids[start:end], trained)

    def pieces(self, size: int) -> Iterator["Tokens"]:
        return (self.cut(start, start + size) for start in range(0, len(self), size))


def encode(tokenizer: Any, rows: list[Rendered]) -> Iterator[Tokens]:
    # The text has its start and stop tokens already; the tokenizer would add a second.
    batch = tokenizer(
        [row.text for row in rows],
        add_special_tokens=False,
        return_attention_mask=False,
        return_offsets_mapping=True,
        verbose=False,
    )
    for row, ids, offsets in zip(rows, batch["input_ids"], batch["offset_mapping"], strict=True):
        trained = np.full(len(ids), row.spans is None)
        if row.spans:
            starts, ends = np.array(offsets).reshape(-1, 2).T
            # Some tokenizers report a lone space as empty, at its end.
            starts = np.minimum(starts, ends - 1)
            for start, end in row.spans:
                trained |= (ends > start) & (starts < end)
        trained[:1] = False
        yield Tokens(np.array(ids, dtype=np.int32), trained)
