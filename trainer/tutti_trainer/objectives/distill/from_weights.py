"""Brings the student's next-token distributions to the teacher's, along its own samples or along other answers."""

from typing import Any

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.plan import Group, Plan, members
from tutti_trainer.data.store import Examples, InMemory
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.divergence import States, divergence
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.kernels.scorer import Readout, Scorer
from tutti_trainer.model import architectures
from tutti_trainer.model import teacher as teachers
from tutti_trainer.objectives.distill.teacher import Teacher, check_fits
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work
from tutti_trainer.objectives.rollouts.sampler import Completion, FromTrainedWeights, Sampler
from tutti_trainer.spec.config import Fsdp
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import START_AFRESH, InputError


class FromWeights(Objective):
    """`LogProbs.total` is the summed divergence, and `each` the student's entropies."""

    metrics = ("entropy",)

    def __init__(self, context: Context) -> None:
        assert context.settings.teacher
        assert context.settings.sampling
        self._context, self._settings, self._sampling = context, context.settings.teacher, context.settings.sampling
        self.temperature = self._settings.temperature
        data = context.data
        stores = {id(split.store): split.store for split in (data.train, data.eval) if split}.values()
        used = set[int]().union(*(store.distinct_tokens()[0] for store in stores))
        self._config = teachers.checked_config(self._settings, context.tokenizer, used)
        # Whether the student writes answers, and whether the teacher does.
        share = self._settings.student_share
        self._writes = (share > 0, share < 1 and not self._settings.given_answers)
        for config, writes in zip((context.model_config, self._config), self._writes, strict=True):
            if writes and context.sharded and not architectures.is_unpadded(config):
                raise InputError(f"{config.model_type} cannot generate under FSDP", "Remove fsdp.")
        longest = max(int(self._lengths(store).max()) for store in stores)
        check_fits(context, self._config, min(longest, longest_context(context.model_config)))

    def _lengths(self, store: Examples) -> Any:
        sampled = store.lengths - store.trained_counts + self._sampling.max_tokens
        return np.maximum(store.lengths, sampled) if any(self._writes) else store.lengths

    def plan(self, context: Context) -> Plan:
        return self._plan(context, self._lengths(context.data.train.store))

    def load_beside(self, scorer: Scorer, fsdp: Fsdp | None) -> None:
        self._teacher = Teacher(self._context, self._config, scorer, fsdp)
        configs = (scorer.model.config, self._config)
        self._vocabulary: int = min(config.get_text_config().vocab_size for config in configs)

    def start(self, generator: Generator, total_steps: int) -> None:
        self._samplers: dict[bool, Sampler] = {True: FromTrainedWeights(generator, self._sampling)}
        if self._writes[1]:
            shared = (generator.stops, generator.world, generator.stop_requests)
            of_teacher = Generator(self._teacher.scorer, self._teacher.strategy, *shared)
            self._samplers[False] = FromTrainedWeights(of_teacher, self._sampling)

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        """Each row draws for itself who answers it, so ranks and micro-batches change nothing."""
        examples, seed, share = (
            [store[n] for n in members(groups)],
            self._context.train.seed,
            self._settings.student_share,
        )
        by_student = np.random.RandomState([seed, step]).random_sample(len(examples)) < share
        if not step:
            # Answers that stay the same make evaluations comparable.
            by_student[:] = share == 1
        written = list[Completion]()
        for is_student, sampler in self._samplers.items():
            if numbers := np.flatnonzero(by_student == is_student).tolist():
                prompts = [_prompt_of(examples[number]) for number in numbers]
                completions = sampler.sample(prompts, [[seed, step, number] for number in numbers])
                for number, prompt, completion in zip(numbers, prompts, completions, strict=True):
                    examples[number] = self._joined(prompt, completion.ids)
                written += completions
        self._examples = InMemory(examples)
        known = {
            "completions/mean_length": float(np.mean([len(completion.ids) for completion in written] or 0)),
            "completions/clipped_ratio": float(np.mean([not completion.stopped for completion in written] or 0)),
        }
        weight, singly = int(self._examples.trained_counts.sum()), [(number,) for number in range(len(examples))]
        return Work(self._examples, list[Group](singly), weight, metrics=known if written else {})

    def _joined(self, prompt: list[int], completion: list[int]) -> Tokens:
        """An answer ends at a spare row of its writer's head, for which the other model has no embedding."""
        end = next((n + 1 for n, token in enumerate(completion) if token >= self._vocabulary), len(completion))
        ids = np.array(prompt + completion[:end], dtype=np.int32).clip(max=self._vocabulary - 1)
        return Tokens(ids, np.arange(len(ids)) >= len(prompt))

    def readout(self, batch: Batch) -> Readout:
        # The teacher goes first, so that its activations are gone before the student's are kept.
        taught = self._teacher.states([self._examples[example] for example in batch.examples])

        def compare(own: States) -> LogProbs:
            found = divergence(own, taught, self._context.settings.beta, self._vocabulary)
            return LogProbs(found.entropy, found.total)

        return compare

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        return Sums(log_probs.total, {"entropy": torch.sum(log_probs.each)})

    def state(self) -> dict[str, Any]:
        return {"teacher": self._teacher.identity}

    def restore(self, state: dict[str, Any]) -> None:
        if state != self.state():
            message = (
                f"cannot resume, because {self._settings.name} is not the teacher that the checkpoint learned from"
            )
            raise InputError(message, f"Name that teacher. {START_AFRESH}")


def _prompt_of(example: Tokens) -> list[int]:
    prompt: list[int] = example.ids[: example.trained.argmax() if example.trained.any() else None].tolist()
    return prompt
