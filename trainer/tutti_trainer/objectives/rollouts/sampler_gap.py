"""Compares a server's log-probabilities with the trainer's: weighs the loss by their ratio, or stops the run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.spec.config import SamplingServer
from tutti_trainer.spec.errors import BetweenStepsError

MEAN_WEIGHT = "sampling/importance_sampling_ratio/mean"


def differences(trainer: Any, server: Sequence[float] | None) -> NDArray[np.float64]:
    """NaN for a token that the server could not score."""
    return np.asarray(trainer, dtype=np.float64) - np.asarray(server, dtype=np.float64)


def check(gaps: list[NDArray[np.float64]], settings: SamplingServer, step: int) -> dict[str, float]:
    """Rounding makes small gaps. Large ones mean that the server has other weights."""
    sizes, when = np.abs(np.concatenate(gaps)), f"step {step}" if step else "evaluation"
    sizes = sizes[~np.isnan(sizes)]
    if not len(sizes):
        raise BetweenStepsError(f"{when}: no log-probability of the sampling server is a number", "See its log.")
    if settings.max_gap and sizes.mean() > settings.max_gap:
        message = (
            f"{when}: the sampling server's log-probabilities differ from the trainer's by {sizes.mean():.3g} a token, "
            "so it has stale weights or another base model"
        )
        hint = (
            "Restart it on this run's base model, and `tutti resume`. If it differs on purpose, as a quantised one "
            f"does, raise tutti.max_sampler_gap from {settings.max_gap:g}."
        )
        raise BetweenStepsError(message, hint)
    name = "sampling/sampling_logp_difference"
    return {f"{name}/mean": float(sizes.mean()), f"{name}/max": float(sizes.max())}


def weigh(gaps: list[NDArray[np.float64]], settings: SamplingServer) -> tuple[list[list[float]], dict[str, float]]:
    """A weight for each token of each completion, and their metrics."""
    level, _, treatment = settings.mode.partition("_")
    low, high = settings.clip_min, settings.clip_max or math.inf
    weights, ratios, outside = [], [], []
    for own in gaps:
        known = np.nan_to_num(own)
        # Beyond this a float32 loss is infinite.
        ratio = np.exp((known.sum(keepdims=True) if level == "sequence" else known).clip(max=80))
        outside.append((ratio < low) | (ratio > high))
        ratios.append(ratio.clip(low, high) if treatment == "truncate" else np.where(outside[-1], 0, ratio))
        weights.append(np.broadcast_to(ratios[-1], own.shape).tolist())
    flat, name = np.concatenate(ratios), MEAN_WEIGHT.removesuffix("mean")
    figures = {"min": flat.min(), "mean": flat.mean(), "max": flat.max(), "clipped": np.concatenate(outside).mean()}
    return weights, {name + figure: float(value) for figure, value in figures.items()}
