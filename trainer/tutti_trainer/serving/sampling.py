"""One answer in the making: chooses its tokens, and hands each to whoever waits for it."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from tutti_trainer.data.images.processor import Processor
from tutti_trainer.generation.sampling import Sampling
from tutti_trainer.serving.grammar import Grammar


@dataclass(frozen=True)
class Token:
    """But for a sampler's, the log-probabilities are the model's own. `finish` is OpenAI's reason."""

    id: int
    finish: str | None
    # None for a prompt's first token, which nothing predicts.
    logprob: float | None = 0.0
    likeliest: tuple[tuple[int, float], ...] = ()


@dataclass
class Row:
    prompt: list[int]
    limit: int
    stops: list[int]
    sampling: Sampling
    hand_over: Callable[[Token | Exception], None]
    # Which of a shared base model's adapters answers, or None.
    adapter: str | None = None
    grammar: Grammar | None = None
    # How many of the likeliest tokens to report, or None for no log-probabilities at all.
    top_logprobs: int | None = None
    # For a row that wants its prompt's log-probabilities: it grows by each token after the first, as it is read.
    scored_prompt: list[Token] | None = None
    # Adapters that share a base may have trained at different sizes of image.
    processor: Processor | None = None
    # Whether the log-probabilities of written tokens are those with which they were drawn.
    scores_as_drawn: bool = False
    tokens: list[int] = field(default_factory=list)
    # Any thread may set this.
    has_ended: bool = False

    def __post_init__(self) -> None:
        # Its own, so that a seed gives the same answer whatever else is being written.
        seed = self.sampling.seed
        self._random = torch.Generator().manual_seed(random.getrandbits(63) if seed is None else seed)

    def choose(self, logits: torch.Tensor) -> None:
        """A failure ends only this row."""
        try:
            self.hand_over(self._next(logits.float().cpu()))
        except Exception as error:
            self.fail(error)

    def score_prompt(self, logits: torch.Tensor) -> None:
        """Takes the logits of the prompt's positions, some at a time."""
        assert self.scored_prompt is not None
        following = self.prompt[1 + len(self.scored_prompt) :]
        self.scored_prompt += [self._scored(t, None, own.float()) for t, own in zip(following, logits, strict=False)]

    def fail(self, error: Exception) -> None:
        self.has_ended = True
        self.hand_over(error)

    def _next(self, logits: torch.Tensor) -> Token:
        token = self.sampling.draw(self.grammar.restrict(logits) if self.grammar else logits, self._random)
        self.tokens.append(token)
        finish = "stop" if token in self.stops else "length" if len(self.tokens) >= self.limit else None
        if finish:
            self.has_ended = True
        elif self.grammar:
            self.grammar.advance(token)
        return self._scored(token, finish, self.sampling.scores(logits) if self.scores_as_drawn else logits)

    def _scored(self, token: int, finish: str | None, logits: torch.Tensor) -> Token:
        if self.top_logprobs is None:
            return Token(token, finish)
        # JSON has no infinity, and OpenAI reports this.
        logprobs = logits.log_softmax(-1).clamp(min=-9999)
        values, ids = logprobs.topk(self.top_logprobs)
        return Token(token, finish, float(logprobs[token]), tuple(zip(ids.tolist(), values.tolist(), strict=True)))
