"""NEFTune's noise on the embeddings. An example's follows from its own seed and length, and so not from the layout."""

import torch

from tutti_trainer.kernels.batch import Batch

# Each block of an example has a seed, so that a rank draws little more than its slice needs.
_BLOCK_TOKENS = 4096


def add(embeddings: torch.Tensor, batch: Batch, alpha: float) -> torch.Tensor:
    width, generator = embeddings.shape[-1], torch.Generator(embeddings.device)
    noise = embeddings.new_zeros(embeddings.shape).flatten(0, 1)
    # Where the next example begins, counted from this rank's first token.
    start = -batch.part.slices.start if batch.part else 0
    for length, seed in zip(batch.lengths, batch.seeds, strict=True):
        bound = alpha / (length * width) ** 0.5
        for block, first in enumerate(range(start, start + length, _BLOCK_TOKENS)):
            end = min(first + _BLOCK_TOKENS, start + length)
            if end > 0 and first < len(noise):
                generator.manual_seed(seed + block)
                drawn = noise.new_empty(end - first, width).uniform_(-bound, bound, generator=generator)
                noise[max(0, first) : end] = drawn[max(0, -first) : len(noise) - first]
        start += length if batch.spans else embeddings.shape[1]
    return embeddings + noise.view_as(embeddings)
