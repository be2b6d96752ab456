"""Group relative policy optimisation: raise those of a prompt's sampled answers that earn more than the others."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.plan import Group, Plan, grouped
from tutti_trainer.data.store import Examples, InMemory
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.kernels.batch import Batch, send
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work, column, owners, totals
from tutti_trainer.objectives.rollouts import sampler_gap
from tutti_trainer.objectives.rollouts.rounds import Round, Rounds
from tutti_trainer.spec.config import Sampling


class Grpo(Objective):
    headline = "reward"

    def __init__(self, beta: float, loss_type: str, settings: Sampling, rounds: Rounds, *, balanced: bool) -> None:
        """`balanced` says that a load-balancing loss is added, which every token has a part in."""
        self._balanced = balanced
        self._beta, self._type, self._settings, self._rounds = beta, loss_type, settings, rounds
        self.uses_reference, self.temperature = beta > 0, settings.temperature
        self.metrics = ("clip_ratio/low_mean", "clip_ratio/high_mean", "clip_ratio/region_mean")
        self.metrics += ("kl",) if beta else ()
        # The round that later steps still train on.
        self._round: Round | None = None

    @classmethod
    def create(cls, context: Context) -> Objective:
        settings, balanced = context.settings, bool(context.train.router_loss)
        assert settings.sampling
        loss_type, rounds = (settings.loss_types or ["dapo"])[0], Rounds(settings.sampling, context)
        return cls(settings.beta, loss_type, settings.sampling, rounds, balanced=balanced)

    def plan(self, context: Context) -> Plan:
        """A batch is the prompts of a round, and stays for all the steps that train on that round."""
        rounds = self._rounds
        lengths = context.data.train.store.lengths + rounds.added_tokens + self._settings.max_tokens
        plan = self._plan(context, lengths, batch=rounds.prompts, repeats=rounds.steps)
        plan.tokens_per_rank = plan.tokens_per_rank * self._settings.generations // rounds.parts
        return plan

    def may_report(self, metric: str) -> bool:
        """Reward functions log metrics under names of their own."""
        return True

    def start(self, generator: Generator, total_steps: int) -> None:
        self._rounds.attach(generator, total_steps)

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        prompts, parts = [store[example] for (example,) in groups], self._rounds.parts if step else 1
        place = (step - 1) % self._rounds.steps if step else 0
        sampled = self._round if place and self._round else self._rounds.play(prompts, step)
        size = len(sampled.completions) // len(prompts)
        counted = np.array([stopped or not self._settings.mask_truncated for stopped in sampled.stopped])
        # A rollout that has lost its environment has no tokens.
        counted &= [bool(ids) for ids in sampled.completions]
        # As in TRL, only the prompt of a masked completion has a part in the load-balancing loss.
        completions = [[] if self._balanced and not counted[n] else ids for n, ids in enumerate(sampled.completions)]
        asked = sampled.prompts or [prompts[n // size].ids.tolist() for n in range(len(completions))]
        written = sampled.sampled or [[True] * len(ids) for ids in completions]
        images = [prompts[n // size].images for n in range(len(completions))]
        examples = InMemory([_joined(*parts) for parts in zip(asked, completions, written, images, strict=True)])
        self._advantages, self._lengths = np.array(sampled.advantages), examples.trained_counts
        # Without a pull to the reference, a completion with no advantage has no gradient.
        acting = (counted & ((self._advantages != 0) | self.uses_reference)) | self._balanced

        def work_on(numbers: Any, weight: float = 1, **others: Any) -> Work:
            kept, skipped = numbers[acting[numbers]], int(examples.lengths[numbers[~acting[numbers]]].sum())
            return Work(examples, grouped(kept, kept // size), weight, divisible=True, skipped_tokens=skipped, **others)

        everything = np.arange(len(counted))
        if not place and (sampled.server_log_probs or (step and self._rounds.steps > 1)):
            # A stale server must show even in a round that teaches nothing.
            scored = everything[counted if sampled.server_log_probs else acting]
            old = policy.log_probs(Work(examples, grouped(scored, scored // size), 1, divisible=True))
            if sampled.server_log_probs:
                self._compare_with_server(sampled, old, policy, step)
            if step and self._rounds.steps > 1:
                sampled.log_probs = [old[n].tolist() if n in old else [] for n in range(len(counted))]
        self._weights = sampled.weights
        if step:
            self._round = sampled if place + 1 < self._rounds.steps else None
        mine, self._old = np.array_split(everything, parts)[place % parts], sampled.log_probs
        self._reference = policy.log_probs(work_on(mine), reference=True) if self.uses_reference else {}
        tokens = float((self._lengths * counted)[mine].sum())
        weight = {
            "dapo": (self._lengths * counted).sum() / parts,
            "bnpo": tokens,
            "grpo": len(mine),
            "dr_grpo": len(mine) * self._settings.max_tokens,
        }[self._type]
        metrics = {} if place else sampled.metrics
        return work_on(mine, float(weight), denominators=dict.fromkeys(self.metrics, max(1, tokens)), metrics=metrics)

    def _compare_with_server(self, sampled: Round, own: dict[int, Any], policy: Policy, step: int) -> None:
        server, theirs = self._settings.server, sampled.server_log_probs
        assert server
        sampled.server_log_probs = []
        gaps = {n: sampler_gap.differences(own[n], theirs[n]) for n in sorted(own) if len(own[n])}
        if not gaps:
            return
        checked = list(gaps.values())
        if probes := self._rounds.probes:
            examples = InMemory([_joined(prompt, c.ids, [True] * len(c.ids), ()) for prompt, c in probes])
            numbers = np.arange(len(probes))
            probed = policy.log_probs(Work(examples, grouped(numbers, numbers), 1, divisible=True))
            checked = [sampler_gap.differences(probed[n], c.log_probs) for n, (_, c) in enumerate(probes)]
        sampled.metrics |= sampler_gap.check(checked, server, step)
        if server.correction:
            weights, metrics = sampler_gap.weigh(list(gaps.values()), server)
            by_number = dict(zip(gaps, weights, strict=True))
            sampled.weights = [by_number.get(n, []) for n in range(len(theirs))]
            sampled.metrics |= metrics

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        settings, each, owner = self._settings, log_probs.each, owners(batch)
        advantage, lengths = column(self._advantages, batch)[owner], column(self._lengths, batch)
        # Completions that were just sampled have a ratio of 1, and still its gradient.
        log_ratio = each - (_tokens_of(self._old, batch) if self._old else each.detach())
        if settings.level == "sequence":
            log_ratio = (totals(log_ratio, batch) / lengths)[owner]
        ratio, low, high = log_ratio.exp(), 1 - settings.epsilon, 1 + settings.epsilon_high
        losses = -torch.minimum(ratio * advantage, ratio.clamp(low, high) * advantage)
        if self._weights:
            losses = losses * _tokens_of(self._weights, batch)
        below, above = ((ratio < low) & (advantage < 0)).sum(), ((ratio > high) & (advantage > 0)).sum()
        values = [below, above, below + above]
        if self._beta:
            gap = _tokens_of(self._reference, batch) - each
            divergence = (gap.exp() - gap - 1) * (ratio if settings.bias_correction else 1)
            losses = losses + self._beta * divergence
            values.append(divergence.sum())
        loss = (losses / lengths[owner] if self._type == "grpo" else losses).sum()
        return Sums(loss, dict(zip(self.metrics, values, strict=True)))

    def state(self) -> dict[str, Any]:
        return {"round": asdict(self._round)} if self._round else {}

    def restore(self, state: dict[str, Any]) -> None:
        self._round = Round(**state["round"]) if state else None


def _joined(prompt: Any, completion: list[int], sampled: list[bool], images: tuple[Image, ...]) -> Tokens:
    ids = np.concatenate([np.array(part, dtype=np.int32) for part in (prompt, completion)])
    return Tokens(ids, np.array([False] * len(prompt) + sampled[: len(completion)]), images=images)


def _tokens_of(by_example: Any, batch: Batch) -> torch.Tensor:
    return send(np.concatenate([by_example[e] for e in batch.examples], dtype=np.float32), batch.targets.device)
