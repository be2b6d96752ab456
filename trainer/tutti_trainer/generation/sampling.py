"""Draws one answer's next token, for `tutti serve` and `tutti chat`."""

from dataclasses import dataclass

import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

# transformers' own default.
TOP_K = 50


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token."""

    temperature: float
    top_k: int = TOP_K
    top_p: float = 1
    seed: int | None = None
    min_p: float = 0

    def draw(self, logits: torch.Tensor, random: torch.Generator | None = None) -> int:
        if not self.temperature:
            return int(logits.argmax())
        return int(torch.multinomial(self.scores(logits).softmax(-1), 1, generator=random))

    def scores(self, logits: torch.Tensor) -> torch.Tensor:
        """The logits among which a token is drawn."""
        if not self.temperature:
            return logits
        scores = (logits[None] - logits.max()) / max(self.temperature, 1e-6)
        if self.top_k:
            scores = TopKLogitsWarper(self.top_k)(None, scores)
        if self.top_p < 1:
            scores = TopPLogitsWarper(self.top_p)(None, scores)
        if self.min_p:
            scores = MinPLogitsWarper(self.min_p)(None, scores)
        return scores[0]
