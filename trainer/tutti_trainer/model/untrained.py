"""Chooses the tokens that a run must learn from nothing: those that were added, and those that the base never saw."""

from dataclasses import dataclass
from typing import Any

import torch

from tutti_trainer.data.chat import new_tokens
from tutti_trainer.data.store import Store
from tutti_trainer.model import vocabulary
from tutti_trainer.model.vocabulary import EMBEDDINGS, HEAD, NewToken, ReadRows
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model

# Tokens that no text had all get the same gradient, and end up with nearly one row. In SmolLM2-135M, ChatML's markers
# are at most 2.1% of their length from another row, in its instruction-tuned model 12%, and words 30% or more.
_ALIKE = 0.03
# Where embeddings are not tied they get no gradient, and weight decay takes them towards zero.
_VANISHED = 0.01
_ROWS_AT_ONCE = 4096
_NAMED = 8


@dataclass(frozen=True)
class Chooser:
    """`store` has the training rows, and `stops` the tokens that end their answers."""

    spec: Model
    tokenizer: Any
    store: Store
    stops: list[str]

    def choose(self, model: Any, read: ReadRows, at_least: int) -> list[NewToken]:
        """`at_least` is the size to which the adapter that goes on training has grown the vocabulary."""
        tokenizer, rows = self.tokenizer, vocabulary.size(model)
        used, written = self.store.distinct_tokens()
        added, listed = new_tokens.added(tokenizer), tokenizer.convert_tokens_to_ids(new_tokens.listed(self.spec))
        needed = max(at_least, max([*added, *listed, *used]) + 1)
        reset: dict[int, list[str]] = {number: [] for number in listed}
        if (self.spec.learn_markers or listed) and vocabulary.can_change(model):
            for part, found in self._untrained(model, read, used, written, listed).items():
                for number in found:
                    # An adapter has learned to do with the rows as they are.
                    reset[number] = [] if self.spec.adapter else [*reset.get(number, []), part]
        reset |= {number: [EMBEDDINGS, HEAD] for number in (*added, *range(rows, needed))}
        known = set(range(rows)) - {number for number, parts in reset.items() if parts}
        tokens = [self._token(number, reset[number], known) for number in sorted(reset)]
        _report(tokens, set(listed), used)
        return tokens

    def _untrained(
        self, model: Any, read: ReadRows, used: set[int], written: set[int], listed: list[int]
    ) -> dict[str, set[int]]:
        """Ordinary tokens are left alone, however rare: text can do without them, but no chat without markers."""
        tokenizer, rows, names = self.tokenizer, vocabulary.size(model), list(vocabulary.tables(model))
        added, stops = new_tokens.added(tokenizer), set(tokenizer.convert_tokens_to_ids(self.stops))
        special = tokenizer.added_tokens_decoder.keys() if self.spec.learn_markers else set(listed)

        def among(name: str, candidates: set[int]) -> set[int]:
            return _untrained_rows(read, f"{name}.weight", rows, sorted(n for n in candidates - added if n < rows))

        if not vocabulary.head_of(model):
            return {EMBEDDINGS: among(names[0], (used & special) | set(listed))}
        # No model learns to write the token that texts begin with.
        in_head = among(names[-1], ((written | stops) & special) - {tokenizer.bos_token_id} | set(listed))
        if stops & (in_head | added):
            in_embeddings = among(names[0], (used & special) | set(listed))
        else:
            # A model that can stop knows its template. It may never have had to write the markers that open turns.
            in_head -= set(tokenizer.convert_tokens_to_ids(new_tokens.markers(tokenizer))) - set(listed)
            in_embeddings = among(names[0], in_head | set(listed))
        tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
        return {EMBEDDINGS: in_embeddings, HEAD: in_head | in_embeddings if tied else in_head}

    def _token(self, number: int, reset: list[str], known: set[int]) -> NewToken:
        text = self.tokenizer.convert_ids_to_tokens(number) or ""
        pieces = [piece for piece in new_tokens.pieces(self.tokenizer, text) if piece in known] if reset else []
        # Text that the tokenizer could not spell starts at the mean of rows from all over the vocabulary.
        if reset and not pieces:
            pieces = sorted(known)[:: max(1, len(known) // 64)]
        return NewToken(number, text, number in new_tokens.added(self.tokenizer), pieces, reset)


def _untrained_rows(read: ReadRows, name: str, rows: int, candidates: list[int]) -> set[int]:
    """Those that are almost zero, almost another token's, or almost the mean, which growing a model gives them."""
    if not candidates:
        return set()
    # On the CPU, because a GPU may multiply in tf32, whose error would be as large as the distances that matter.
    own = torch.cat([read(name, number, 1) for number in candidates]).cpu().float()
    lengths = own.norm(dim=1)
    reach, alike = _ALIKE * lengths[:, None], torch.zeros_like(lengths)
    total, all_lengths = torch.zeros_like(own[0]), 0.0
    for first in range(0, rows, _ROWS_AT_ONCE):
        part = read(name, first, min(_ROWS_AT_ONCE, rows - first)).cpu().float()
        alike += (torch.cdist(own, part) <= reach).sum(1)
        total += part.sum(0)
        all_lengths += float(part.norm(dim=1).sum())
    is_mean = (own - total / rows).norm(dim=1) <= reach[:, 0]
    # Each row is like itself.
    found = (alike > 1) | is_mean | (lengths <= _VANISHED * all_lengths / rows)
    return {number for number, is_untrained in zip(candidates, found.tolist(), strict=True) if is_untrained}


def _report(tokens: list[NewToken], listed: set[int], used: set[int]) -> None:
    kinds: dict[str, list[str]] = {}
    for token in tokens:
        if token.added:
            kinds.setdefault("new tokens join the vocabulary", []).append(token.text)
        elif token.id in listed and not token.reset:
            kinds.setdefault("these tokens exist already, and train on from their rows", []).append(token.text)
        elif token.text:
            kinds.setdefault("the base model never learned these tokens, so their rows train", []).append(token.text)
        if token.id in listed and token.id not in used:
            kinds.setdefault("no training row has these listed tokens; check their spelling", []).append(token.text)
    for kind, texts in kinds.items():
        more = f" and {len(texts) - _NAMED} more" if len(texts) > _NAMED else ""
        events.notice(f"{kind}: {' '.join(texts[:_NAMED])}{more}")
