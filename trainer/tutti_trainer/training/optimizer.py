"""The optimizer and learning-rate schedule, with transformers' meaning of each setting."""

from typing import Any

import numpy as np
import torch

from tutti_trainer.kernels import rounding
from tutti_trainer.spec.config import Optimizer
from tutti_trainer.spec.errors import InputError

_FOLLOW_EVAL_LOSS = ("reduce_lr_on_plateau", "greedy")


def create(spec: Optimizer, parameters: dict[str, torch.nn.Parameter]) -> torch.optim.Optimizer:
    # Biases and norms, the only vectors among the weights, do not decay.
    groups = [
        {"params": [p for p in parameters.values() if p.ndim > 1], "weight_decay": spec.weight_decay},
        {"params": [p for p in parameters.values() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    groups = [group for group in groups if group["params"]]
    if spec.name == "sgd":
        return torch.optim.SGD(groups, lr=spec.learning_rate)
    return torch.optim.AdamW(
        groups, lr=spec.learning_rate, betas=(spec.beta1, spec.beta2), eps=spec.epsilon, fused=True
    )


@torch.no_grad()
def step(optimizer: torch.optim.Optimizer, update: rounding.Update, seed: int) -> None:
    """Takes a step and clears the gradients. `update` moves the bfloat16 weights; all ranks have the same `seed`."""
    weights = [(group, weight) for group in optimizer.param_groups for weight in group["params"]]
    keys = np.random.default_rng(seed).integers(1 << 31, size=len(weights)).tolist()
    for (group, weight), key in zip(weights, keys, strict=True):
        if weight.dtype != torch.bfloat16 or weight.grad is None:
            continue
        state = optimizer.state[weight]
        if isinstance(optimizer, torch.optim.AdamW):
            if not state:
                state["step"] = torch.zeros((), device=weight.device)
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
            state["step"] += 1
        update(weight, weight.grad, state, group, key)
        # The optimizer passes over a weight that has no gradient.
        weight.grad = None
    optimizer.step()
    optimizer.zero_grad()


class Schedule:
    def __init__(self, spec: Optimizer, optimizer: torch.optim.Optimizer, warmup: int, total: int) -> None:
        from transformers.optimization import get_scheduler

        self._optimizer = optimizer
        self._follows_eval = spec.schedule in _FOLLOW_EVAL_LOSS
        try:
            self._scheduler = get_scheduler(spec.schedule, optimizer, warmup, total, dict(spec.schedule_kwargs or {}))
        except (TypeError, ValueError) as error:
            raise InputError(f"lr_scheduler_type {spec.schedule}: {error}", "Check lr_scheduler_kwargs.") from None

    @property
    def rate(self) -> float:
        return float(self._optimizer.param_groups[0]["lr"])

    def after_step(self) -> None:
        if not self._follows_eval:
            self._scheduler.step()

    def after_eval(self, loss: float) -> None:
        if self._follows_eval:
            self._scheduler.step(loss)

    def state(self) -> dict[str, Any]:
        """Only a schedule that follows the held-out loss has more state than its step."""
        return {"rate": self.rate, "scheduler": self._scheduler.state_dict()} if self._follows_eval else {}

    def restore(self, step: int, state: dict[str, Any]) -> None:
        if self._follows_eval:
            self._scheduler.load_state_dict(state["scheduler"])
            rate = state["rate"]
        else:
            self._scheduler.last_epoch = step
            rate = self._scheduler.base_lrs[0] * self._scheduler.lr_lambdas[0](step)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
