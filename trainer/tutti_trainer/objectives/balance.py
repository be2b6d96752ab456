"""The load-balancing loss of a mixture of experts, which any objective may have added to it.

It is the Switch Transformer's: the experts' mean probabilities times the shares of tokens that pick them. transformers
takes the means over a micro-batch. Here they are over the step, so that ranks and micro-batches change nothing.
"""

from dataclasses import replace
from typing import Any

from tutti_trainer.data.plan import Group, Indexes, Plan, members
from tutti_trainer.data.store import Examples
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.kernels.scorer import Readout, Scorer
from tutti_trainer.model import architectures
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work
from tutti_trainer.spec.config import Fsdp, Train
from tutti_trainer.spec.errors import InputError


def coefficient(train: Train, config: Any) -> float:
    """The recipe's, or else the model's own where the recipe's dialect or the model's config turns the loss on."""
    text, asked = config.get_text_config(), train.router_loss
    if not (architectures.expert_count(config) > 1 and hasattr(text, "output_router_logits")):
        if asked:
            raise InputError(f"router_aux_loss_coef: {config.model_type} has no auxiliary loss", "Remove the key.")
        return 0.0
    if asked is not None:
        return asked
    is_on = train.model_router_loss or text.output_router_logits
    return float(getattr(text, "router_aux_loss_coef", 0.0)) if is_on else 0.0


def settled(train: Train, config: Any) -> Train:
    """With the coefficient that applies, or with None if the loss is off, which is what checkpoints compare."""
    return replace(train, router_loss=coefficient(train, config) or None, model_router_loss=False)


def added_to(objective: Objective, coefficient: float | None) -> Objective:
    return Balanced(objective, coefficient) if coefficient else objective


class Balanced(Objective):
    routers = True

    def __init__(self, inner: Objective, coefficient: float) -> None:
        self._inner, self._coefficient = inner, coefficient
        self.summed, self.uses_reference, self.headline = inner.summed, inner.uses_reference, inner.headline
        self.metrics = (*inner.metrics, "aux_loss")
        self.temperature, self.has_settings = inner.temperature, inner.has_settings

    def plan(self, context: Context) -> Plan:
        return self._inner.plan(context)

    def load_beside(self, scorer: Scorer, fsdp: Fsdp | None) -> None:
        self._inner.load_beside(scorer, fsdp)

    def readout(self, batch: Batch) -> Readout | None:
        return self._inner.readout(batch)

    def start(self, generator: Generator, total_steps: int) -> None:
        self._inner.start(generator, total_steps)

    def groups(self, examples: Indexes) -> Indexes:
        return self._inner.groups(examples)

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        work = self._inner.prepare(store, groups, step, policy)
        tokens = int(work.store.lengths[members(work.groups)].sum())
        # The loop divides every sum by the weight.
        self._scale = max(1, work.weight) / tokens**2
        self._picks = policy.expert_picks(work)
        return work

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        assert log_probs.routing is not None
        loss, metrics = self._inner.sums(log_probs, batch)
        probabilities, own_picks = log_probs.routing
        picks = own_picks if self._picks is None else self._picks
        imbalance = (probabilities * picks).sum() * len(picks) * self._scale
        return Sums(loss + self._coefficient * imbalance, metrics | {"aux_loss": imbalance})

    def state(self) -> dict[str, Any]:
        return self._inner.state()

    def restore(self, state: dict[str, Any]) -> None:
        self._inner.restore(state)
