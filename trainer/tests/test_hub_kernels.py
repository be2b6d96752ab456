"""Kernels from the Hub, for those who turn them on, never take the place of tutti's own layers."""

import pytest

import tiny


@pytest.mark.slow
@pytest.mark.cold
def test_a_hybrids_rows_stay_apart(shop, models):
    model, rows, keys = models("qwen3_5"), tiny.pairs(8), {"max_steps": 2, "learning_rate": 1e-3}
    shop.env.update(USE_HUB_KERNELS="1", HF_HUB_OFFLINE="1")
    shop.tutti("run", shop.recipe_file(model, rows, **keys), "--name", "x")
    losses = [metrics["loss"] for metrics in shop.json("metrics", "x")]
    assert losses == pytest.approx(shop.train(model, rows, **keys).losses, rel=1e-5)
