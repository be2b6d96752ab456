"""Trains a head that scores whole texts: a reward model on pairs, or a classifier on labels."""

from typing import Any

import numpy as np
from torch.nn import functional

from tutti_trainer.data import scored_texts
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.plan import Group, Indexes
from tutti_trainer.data.scored_texts import Classes
from tutti_trainer.data.store import Examples
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.model import classifier
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work, column
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

# More labels than this share of the rows is a sign of the wrong column.
_MOSTLY_DIFFERENT = 0.5


def configure(spec: Model, config: Any, tokenizer: Any, counts: dict[str, Any]) -> list[str]:
    """Gives `config` a head for the labels in the data's `counts`, or without any for a reward. Returns its labels.

    A head that the model or its adapter has already goes on training, and keeps its order.
    """
    wanted, held = scored_texts.in_order(counts["labels"]), None
    if spec.adapter and classifier.is_adapter_of_one(spec.adapter):
        held = classifier.labels_of_adapter(spec.adapter)
    elif classifier.is_classifier(config):
        held = classifier.labels_of(config)
    if held and not (set(wanted) <= set(held) if wanted else len(held) == 1):
        needed = f"the label {min(set(wanted) - set(held))!r}" if wanted else "a single reward"
        message = f"{spec.adapter or spec.origin or spec.name} has a head for {', '.join(held)[:200]}, and not {needed}"
        raise InputError(message, "Start from the language model that it was made of.")
    labels = held or wanted or classifier.REWARD
    tokenizer.pad_token_id = scored_texts.pad_id(tokenizer)
    classifier.configure(config, labels, tokenizer.pad_token_id)
    # An adapter's result has them only in its record.
    counts["labels"] = labels if wanted else []
    return labels


class _Followed:
    """The kernels score the positions before trained tokens, so one that nothing reads follows each text."""

    def __init__(self, store: Examples) -> None:
        self._store, self.lengths, self.trained_counts = store, store.lengths + 1, store.trained_counts

    def __getitem__(self, index: int) -> Tokens:
        ids = self._store[index].ids
        return Tokens(np.append(ids, np.int32(0)), np.arange(len(ids) + 1) == len(ids))


class Head(Objective):
    """`LogProbs.each` has a row of scores for each example."""

    has_head = True
    headline = "accuracy"

    def __init__(self, context: Context) -> None:
        self._labels = configure(context.rows.model, context.model_config, context.tokenizer, context.data.counts)
        self._settings, self._followed = context.settings, dict[int, _Followed]()

    @classmethod
    def create(cls, context: Context) -> Objective:
        return cls(context)

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        self._known = {group[0]: self._attached(store[group[0]]) for group in groups}
        if id(store) not in self._followed:
            self._followed[id(store)] = _Followed(store)
        return Work(self._followed[id(store)], groups, len(groups))

    def _attached(self, example: Tokens) -> float:
        raise NotImplementedError


class RewardModelling(Head):
    """Bradley and Terry's loss: the chosen text is to score more than the rejected one, by the row's margin."""

    metrics = ("accuracy", "margin", "mean_reward")

    def groups(self, examples: Indexes) -> Indexes:
        return np.arange(len(examples)) // 2

    def _attached(self, example: Tokens) -> float:
        return float(example.attached or 0)

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        chosen, rejected = log_probs.each[0::2, 0], log_probs.each[1::2, 0]
        margins = chosen.new_tensor([self._known[example] for example in batch.examples[0::2]])
        losses = self._settings.centering * (chosen + rejected).square()
        losses = losses - functional.logsigmoid(chosen - rejected - margins)
        values = (chosen > rejected, chosen - rejected, (chosen + rejected) / 2)
        return Sums(losses.sum(), {name: value.sum() for name, value in zip(self.metrics, values, strict=True)})


class Classify(Head):
    metrics = ("accuracy",)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        data, self._numbers = context.data, {label: number for number, label in enumerate(self._labels)}
        for example in data.eval.examples if data.eval else ():
            assert data.eval
            where, label = Classes.attached_label(data.eval.store[example])
            if label not in self._numbers:
                message = f"{where}: no training row has the label {label!r}"
                raise InputError(message, f"Correct it; the labels are {', '.join(self._labels)[:200]}.")
        if len(self._labels) > max(2, _MOSTLY_DIFFERENT * len(data.train.examples)):
            events.notice(f"{len(self._labels)} labels in {len(data.train.examples)} rows leave few examples of each")

    def _attached(self, example: Tokens) -> float:
        return self._numbers[Classes.attached_label(example)[1]]

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        scores, wanted = log_probs.each, column(self._known, batch).long()
        loss = functional.cross_entropy(scores, wanted, reduction="sum")
        return Sums(loss, {"accuracy": (scores.argmax(1) == wanted).sum()})
