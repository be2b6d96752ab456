"""Supervised fine-tuning: the mean negative log-probability of a step's trained tokens."""

from typing import Any

import numpy as np

from tutti_trainer.data.plan import Group, members
from tutti_trainer.data.store import Examples
from tutti_trainer.kernels.batch import Batch, send
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.objective import Objective, Policy, Sums, Work
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import InputError


class Sft(Objective):
    """`router_loss` weighs a mixture's auxiliary loss, in which an example counts as often as it has trained tokens."""

    summed = True

    def __init__(self, router_loss: float = 0.0) -> None:
        self._router_loss, self.routers = router_loss, router_loss > 0
        self.metrics = ("aux_loss",) if self.routers else ()

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        return Work(store, groups, int(store.trained_counts[members(groups)].sum()))

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        if log_probs.imbalances is None:
            return Sums(-log_probs.total, {})
        counts = send(np.array(batch.trained_counts, dtype=np.float32), log_probs.total.device)
        imbalance = (log_probs.imbalances * counts).sum()
        return Sums(self._router_loss * imbalance - log_probs.total, {"aux_loss": imbalance})


def for_model(recipe: Recipe, config: Any) -> Sft:
    """As in transformers, the auxiliary loss is off unless the recipe or the model's own config asks for it."""
    text, asked = config.get_text_config(), recipe.train.router_loss
    experts = getattr(text, "num_local_experts", 0) or getattr(text, "num_experts", 0)
    if not (experts and hasattr(text, "router_aux_loss_coef")):
        if asked:
            raise InputError(f"router_aux_loss_coef: {config.model_type} has no auxiliary loss", "Remove the key.")
        return Sft()
    if asked is not None or text.output_router_logits:
        return Sft(text.router_aux_loss_coef if asked is None else asked)
    if text.router_aux_loss_coef:
        remedy = f"set router_aux_loss_coef: {text.router_aux_loss_coef} to add it, as TRL does"
        events.notice(f"the routers' auxiliary loss is off; {remedy}")
    return Sft()
