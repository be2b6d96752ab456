"""Trains under many layouts in one group of ranks, and holds each run to what one rank learns."""

import json
import os
from dataclasses import dataclass, field
from unittest.mock import patch

import pytest

from tutti_trainer.kernels import simulation

ROWS_IN_A_STEP = 4
_NOT_LEARNED = {"time", "tutti", "event", "tokens_per_second", "seconds", "gpu_memory_bytes", "mfu", "keep"}
_baselines = {}


@dataclass(frozen=True)
class Case:
    """`keys` say what is learned, and `layout` how the ranks divide it. `gpu_path` simulates that on a CPU."""

    model: str
    rows: list
    keys: dict
    layout: dict = field(default_factory=dict)
    gpu_path: bool = False


def _batch(shares):
    assert ROWS_IN_A_STEP % shares == 0
    return {"per_device_train_batch_size": ROWS_IN_A_STEP // shares}


def train(shop, ranks, cases):
    """Gives each case's run by its name."""
    recipes = {}
    for name, case in cases.items():
        batch = _batch(ranks // case.layout.get("context_parallel_size", 1))
        recipes[name] = shop.resolve(case.model, case.rows, **batch | case.keys | case.layout)
        recipes[name]["gpu_path"] = case.gpu_path
    return shop.train_on_ranks(ranks, recipes)


def alone(shop, case):
    """The run of one rank without any layout. Cases that differ only in theirs share it."""
    identity = json.dumps([case.model, case.rows, case.keys, case.gpu_path], default=str)
    if identity not in _baselines:
        with patch.dict(os.environ, simulation.VARIABLES if case.gpu_path else {}):
            _baselines[identity] = shop.train(case.model, case.rows, **_batch(1) | case.keys)
    return _baselines[identity]


def assert_as_one_rank(shop, case, run, *, from_step=1):
    """The loss, the gradient's norm and every other metric, held-out ones too."""

    def learned(own):
        events = (event for event in own.of("metrics") if event["step"] >= from_step)
        return {(e["step"], name): value for e in events for name, value in e.items() if name not in _NOT_LEARNED}

    expected = learned(alone(shop, case))
    assert {(from_step, "loss"), (from_step, "grad_norm")} <= expected.keys()
    assert learned(run) == pytest.approx(expected, rel=1e-4, abs=1e-5)
