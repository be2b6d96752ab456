"""A function from Python on a real Ray cluster. `make e2e-ray` starts it."""

import sys
from pathlib import Path

import pytest

import tutti
from test_python_runs import _as_a_user  # noqa: F401
from test_ray import _cluster  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.ray]


def test_a_function_reports_its_metrics_and_its_model_from_the_workers(llama):
    scale = {"by": 0.5, "odd": float("inf")}

    def train(base, steps):
        import os

        print("I am", os.environ["RANK"], scale)
        for step in range(1, steps + 1):
            tutti.log(step=step, total_steps=steps, loss=scale["by"] / step)
        tutti.result(base, base=base)

    placed = {"tutti.python": sys.executable}
    run = tutti.run(train, args=[Path(llama), 2], name="own", on="ray", nodes=2, set=placed)
    status = run.wait()
    assert (status.step, status.loss, status.base_model) == (2, 0.25, str(llama))
    assert run.metrics() == [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]
    assert "I am 1 {'by': 0.5, 'odd': inf}" in run.logs(rank=1)
    assert (run.export("out") / "model.safetensors").read_bytes() == Path(llama, "model.safetensors").read_bytes()
    assert run.chat("red", max_tokens=2).answer == run.chat("red", max_tokens=2, base=True).answer
    run.delete(purge=True)
