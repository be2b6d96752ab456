"""Recomputed layers keep their gradients on the GPU's path, in the cases where other trainers have lost them."""

import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import reference
import tiny
from harness import LORA
from tutti_trainer.training import memory

pytestmark = [pytest.mark.cpu, pytest.mark.slow]
# They begin alike, and are longer than the tiny models' windows.
ROWS = [row | {"prompt": "the red cat sleeps " + row["prompt"]} for row in tiny.pairs(3, most=4)]


@pytest.fixture(autouse=True)
def _no_room(monkeypatch):
    measure = memory.measure
    monkeypatch.setattr(memory, "measure", lambda *args: ((costs := measure(*args)[0]), 4.5 * costs.kept))


@pytest.mark.parametrize(("family", "part"), [("gpt_oss", ".sinks"), ("gemma4", ".k_proj.weight")])
def test_sinks_and_lent_keys_get_the_gradients_of_transformers_own_attention(gpu, models, family, part):
    """SGD at a rate of 1 moves each weight by its gradient."""
    keys = {"max_steps": 1, "optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "activation_offloading": True}
    run = gpu.train(models(family), ROWS, **keys)
    setup = run.of("start")[0]["setup"]
    assert (setup["recompute"], setup["kernels"]["attention"]) == (True, "flash")
    plain = reference.declared(models(family)).train()
    plain(**reference.padded(tiny.tokenizer(), ROWS)).loss.backward()
    wanted = {name: p for name, p in plain.named_parameters() if name.endswith(part) and p.grad is not None}
    assert len(wanted) >= 2
    for name, weight in wanted.items():
        assert (weight - run.weights[name] - weight.grad).norm() < 2e-3 * weight.grad.norm(), name


@pytest.mark.parametrize("keys", [LORA, {}], ids=["lora", "full"])
def test_fp8_takes_a_layer_whose_inputs_weights_and_gradients_are_zero(gpu, tmp_path, keys):
    model = Path(tiny.model(tmp_path / "hollow", hidden_size=64, head_dim=16))
    weights = load_file(model / "model.safetensors")
    for name in ("self_attn.v_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"):
        weights[f"model.layers.1.{name}.weight"].zero_()
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    keys = keys | {"max_steps": 2, "learning_rate": 1e-3, "tutti": {"fused_kernels": False}}
    wide, narrow = (gpu.train(str(model), ROWS, **keys, fp8=asked) for asked in (False, True))
    assert narrow.of("start")[0]["setup"]["recompute"]
    assert all(map(math.isfinite, narrow.series("grad_norm")))
    assert narrow.losses == pytest.approx(wide.losses, rel=0.03)
    assert all(torch.isfinite(weight).all() for weight in narrow.weights.values())
