"""The auxiliary loss that keeps a mixture's routers from favouring some experts."""

import torch

from tutti_trainer.kernels.batch import Batch, take


def imbalances(logits: tuple[torch.Tensor, ...], chosen: int, batch: Batch) -> torch.Tensor:
    """The Switch Transformer's loss for each example. `logits` has each layer's, and a token takes `chosen` experts.

    transformers takes it over a micro-batch, which would make the result depend on how a step is cut.
    """
    odds = torch.stack(logits).float().softmax(-1)
    picks = torch.zeros_like(odds).scatter_(-1, odds.topk(chosen).indices, 1.0)
    by_token = torch.stack((odds.mean(0), picks.mean(0)), dim=1)
    if batch.spans is None:
        rows = by_token.unflatten(0, batch.ids.shape)
        examples = [row[:length] for row, length in zip(rows, batch.lengths, strict=True)]
    else:
        source = batch.spans.source
        examples = list((by_token if source is None else take(by_token, 0, source)).split(batch.lengths))
    means = torch.stack([example.mean(0) for example in examples])
    return (means[:, 0] * means[:, 1]).sum(-1) * odds.shape[-1]
