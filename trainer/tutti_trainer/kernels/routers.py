"""What a mixture's routers did with a micro-batch, for the load-balancing loss (objectives/balance.py)."""

import torch

from tutti_trainer.kernels.batch import Batch, take


def routing(logits: tuple[torch.Tensor, ...], chosen: int, batch: Batch) -> torch.Tensor:
    """Each expert's probabilities, and how often it was picked, as (2, experts).

    Both are summed over the examples' tokens and averaged over layers. A token picks `chosen` experts.
    """
    if not logits:
        # A dense model of a family with experts, such as Doge, has their settings and no router.
        return torch.zeros(2, 1, device=batch.ids.device)
    # Layer by layer, since all layers' copies in float32 would outweigh a long row's activations.
    by_token = torch.zeros(len(logits[0]), 2, logits[0].shape[1], device=batch.ids.device)
    for layer in logits:
        probabilities = layer.float().softmax(-1)
        picks = torch.zeros_like(probabilities).scatter_(-1, probabilities.topk(chosen).indices, 1.0)
        by_token = by_token.add(torch.stack((probabilities, picks), dim=1), alpha=1 / len(logits))
    if batch.spans is None:
        rows = by_token.unflatten(0, batch.ids.shape)
        return torch.cat([row[:length] for row, length in zip(rows, batch.lengths, strict=True)]).sum(0)
    # A shared prefix counts once for each example that has it.
    source = batch.spans.source
    return (by_token if source is None else take(by_token, 0, source)).sum(0)
