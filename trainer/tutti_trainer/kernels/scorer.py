"""From a micro-batch to each trained token's log-probability."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import head, neftune
from tutti_trainer.kernels.batch import Batch, collate, take
from tutti_trainer.kernels.dropout import CurrentKeys
from tutti_trainer.kernels.graphs import Graphs


@dataclass(kw_only=True)
class Choice:
    """What `choice.install` decided. `flat` is the path without padding, and `names` says what runs each part."""

    on_gpu: bool
    flat: bool
    share: bool
    head: head.Head
    names: dict[str, str]
    keys: CurrentKeys = field(default_factory=CurrentKeys)


class Scorer(nn.Module):
    def __init__(self, model: Any, choice: Choice, device: torch.device, *, autocast: bool, noise: float) -> None:
        """`noise` is NEFTune's alpha."""
        super().__init__()
        self.model, self.choice, self.device = model, choice, device
        self.graphs: Graphs | None = None
        self._autocast, self._noise = autocast, noise

    def collate(self, groups: list[list[Tokens]], seed: int = 0) -> Batch:
        # Noise differs with an example's length, so a common prefix is not the same in two of them.
        share = self.choice.share and not (self.training and self._noise)
        return collate(groups, self.device, padded=not self.choice.flat, share=share, seed=seed)

    def autocast(self, *, cache: bool = True) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocast, cache_enabled=cache)

    def forward(self, batch: Batch) -> head.LogProbs:
        noise = None
        if self.training and self._noise:
            add = neftune.add_by_example if self.choice.on_gpu else neftune.add
            noise = self.model.get_input_embeddings().register_forward_hook(lambda _, __, e: add(e, batch, self._noise))
        try:
            return self._flat(batch) if self.choice.flat else self._padded(batch)
        finally:
            if noise is not None:
                noise.remove()

    def states(self, batch: Batch, parameters: dict[str, torch.Tensor] | None = None) -> torch.Tensor:
        """The last layer's, as (tokens, width). A graph passes stand-ins for the trained parameters."""
        # These stay until the next micro-batch, as recomputation needs them again.
        self.choice.keys.keys = batch.dropout_keys
        body = self.model.base_model
        arguments = {"input_ids": batch.ids, "position_ids": batch.positions, "use_cache": False, "spans": batch.spans}
        # A graph would go on using a cached copy of weights that have changed.
        with self.autocast(cache=parameters is None):
            result = (
                body(**arguments) if parameters is None else torch.func.functional_call(body, parameters, (), arguments)
            )
        states: torch.Tensor = result.last_hidden_state.squeeze(0)
        return states

    def _flat(self, batch: Batch) -> head.LogProbs:
        replayed = self.graphs and self.training and not self.model.is_activation_checkpointing
        hidden = take(self.graphs(batch) if self.graphs and replayed else self.states(batch), 0, batch.trained)
        if (scaling := getattr(self.model.config, "logits_scaling", 1.0)) != 1:
            hidden = hidden / scaling
        with self.autocast():
            return self.choice.head.log_probs(self.model.get_output_embeddings(), hidden, batch.targets)

    def _padded(self, batch: Batch) -> head.LogProbs:
        self.choice.keys.keys = batch.dropout_keys
        with self.autocast():
            logits = self.model(input_ids=batch.ids, attention_mask=batch.mask, use_cache=False).logits
            return head.of_logits(logits.flatten(0, 1).index_select(0, batch.trained), batch.targets)
