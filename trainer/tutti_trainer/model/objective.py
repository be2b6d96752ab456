"""A micro-batch's summed loss. DDP and FSDP wrap this module, so no part of the loss escapes them."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tutti_trainer.model import head, openings
from tutti_trainer.model.batch import Batch


class Objective(nn.Module):
    """`flat` is the tuned path; without it the model's own forward pass runs on padded rows."""

    def __init__(self, model: Any, *, flat: bool, neftune_alpha: float, autocast: bool) -> None:
        super().__init__()
        self.model = model
        self.flat, self._neftune_alpha, self._autocast = flat, neftune_alpha, autocast

    def forward(self, batch: Batch) -> torch.Tensor:
        noise = None
        if self.training and self._neftune_alpha:
            noise = self.model.get_input_embeddings().register_forward_hook(lambda _, __, e: self._noisy(e, batch))
        try:
            with torch.autocast(batch.ids.device.type, torch.bfloat16, enabled=self._autocast):
                return self._flat_loss(batch, noisy=noise is not None) if self.flat else self._padded_loss(batch)
        finally:
            if noise is not None:
                noise.remove()

    def _flat_loss(self, batch: Batch, *, noisy: bool) -> torch.Tensor:
        ids, positions, trained = batch.ids, batch.positions, batch.trained
        # Noise differs with an example's length. On a GPU, the sums over copies would be rounded in no fixed order.
        if shared := openings.find(ids[0], batch.lengths) if ids.is_cpu and not noisy else None:
            ids, positions, trained = ids[:, shared.kept], positions[:, shared.kept], shared.source[trained]
        states = self.model.base_model(
            input_ids=ids, position_ids=positions, use_cache=False, example_lengths=batch.lengths, shared=shared
        ).last_hidden_state
        config = self.model.config
        hidden = states[0].index_select(0, trained) / getattr(config, "logits_scaling", 1.0)
        return head.summed_loss(self.model.get_output_embeddings(), hidden, batch.targets, config.vocab_size)

    def _padded_loss(self, batch: Batch) -> torch.Tensor:
        logits = self.model(input_ids=batch.ids, attention_mask=batch.mask, use_cache=False).logits
        trained = logits.flatten(0, 1).index_select(0, batch.trained)
        return functional.cross_entropy(trained.float(), batch.targets, reduction="sum")

    def _noisy(self, embeddings: torch.Tensor, batch: Batch) -> torch.Tensor:
        """NEFTune, scaled by each example's own length so that batching does not change it."""
        lengths = torch.tensor(batch.lengths, device=embeddings.device)
        per_token = lengths.repeat_interleave(lengths)[None, :] if self.flat else lengths[:, None]
        bound = self._neftune_alpha / (per_token[..., None] * embeddings.shape[-1]).sqrt()
        return embeddings + (torch.empty_like(embeddings).uniform_(-1, 1) * bound).to(embeddings.dtype)
