"""Odds ratio preference optimisation: SFT on the chosen answer, plus better odds for it. It has no reference."""

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.plan import Group, Indexes, members
from tutti_trainer.data.store import Examples, InMemory
from tutti_trainer.kernels.batch import Batch, send
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.dpo import PAIR_METRICS, pair_metrics
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work, totals
from tutti_trainer.spec import events

# A certain answer would have infinite odds.
_NEARLY_CERTAIN = -1e-7


def _with_prompt(tokens: Tokens) -> Tokens:
    trained = np.arange(len(tokens)) > 0
    for image in tokens.images:
        trained[image.start : image.end] = False
    return Tokens(tokens.ids, trained, images=tokens.images)


class Orpo(Objective):
    """With `prompts`, the SFT part covers the prompt too, as in TRL."""

    metrics = (*PAIR_METRICS, "nll_loss", "log_odds_ratio", "log_odds_chosen")
    headline = "rewards/accuracies"

    def __init__(self, beta: float, *, prompts: bool) -> None:
        self._beta, self._prompts = beta, prompts

    @classmethod
    def create(cls, context: Context) -> Objective:
        completion_only = context.data_settings.completion_only
        if completion_only is None:
            events.notice("ORPO also learns the prompts, as in TRL; completion_only_loss: true leaves them out")
        return cls(context.settings.beta, prompts=not completion_only)

    def groups(self, examples: Indexes) -> Indexes:
        return np.arange(len(examples)) // 2

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        given = [store[example] for example in members(groups)]
        scored = [
            _with_prompt(tokens) if self._prompts and number % 2 == 0 else tokens for number, tokens in enumerate(given)
        ]
        # Which of an example's scored tokens are its answer's.
        self._in_answer = [own.trained[tokens.trained] for own, tokens in zip(given, scored, strict=True)]
        examples = InMemory(scored)
        self._chosen_length = float(examples.trained_counts[0::2].mean())
        return Work(examples, [(number, number + 1) for number in range(0, len(scored), 2)], len(groups))

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        in_answer = send(np.concatenate([self._in_answer[e] for e in batch.examples]), log_probs.each.device)
        means = totals(log_probs.each * in_answer, batch) / totals(in_answer, batch)
        log_odds = means - torch.log(-torch.expm1(means.clamp(max=_NEARLY_CERTAIN)))
        gaps = log_odds[0::2] - log_odds[1::2]
        nll = -totals(log_probs.each, batch)[0::2].sum() / self._chosen_length
        own = {"nll_loss": nll, "log_odds_ratio": logsigmoid(gaps).sum(), "log_odds_chosen": gaps.sum()}
        return Sums(nll - self._beta * own["log_odds_ratio"], pair_metrics(self._beta * means, means) | own)
