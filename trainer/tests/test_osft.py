"""peft_method: osft."""

import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import tiny
from tutti_trainer.training import osft

ROWS = tiny.pairs(32)
KEYS = {"peft_method": "osft", "max_steps": 4, "learning_rate": 2e-2, "weight_decay": 0.1}


def leak(before, after, frozen):
    """The share of a matrix's change that touches its largest directions, on either side."""
    left, _, right = torch.linalg.svd(before.double(), full_matrices=False)
    change = (after - before).double()
    return max((left[:, :frozen].T @ change).norm(), (change @ right[:frozen].T).norm()).item() / change.norm().item()


@pytest.mark.parametrize(("family", "ratio"), [("llama", 0.25), ("gpt2", 0.5)])
def test_only_the_small_directions_of_the_layers_matrices_move_under_adam(shop, models, family, ratio):
    run = shop.train(models(family), ROWS, **KEYS, unfreeze_rank_ratio=ratio, max_grad_norm=0)
    base = load_file(f"{models(family)}/model.safetensors")
    assert run.losses[-1] < run.losses[0]
    assert run.weights.keys() == base.keys()
    for name, after in run.weights.items():
        if after.ndim == 2 and (".layers." in name or ".h." in name):
            frozen = round(min(after.shape) * (1 - ratio))
            assert leak(base[name], after, frozen) < 1e-3, name
            assert leak(base[name], after, frozen + 1) > 1e-2, name
        else:
            assert after.equal(base[name]), name
    transformers.AutoModelForCausalLM.from_pretrained(run.folder)


def test_pefts_osf_is_another_method_since_adam_moves_its_frozen_directions(llama):
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    before = model.model.layers[0].mlp.up_proj.weight.detach().clone()
    wrapped = peft.get_peft_model(model, peft.OSFConfig(target_modules=["up_proj"], effective_rank=24))
    optimizer, ids = torch.optim.AdamW(wrapped.parameters(), 1e-2, weight_decay=0), torch.arange(20, 60)[None]
    wrapped(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    assert leak(before, wrapped.merge_and_unload().model.layers[0].mlp.up_proj.weight.detach(), 24) > 0.1


@pytest.mark.parametrize("shape", [(12, 8), (8, 12), (8, 8), (1, 5)])
@pytest.mark.parametrize("ratio", [0.01, 0.25, 0.9])
def test_the_projection_is_its_definition(shape, ratio):
    matrix, other = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    (left, _, right), frozen = torch.linalg.svd(matrix), osft.frozen_rank(matrix, ratio)
    expected = left[:, frozen:] @ left[:, frozen:].T @ other @ right[frozen:].T @ right[frozen:]
    directions = osft.Directions.of(matrix, ratio)
    assert expected.norm() > 0
    torch.testing.assert_close(directions.free_part(other), expected)
    torch.testing.assert_close(directions.restored(matrix + other), matrix + expected)


@pytest.mark.cpu
def test_a_resume_freezes_the_bases_directions_and_is_exact(shop, llama):
    keys = {**KEYS, "save_strategy": "steps", "save_steps": 2}
    whole = shop.train(llama, ROWS, **keys)
    keys["resume_from_checkpoint"] = shutil.copytree(whole.folder / "checkpoint-2", shop.path("checkpoint"))
    torch.testing.assert_close(shop.train(llama, ROWS, **keys).weights, whole.weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_checkpoint_exports_as_an_ordinary_model_and_new_tokens_train(shop, llama):
    keys = {**KEYS, "save_strategy": "steps", "save_steps": 4, "add_special_tokens": ["<pet>"], "dtype": "bfloat16"}
    rows = [row | {"completion": " <pet>"} for row in ROWS]
    done = shop.tutti("run", shop.recipe_file(llama, rows, **keys), "--name", "a")
    assert "the embeddings and the head train" in done.stderr
    shop.tutti("export", "a", "last", "--checkpoint", 4)
    result = load_file(f"{shop.json('status', 'a')['model_dir']}/model.safetensors")
    torch.testing.assert_close(load_file(shop.folder / "last/model.safetensors"), result, rtol=0, atol=0)
