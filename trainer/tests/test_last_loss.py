"""However a run ends, its last progress is that of its last step. `status`, `ls` and the page show that one."""

import math
import os
import signal

import pytest

import llamafactory_recipes
import tiny
from harness import Run
from test_best import overfits  # noqa: F401
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import StoppedError
from tutti_trainer.training import loop

pytestmark = pytest.mark.cpu


@pytest.fixture
def last_progress(monkeypatch, capsys):
    # Steps are then always too quick for each to be shown.
    monkeypatch.setattr(loop, "_PROGRESS_EVERY_SECONDS", math.inf)

    def read():
        printed = filter(None, map(events.decode, capsys.readouterr().out.splitlines()))
        return [(event["step"], event["loss"]) for event in printed if event["event"] == "progress"][-1]

    return read


def test_after_a_suspension(shop, llama, last_progress, monkeypatch):
    report, out = loop.Loop._report, shop.path("out")

    def report_and_stop(self, step):
        report(self, step)
        if step == 5:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(loop.Loop, "_report", report_and_stop)
    with pytest.raises(StoppedError):
        shop.train(llama, tiny.pairs(16), max_steps=20, output_dir=out)
    assert last_progress() == (5, Run(out).losses[4])


def test_after_stopping_early(shop, llama, last_progress, overfits):  # noqa: F811
    run = shop.train(llama, tiny.pairs(4, most=4), **overfits, early_stopping_patience=1)
    assert len(run.losses) < 30
    assert last_progress() == (len(run.losses), run.losses[-1])


@pytest.mark.slow
def test_after_suspending_llamafactory(shop, llama):
    recipe = llamafactory_recipes.recipe(shop, llama, max_steps=100_000, logging_steps=50_000, save_steps=50_000)
    shop.tutti("run", recipe, "--name=a", "--detach")
    llamafactory_recipes.past_step(shop, "a", 2)
    status, logged = shop.json("suspend", "a"), shop.json("metrics", "a")[-1]
    assert (status["step"], status["loss"]) == (logged["step"], logged["loss"])
