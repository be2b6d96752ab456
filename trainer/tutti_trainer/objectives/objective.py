"""What the loop asks of an objective, and the module that joins one to the kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tutti_trainer.data.dataset import Dataset
from tutti_trainer.data.plan import Group, Indexes, Plan
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.store import Examples
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.kernels.batch import Batch, send
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.kernels.scorer import Readout, Scorer
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import config


class Sums(NamedTuple):
    """Over a micro-batch. The loop adds them up over the step, and divides them by its weight."""

    loss: torch.Tensor
    metrics: dict[str, torch.Tensor]


@dataclass(frozen=True)
class Work:
    """What a step, or an evaluation, puts through the model.

    `weight` is one denominator for all of it, so that ranks and micro-batches do not change what is learned.
    """

    store: Examples
    groups: list[Group]
    weight: float
    # For the metrics that are not divided by the weight. One that has 0 is left out.
    denominators: Mapping[str, float] = field(default_factory=dict)
    # The metrics that are known already.
    metrics: Mapping[str, float] = field(default_factory=dict)
    # Whether a group may be cut, since its examples stay together only to share their prompt.
    divisible: bool = False
    # The tokens of examples that belong to the step, but need no pass.
    skipped_tokens: int = 0


class Policy(Protocol):
    """The model, for passes without a gradient. Every rank makes the same calls, and gets all results."""

    def log_probs(self, work: Work, *, reference: bool = False) -> dict[int, NDArray[np.float32]]:
        """Of each example's trained tokens. The reference is the model as it was before the first step."""

    def reference_totals(self, work: Work) -> dict[int, float]:
        """The reference's sum for each example of the data, which is computed once for all epochs."""

    def expert_picks(self, work: Work) -> torch.Tensor | None:
        """How often the work's tokens pick each expert. None if it is one micro-batch, whose own pass shows that."""


@dataclass(frozen=True)
class Context:
    """What is known of a run when its objective is made, which is before any weights load."""

    settings: config.Objective
    train: config.Train
    data_settings: config.Data
    # Whether FSDP divides the weights among the ranks.
    sharded: bool
    trust_remote_code: bool
    data: Dataset
    tokenizer: Any
    model_config: Any
    world: World
    rows: DataSettings
    kernels: config.Kernels
    output_dir: str


class Objective:
    """An objective overrides `sums`, and whatever else it needs. registry.py gives it its name."""

    # Whether `Context.settings` applies to it, with disable_dropout. If so, a resume compares those settings.
    has_settings = True
    # The logits are divided by this.
    temperature = 1.0
    # Whether the loss needs only the total of the log-probabilities.
    summed = False
    # Whether it needs what a mixture's routers did: `LogProbs.routing`.
    routers = False
    uses_reference = False
    # Whether it trains a head that scores whole texts, and so makes `Context.model_config` a classifier's.
    has_head = False
    # The names of the metrics in its sums, which a rank without examples must know too.
    metrics: tuple[str, ...] = ()
    # The metric that leads a run's progress and summary, if the loss says too little. Higher is better.
    headline = ""

    @classmethod
    def create(cls, context: Context) -> "Objective":
        """Raises InputError for settings or data from which it could learn nothing."""
        return cls()

    def plan(self, context: Context) -> Plan:
        """Which examples each step takes."""
        return self._plan(context, context.data.train.store.lengths)

    def _plan(self, context: Context, lengths: Indexes, *, batch: int = 0, repeats: int = 1) -> Plan:
        data, examples = context.data, context.data.train.examples
        sizes = (lengths, data.max_length, context.world.mesh.data_size)
        return Plan(
            context.data_settings, context.train, examples, self.groups(examples), *sizes, batch=batch, repeats=repeats
        )

    def may_report(self, metric: str) -> bool:
        """Whether metric_for_best_model may name it. Other families of names are evaluation's to judge."""
        return metric in self.metrics or not metric.startswith(("rewards/", "logps/"))

    def load_beside(self, scorer: Scorer, fsdp: config.Fsdp | None) -> None:
        """Loads any other model that it needs, before the memory that is left for micro-batches is measured."""

    def start(self, generator: Generator, total_steps: int) -> None:
        """Called once the model is loaded. `generator` decodes with the weights that train."""

    def groups(self, examples: Indexes) -> Indexes:
        """A number for each example. Those with the same one stay together, in order, in one micro-batch."""
        return np.arange(len(examples))

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        """Comes before the micro-batches of a step, or with step 0 those of an evaluation."""
        return Work(store, groups, len(groups))

    def readout(self, batch: Batch) -> Readout | None:
        """What takes the place of the output head. It is asked for a filler too, so it may use collectives."""
        return None

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        """What a checkpoint must keep of it."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass


def owners(batch: Batch) -> torch.Tensor:
    """For each trained token, its example's place in the micro-batch."""
    return send(np.repeat(np.arange(len(batch.trained_counts)), batch.trained_counts), batch.targets.device)


def totals(values: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Each example's sum. In float64 the order does not matter, so an untrained model equals its reference."""
    return values.new_zeros(len(batch.trained_counts), dtype=torch.float64).index_add(0, owners(batch), values.double())


def column(values: Mapping[int, float] | NDArray[Any], batch: Batch) -> torch.Tensor:
    """A value for each of the micro-batch's examples, from those of the step."""
    return send(np.array([values[example] for example in batch.examples], dtype=np.float64), batch.targets.device)


class Criterion(nn.Module):
    """DDP and FSDP wrap this module, so no part of the loss escapes them."""

    def __init__(self, scorer: Scorer, objective: Objective) -> None:
        super().__init__()
        self.scorer, self._objective = scorer, objective

    def forward(
        self,
        batch: Batch,
        *,
        each_token: bool = False,
        routing: bool = False,
        other_loss: Callable[[LogProbs, Batch], torch.Tensor] | None = None,
    ) -> Any:
        """The summed loss, and the same with the metrics after it, as one vector without a gradient.

        With `each_token`, only the log-probabilities, and with `routing` only what the routers did. `other_loss` takes
        the objective's place, and only it is returned.
        """
        if other_loss:
            return other_loss(self.scorer(batch), batch)
        log_probs = self.scorer(batch, None if each_token or routing else self._objective.readout(batch))
        if each_token:
            return log_probs.each
        if routing:
            return log_probs.routing
        if batch.group_sizes:
            loss, metrics = self._objective.sums(log_probs, batch)
        else:
            # The filler trains no token, so this is a zero through which every gradient is still reduced.
            loss, metrics = log_probs.total, dict.fromkeys(self._objective.metrics, log_probs.total)
        sums = [loss, *(metrics[name] for name in self._objective.metrics)]
        return loss, torch.stack([value.detach().float() for value in sums])
