"""tutti.retain: holds the model to its base's own answers to general prompts, whatever the objective.

Before the first step the base answers the prompts, and how likely it found each of its tokens is kept. Steps then add
some of those answers, with a divergence from the kept likelihoods as their loss. So no second model is ever held.
"""

import base64
import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.plan import Plan, members
from tutti_trainer.data.store import InMemory
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.kernels.batch import Batch, send
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.model import architectures
from tutti_trainer.objectives.objective import Context, Objective, Work
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError
from tutti_trainer.training import retained_prompts

# A retained answer for so many of the task's rows, and about as long as they are, keeps the cost in proportion.
_ROWS_PER_ANSWER = 8
# A pass over one answer costs nearly as much as one over two, so they go in pairs, in fewer steps.
_TOGETHER = 2
_ANSWER_TOKENS = (32, 64, 128, 256)
# Keeps the logarithm of a token's complement finite where float32 rounds the token's probability to 1.
_LEAST_DOUBT = 1e-4


def divergence(base: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """KL(base, own) over two outcomes, the base's token and any other, from their log-probabilities of that token.

    Unlike training on the answer itself, it is zero at the base, and so does not make the model surer than that was.
    """
    base_rest, own_rest = _LEAST_DOUBT - base.expm1(), _LEAST_DOUBT - own.expm1()
    return base.exp() * (base - own) + base_rest * (base_rest.log() - own_rest.log())


@dataclass(frozen=True)
class Answers:
    """The base's, end to end. `ids` has each prompt and then its answer, and `log_probs` only the answers' values."""

    prompt_sizes: NDArray[np.int64]
    answer_sizes: NDArray[np.int64]
    ids: NDArray[np.int32]
    log_probs: NDArray[np.float32]

    def packed(self) -> str:
        """As text, for the cache and for a checkpoint's manifest."""
        np.savez_compressed(file := io.BytesIO(), **vars(self))
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def unpacked(cls, text: str) -> "Answers":
        return cls(**np.load(io.BytesIO(base64.b64decode(text))))


# Gives what is kept under a key, or else what the function makes.
Cached = Callable[[list[Any], Callable[[], str]], str]


class Retention:
    """It is made before the weights load. Then `begin` or `restore` gives it the base's answers."""

    def __init__(self, spec: config.Retain, objective: Objective, context: Context, plan: Plan) -> None:
        if objective.has_head:
            raise InputError("tutti.retain: a classifier writes no answers that could be retained", "Remove the key.")
        if context.sharded and not architectures.is_unpadded(context.model_config):
            message = f"tutti.retain: {context.model_config.model_type} cannot generate under FSDP"
            raise InputError(message, "Remove fsdp, or tutti.retain.")
        self._seed, self._batch = context.data_settings.seed, plan.global_batch
        # A pair stands in for the steps that its answers would have had one by one.
        self.weight = spec.weight * float(np.clip(_TOGETHER * _ROWS_PER_ANSWER / self._batch, 1, _TOGETHER))
        # The objective's passes score tokens at this temperature, so the base's are kept at it too.
        self._temperature = objective.temperature
        split, sampling = context.data.train, context.settings.sampling
        row_tokens = float(split.store.lengths[split.examples].mean()) + (sampling.max_tokens if sampling else 0)
        self._limit = max(size for size in _ANSWER_TOKENS if size <= max(row_tokens, _ANSWER_TOKENS[0]))
        prompts = retained_prompts.read(spec, context.tokenizer, context.data.chat_template, context.model_config)
        self._prompts = prompts[: self._taken_by(plan.total_steps)]

    def _taken_by(self, step: int) -> int:
        """How many answers the steps up to this one take. The first always has some."""
        return _TOGETHER * math.ceil(step * self._batch / (_TOGETHER * _ROWS_PER_ANSWER))

    def begin(self, generator: Generator, cached: Cached) -> None:
        """Before the first step."""
        key = [self._prompts, self._limit, generator.stops, self._temperature]
        self.restore(cached(key, lambda: self._answer(self._prompts, generator).packed()))

    def _answer(self, prompts: list[list[int]], generator: Generator) -> Answers:
        events.phase("Asking the base model the prompts to retain")
        chosen = torch.zeros(len(prompts), self._limit, device=generator.world.device)

        def pick(logits: torch.Tensor, numbers: list[int], positions: list[int]) -> torch.Tensor:
            chosen[numbers, positions] = (logits.float() / self._temperature).log_softmax(1).amax(1)
            return logits.argmax(1)

        written = generator.write(prompts, self._limit, pick)
        # Each rank has filled the rows of its own prompts.
        rows = np.sum(generator.world.gather(chosen.cpu().numpy()), axis=0)
        log_probs = np.concatenate([row[: len(ids)] for row, ids in zip(rows, written, strict=True)])
        ids = np.concatenate([prompt + ids for prompt, ids in zip(prompts, written, strict=True)], dtype=np.int32)
        return Answers(np.array(list(map(len, prompts))), np.array(list(map(len, written))), ids, log_probs)

    def restore(self, state: str) -> None:
        """Checkpoints keep `state`, since another machine would round the answers otherwise."""
        self.state, answers = state, Answers.unpacked(state)
        self._log_probs = np.split(answers.log_probs, np.cumsum(answers.answer_sizes)[:-1])
        rows = np.split(answers.ids, np.cumsum(answers.prompt_sizes + answers.answer_sizes)[:-1])
        pairs = zip(rows, answers.prompt_sizes, strict=True)
        self._store = InMemory([Tokens(ids, np.arange(len(ids)) >= prompt) for ids, prompt in pairs])

    def work(self, step: int) -> Work:
        """It follows from the seed and the step alone. With a small batch, some steps have none."""
        count = len(self._log_probs)
        groups: list[tuple[int, ...]] = []
        for place in range(self._taken_by(step - 1), self._taken_by(step)):
            lap, position = divmod(place, count)
            groups.append((int(np.random.RandomState([self._seed, lap]).permutation(count)[position]),))
        return Work(self._store, groups, int(self._store.trained_counts[members(groups)].sum()))

    def loss(self, log_probs: LogProbs, batch: Batch) -> torch.Tensor:
        """Summed over a micro-batch of `work`."""
        if not batch.examples:
            return log_probs.total
        base = send(np.concatenate([self._log_probs[example] for example in batch.examples]), batch.targets.device)
        return divergence(base, log_probs.each).sum()
