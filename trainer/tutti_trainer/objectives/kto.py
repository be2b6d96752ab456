"""Kahneman-Tversky optimisation: raise good answers and lower bad ones, from a baseline that the step shares."""

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.image import keyed
from tutti_trainer.data.plan import Group, members
from tutti_trainer.data.post_training import GOOD
from tutti_trainer.data.store import Examples, InMemory
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work, column, totals
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError

# The paper that introduced KTO advises this ratio of the good answers' weight to that of the bad.
_BALANCED = (1.0, 4 / 3)


class Kto(Objective):
    uses_reference = True
    metrics = ("rewards/chosen", "rewards/rejected", "rewards/margins", "logps/chosen", "logps/rejected")
    headline = "rewards/margins"

    def __init__(self, settings: config.Objective, max_length: int) -> None:
        self._settings, self._max_length = settings, max_length
        # The reference's total for a step's mismatched answers, which come again unless rows are shuffled.
        self._mismatched_totals: dict[tuple[int, int], float] = {}

    @classmethod
    def create(cls, context: Context) -> Objective:
        _check_labels(context)
        return cls(context.settings, context.data.max_length)

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        examples = members(groups)
        self._is_good = {example: float(store[example].attached == GOOD) for example in examples}
        self._good = sum(self._is_good.values())
        self._bad = len(examples) - self._good
        self._reference = policy.reference_totals(Work(store, groups, len(groups)))
        has_baseline = self._settings.loss_types != ["apo_zero_unpaired"]
        self._baseline = self._divergence(store, examples, policy) if has_baseline else 0.0
        sides = {"chosen": self._good, "rejected": self._bad}
        denominators = {f"{kind}/{side}": count for kind in ("rewards", "logps") for side, count in sides.items()}
        denominators["rewards/margins"] = self._good * self._bad
        return Work(store, groups, len(groups), denominators, {"kl": self._baseline})

    def _divergence(self, store: Examples, examples: list[int], policy: Policy) -> float:
        """How far the model has moved in general: its mean gain on answers that belong to other prompts."""
        joined = InMemory(mismatched([store[example] for example in examples], self._max_length))
        work = Work(joined, [(number,) for number in range(len(examples))], len(examples))

        def total(*, reference: bool) -> float:
            each = policy.log_probs(work, reference=reference)
            return sum(float(each[number].sum(dtype=np.float64)) for number in range(len(examples)))

        key = (id(store), hash(tuple(examples)))
        if key not in self._mismatched_totals:
            self._mismatched_totals[key] = total(reference=True)
        return max(0.0, (total(reference=False) - self._mismatched_totals[key]) / len(examples))

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        settings, own, good = self._settings, totals(log_probs.each, batch), column(self._is_good, batch)
        bad, gains = 1 - good, own - column(self._reference, batch)
        weights = settings.desirable_weight * good + settings.undesirable_weight * bad
        losses = weights * torch.sigmoid((bad - good) * settings.beta * (gains - self._baseline))
        chosen, rejected = (settings.beta * (gains * side).sum() for side in (good, bad))
        values = (chosen, rejected, chosen * self._bad - rejected * self._good, (own * good).sum(), (own * bad).sum())
        return Sums(losses.sum(), dict(zip(self.metrics, values, strict=True)))


def _check_labels(context: Context) -> None:
    settings, train, data = context.settings, context.train, context.data
    labels = [data.train.store[e].attached == GOOD for e in data.train.examples]
    good, bad = sum(labels), labels.count(False)
    if not (good and bad):
        raise InputError("the rows that are not held out all have one label", "Hold out fewer rows.")
    if not _BALANCED[0] <= settings.desirable_weight * good / (settings.undesirable_weight * bad) <= _BALANCED[1]:
        low, high = (share * settings.undesirable_weight * bad / good for share in _BALANCED)
        events.notice(
            f"{good} answers are good and {bad} bad; a desirable_weight of {low:.3g} to {high:.3g} balances them"
        )
    batch = train.batch_size * train.accumulation * context.world.mesh.data_size
    if batch < 2 and settings.loss_types != ["apo_zero_unpaired"]:
        raise InputError("KTO takes its baseline from a step's other rows", "Use a global batch of 2 or more.")
    steps = [labels[start : start + batch] for start in range(0, len(labels), batch)]
    if not context.data_settings.shuffle and sum(len(set(step)) == 1 for step in steps) > 0.9 * len(steps):
        events.notice("the rows are sorted by label, and KTO takes them in order; set train_sampling_strategy: random")


def mismatched(examples: list[Tokens], max_length: int) -> list[Tokens]:
    """Each prompt with the answer of the nearest example before it that has another prompt, going round."""
    starts = [int(example.trained.argmax()) for example in examples]
    prompts = [
        keyed(example.ids, example.images)[:start].tobytes() for example, start in zip(examples, starts, strict=True)
    ]
    joined = []
    for number, own in enumerate(examples):
        earlier = range(number - 1, number - len(examples), -1)
        other = next((place for place in earlier if prompts[place] != prompts[number]), number - 1)
        prompt, answer = slice(starts[number]), slice(starts[other], None)
        ids = np.concatenate((own.ids[prompt], examples[other].ids[answer]))
        trained = np.concatenate((own.trained[prompt], examples[other].trained[answer]))
        images = tuple(image for image in own.images if image.end <= starts[number])
        # An answer of several turns may have a later image. It ends before that.
        shift = starts[number] - starts[other]
        end = min([max_length, *(i.start + shift for i in examples[other].images if i.start >= starts[other])])
        joined.append(Tokens(ids[:end], trained[:end], images=images))
    return joined
