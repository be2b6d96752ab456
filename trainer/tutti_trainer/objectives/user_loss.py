"""tutti.loss: SFT in which a user's function gives each example's loss from its tokens' log-probabilities."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tutti_trainer.data import kept_rows
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.plan import Group
from tutti_trainer.data.store import Examples
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.objective import Context, Policy, Sums, Work
from tutti_trainer.objectives.sft import Sft
from tutti_trainer.spec import heartbeat, user_code
from tutti_trainer.spec.config import Function
from tutti_trainer.spec.errors import InputError

# Trying an example takes about a fifth of a millisecond.
EXAMPLES_REHEARSED = 10_000
_SCALES = (1, 0.01, 5, 0.1)
_RETURN = "Return one number that PyTorch has computed from log_probs, such as -log_probs.sum()."
_KEEP_GRADIENT = "Keep to PyTorch's operations: .item(), .detach(), float(), NumPy and torch.tensor() drop it."


class UserLoss(Sft):
    summed = False

    def __init__(self, function: Function) -> None:
        self._code = user_code.load(function, user_code.LOSS)

    @classmethod
    def create(cls, context: Context) -> "UserLoss":
        assert context.train.loss
        objective = cls(context.train.loss)
        for split in filter(None, (context.data.train, context.data.eval)):
            examples = split.examples[:: -(-len(split.examples) // EXAMPLES_REHEARSED)].tolist()
            learns = objective.rehearse(split.store.__getitem__, examples, context.world.device)
            if split is context.data.train and len(examples) == len(split.examples) and not learns:
                message = f"{objective._code} gives no row a gradient, so nothing would be learned"
                raise InputError(message, _RETURN)
        return objective

    def rehearse(self, tokens_at: Callable[[int], Tokens], examples: Iterable[int], device: torch.device) -> bool:
        """Tries the function on made-up log-probabilities, before any weights load. Returns whether any had a slope."""
        learns = False
        for example in examples:
            heartbeat.beat(steady=False)
            if count := int(tokens_at(example).trained.sum()):
                # From likely to unlikely, since a function may count only some tokens or examples.
                made_up = -torch.logspace(-1, 0, count, device=device) * _SCALES[example % len(_SCALES)]
                with torch.enable_grad():
                    _, slopes = self._losses([made_up], [kept_rows.row_of(tokens_at, example)])
                learns = learns or bool(slopes.any())
        return learns

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        self._store = store
        return super().prepare(store, groups, step, policy)

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        each = log_probs.each
        # The probes of memory have examples of no store. The loop explains a model that has diverged.
        if not (batch.examples and len(each) and each.isfinite().all()):
            return Sums(-each.sum(), {})
        # The last piece of a split text may have one token, which trains nothing.
        counts = {example: count for example, count in zip(batch.examples, batch.trained_counts, strict=True) if count}
        rows = [kept_rows.row_of(self._store.__getitem__, example) for example in counts]
        total, slopes = self._losses(list(each.detach().split(list(counts.values()))), rows)
        # This has the function's value, and its gradient.
        return Sums(total + ((each - each.detach()) * slopes).sum(), {})

    def _losses(
        self, log_probs: list[torch.Tensor], rows: list[tuple[str, dict[str, Any]]]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The examples' total, and its slope at each token.

        The function is differentiated here, apart from the model, so that whatever goes wrong in it has a row.
        """
        results = [self._one(own, *row) for own, row in zip(log_probs, rows, strict=True)]
        losses, slopes = torch.stack([loss for loss, _ in results]), torch.cat([slope for _, slope in results])
        if not (losses.sum() + slopes.sum()).isfinite():
            for (where, _), (loss, slope) in zip(rows, results, strict=True):
                if not (loss.isfinite() and slope.isfinite().all()):
                    what = "a loss whose gradient is not finite" if loss.isfinite() else str(loss.item())
                    hint = "Look for a division by 0, a logarithm or a root of 0, or a column that is not a number."
                    raise InputError(f"{where}: {self._code} returned {what}", hint)
        return losses.sum(), slopes

    def _one(self, log_probs: torch.Tensor, where: str, row: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
        code, training = self._code, torch.is_grad_enabled()
        given = log_probs.clone().requires_grad_(training)
        # It gets a copy, which it may change in place.
        result = code.call(where, given.clone(), row, hint="Mend the function, or the row.")
        if isinstance(result, torch.Tensor) and result.numel() != 1:
            raise InputError(f"{where}: {code} returned a tensor of shape {tuple(result.shape)}", _RETURN)
        if not isinstance(result, torch.Tensor | numbers.Real):
            raise InputError(f"{where}: {code} returned {result!r:.60}", _RETURN)
        loss, slope = torch.as_tensor(result).reshape(()).to(given), None
        if training and loss.requires_grad:
            (slope,) = code.calling(lambda: torch.autograd.grad(loss, given, allow_unused=True)).call(where)
        # A plain 0 leaves an example out.
        if training and slope is None and loss != 0 and loss.isfinite():
            raise InputError(f"{where}: {code} returned a loss without a gradient", _KEEP_GRADIENT)
        return loss.detach(), torch.zeros_like(given) if slope is None else slope
