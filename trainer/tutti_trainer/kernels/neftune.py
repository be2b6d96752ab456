"""NEFTune's noise on the embeddings, scaled by each example's own length so that batching does not change it."""

import torch

from tutti_trainer.kernels.batch import Batch


def add(embeddings: torch.Tensor, batch: Batch, alpha: float) -> torch.Tensor:
    lengths = torch.tensor(batch.lengths, device=embeddings.device)
    per_token = lengths.repeat_interleave(lengths)[None, :] if batch.spans else lengths[:, None]
    bound = alpha / (per_token[..., None] * embeddings.shape[-1]).sqrt()
    return embeddings + (torch.empty_like(embeddings).uniform_(-1, 1) * bound).to(embeddings.dtype)


def add_by_example(embeddings: torch.Tensor, batch: Batch, alpha: float) -> torch.Tensor:
    """Draws from each example's own seed, because a GPU's micro-batches depend on its free memory."""
    noise, generator = torch.zeros_like(embeddings), torch.Generator(embeddings.device)
    parts = noise[0].split(batch.lengths) if batch.spans else noise.unbind()
    for part, length, seed in zip(parts, batch.lengths, batch.seeds, strict=True):
        bound = alpha / (length * embeddings.shape[-1]) ** 0.5
        part[:length].uniform_(-bound, bound, generator=generator.manual_seed(seed))
    return embeddings + noise
