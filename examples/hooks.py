"""The functions that hooks.yaml names. docs/hooks.md explains each kind."""

import math
from typing import Any

import torch


def in_two_wordings(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Makes two chats of each sum. Both are held out, or neither."""
    chats = []
    for question in (row["question"], row["question"].replace("+", "plus")):
        messages = [{"role": "user", "content": question}]
        # Rows for `tutti predict` have no answer.
        if answer := row.get("answer"):
            messages.append({"role": "assistant", "content": answer})
        chats.append({"messages": messages, "weight": 2 if len(answer or "") > 1 else 1})
    return chats


def weighted(log_probs: torch.Tensor, row: dict[str, Any]) -> torch.Tensor:
    """The usual loss, in which sums of two digits count twice."""
    loss: torch.Tensor = -row["weight"] * log_probs.sum()
    return loss


def until_learned(metrics: dict[str, float]) -> dict[str, float]:
    """Logs one more metric, and ends the run once most held-out answers are near."""
    return {"log_loss": math.log(metrics["loss"] + 1e-9), "stop": metrics.get("eval_near", 0) > 0.9}


def near(prediction: str, reference: str, row: dict[str, Any]) -> bool:
    return prediction.strip().isdecimal() and abs(int(prediction) - int(reference)) <= 1
