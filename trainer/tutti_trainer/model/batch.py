"""A micro-batch as tensors."""

from dataclasses import dataclass

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens

# Stands in where a rank has no example but must still take part in a collective.
FILLER = Tokens(np.zeros(2, dtype=np.int32), np.zeros(2, dtype=np.bool_))


@dataclass(frozen=True)
class Batch:
    """Examples end to end in one row, or padded on the right in a row each.

    `trained` indexes the flattened positions whose next token is in `targets`.
    """

    ids: torch.Tensor
    positions: torch.Tensor
    mask: torch.Tensor | None
    lengths: list[int]
    trained: torch.Tensor
    targets: torch.Tensor


def collate(examples: list[Tokens], device: torch.device, *, padded: bool) -> Batch:
    lengths = [len(example) for example in examples]
    widths = [max(lengths)] * len(lengths) if padded else lengths
    gaps = [(0, width - length) for width, length in zip(widths, lengths, strict=True)]
    ids = np.concatenate([np.pad(e.ids, gap) for e, gap in zip(examples, gaps, strict=True)]).astype(np.int64)
    # An example's first token never trains, so no label crosses into a neighbour.
    predicted = np.flatnonzero(np.concatenate([np.pad(e.trained, gap) for e, gap in zip(examples, gaps, strict=True)]))
    rows = len(examples) if padded else 1
    positions = torch.from_numpy(np.concatenate([np.arange(width) for width in widths])).view(rows, -1)
    return Batch(
        ids=torch.from_numpy(ids).view(rows, -1).to(device),
        positions=positions.to(device),
        mask=(positions < torch.tensor(lengths)[:, None]).long().to(device) if padded else None,
        lengths=lengths,
        trained=torch.from_numpy(predicted - 1).to(device),
        targets=torch.from_numpy(ids[predicted]).to(device),
    )
