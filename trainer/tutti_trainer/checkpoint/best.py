"""Follows the evaluations: which step was the best, and when to stop waiting for a better one."""

import json
import math
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tutti_trainer.checkpoint import commit, tensors
from tutti_trainer.parallel.world import World
from tutti_trainer.spec.config import Scoring
from tutti_trainer.spec.errors import ExplainedError


def update(best: dict[str, Any], scoring: Scoring, measured: dict[str, float], path: Path, step: int) -> None:
    """`best` goes into checkpoints. As in transformers, a gain below the threshold counts towards early stopping."""
    if not scoring.best_metric:
        return
    task = scoring.best_metric.removesuffix("+general")
    value = measured.get(task, math.nan)
    if task != scoring.best_metric:
        value += measured.get("eval_general", math.nan)
    gain = (value - best["value"]) * (1 if scoring.greater_is_better else -1) if "value" in best else math.inf
    if math.isfinite(value) and gain > 0:
        best.update(step=step, value=value, path=str(path), eval_loss=measured["eval_loss"])
    best["waited"] = 0 if math.isfinite(value) and gain > scoring.threshold else best.get("waited", 0) + 1


def summarise(
    summary: dict[str, Any],
    best: dict[str, Any],
    scoring: Scoring,
    headline: str,
    measured: dict[str, float],
    step: int,
) -> None:
    """Keeps the best evaluation for people to see: by the recipe's metric, or the objective's, or else by the loss."""
    if scoring.best_metric:
        metric, lower, value = scoring.best_metric, not scoring.greater_is_better, best.get("value", math.nan)
        is_best = best.get("step") == step
    else:
        metric = f"eval_{headline}" if f"eval_{headline}" in measured else "eval_loss"
        lower, value, known = metric == "eval_loss", measured[metric], summary.get("best")
        is_best = not known or (value < known["value"] if lower else value > known["value"])
    if is_best and math.isfinite(value):
        summary["best"] = {"metric": metric, "value": value, "step": step, "lower_is_better": lower}


def is_out_of_patience(best: dict[str, Any], scoring: Scoring) -> bool:
    return bool(0 < scoring.patience <= best.get("waited", 0))


def _as_of(checkpoint: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((checkpoint / commit.MANIFEST).read_text())["progress"]["loop"]["best"])
    except (OSError, ValueError, KeyError):
        return {}


def named_by(checkpoint: Path) -> str:
    """The folder's name of the best checkpoint, as of this one."""
    return Path(_as_of(checkpoint).get("path", "")).name


def _find(best: dict[str, Any], output: Path) -> tuple[Path, str]:
    """Returns its path, and what is wrong with it. The output folder may have been moved, or used by another run."""
    named = Path(best["path"])
    for path in (named, output / named.name):
        # The best checkpoint names itself, with the value that it reached.
        if all(_as_of(path).get(part) == best[part] for part in ("step", "value")):
            return path, commit.damage(path, json.loads((path / commit.MANIFEST).read_text())["crc32"])
    return named, "another run's checkpoint has taken its place" if _as_of(named) else "it is gone"


def restore(
    best: dict[str, Any], output: Path, parameters: dict[str, torch.nn.Parameter], world: World, *, sharded: bool
) -> None:
    """Only rank 0 reads an unsharded checkpoint, since the nodes may share no folder."""
    path, problem = world.gather(_find(best, output) if world.rank == 0 else None)[0]
    if problem:
        message = f"load_best_model_at_end cannot load {path}: {problem}"
        raise ExplainedError("OutputLost", message, "`tutti export --checkpoint STEP` takes any other checkpoint.")
    if sharded or world.rank == 0:
        tensors.load_weights(path, parameters, alone=not sharded)
    if not sharded and world.size > 1:
        with torch.no_grad():
            for parameter in parameters.values():
                dist.broadcast(parameter, 0)
