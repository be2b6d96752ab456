"""The optimizer and learning-rate schedule, with transformers' meaning of each setting."""

import importlib.util
import math
from typing import Any

import numpy as np
import torch
from torch.optim.adamw import adamw

from tutti_trainer.kernels import adam8, rmsprop, rounding
from tutti_trainer.parallel.strategies import first_row, local
from tutti_trainer.spec.config import Optimizer
from tutti_trainer.spec.errors import InputError

_FOLLOW_EVAL_LOSS = ("reduce_lr_on_plateau", "greedy")


class AdamW8bit(torch.optim.AdamW):
    """`step` below keeps 8-bit moments for the weights that suit them, and leaves the others to PyTorch."""


def create(spec: Optimizer, parameters: dict[str, torch.nn.Parameter]) -> torch.optim.Optimizer:
    # Biases and norms, the only vectors among the weights, do not decay.
    groups = [
        {"params": [p for p in parameters.values() if p.ndim > 1], "weight_decay": spec.weight_decay},
        {"params": [p for p in parameters.values() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    groups = [group for group in groups if group["params"]]
    if spec.name == "sgd":
        return torch.optim.SGD(groups, lr=spec.learning_rate, foreach=False)
    if spec.name == rmsprop.NAME:
        return torch.optim.RMSprop(groups, lr=spec.learning_rate)
    if spec.name == adam8.NAME and not importlib.util.find_spec("bitsandbytes"):
        raise InputError(f"optim {adam8.NAME} needs bitsandbytes, which is not installed here", "Remove optim.")
    kind = AdamW8bit if spec.name == adam8.NAME else torch.optim.AdamW
    return kind(groups, lr=spec.learning_rate, betas=(spec.beta1, spec.beta2), eps=spec.epsilon, fused=True)


@torch.no_grad()
def step(optimizer: torch.optim.Optimizer, update: rounding.Update, seed: int) -> None:
    """Takes a step and clears the gradients. `update` moves the bfloat16 weights; all ranks have the same `seed`.

    It works on this rank's parts, since PyTorch's optimizers take no weights that are sharded in different ways.
    """
    count = sum(len(group["params"]) for group in optimizer.param_groups)
    keys = iter(np.random.default_rng(seed).integers(1 << 31, size=count).tolist())
    for group in optimizer.param_groups:
        fused = []
        for weight, key in zip(group["params"], keys, strict=False):
            if weight.grad is None:
                continue
            in_8_bits = isinstance(optimizer, AdamW8bit) and adam8.suits(weight)
            state = {slot: local(tensor) for slot, tensor in _state(optimizer, weight, in_8_bits=in_8_bits).items()}
            part, grad = local(weight), local(weight.grad)
            own = rmsprop.update if isinstance(optimizer, torch.optim.RMSprop) else adam8.update if in_8_bits else None
            if own or weight.dtype == torch.bfloat16:
                if state:
                    state["step"] += 1
                if part.numel():
                    # A shard takes the chances that its rows would have on one rank.
                    place = first_row(weight) * math.prod(weight.shape[1:])
                    (own or update)(part, grad, state, group, key + place)
            elif state:
                fused.append((part, grad, state["exp_avg"], state["exp_avg_sq"], state["step"]))
            else:
                continue
            # The optimizer passes over a weight that has no gradient.
            weight.grad = None
        if fused:
            *tensors, steps = map(list, zip(*fused, strict=True))
            adamw(*tensors, [], steps, fused=True, **rounding.adamw_settings(group))  # type: ignore[arg-type,misc]
    optimizer.step()
    optimizer.zero_grad()


def _state(optimizer: torch.optim.Optimizer, weight: torch.Tensor, *, in_8_bits: bool) -> rounding.Slots:
    state: rounding.Slots = optimizer.state[weight]
    if in_8_bits:
        adam8.start(weight, state)
    elif isinstance(optimizer, torch.optim.AdamW) and not state:
        state["step"] = torch.zeros((), device=weight.device)
        state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
    elif isinstance(optimizer, torch.optim.RMSprop) and not state:
        state["step"], state["square_avg"] = torch.zeros((), device=weight.device), torch.zeros_like(weight)
    return state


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
