"""No file of a result is too large for a registry's layer."""

import json
import random
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from harness import LORA
from tutti_trainer.shipping import merging, shards
from tutti_trainer.spec import config


def weights(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()


def test_full_and_merged_models_come_in_shards(shop, llama, monkeypatch):
    def make():
        full = shop.train(llama, tiny.pairs(4), max_steps=1).folder
        merging.merge(base, str(adapter), merged := shop.path("merged"))
        return full, merged

    adapter = shop.train(llama, tiny.pairs(4), **LORA, max_steps=2, learning_rate=1e-2).folder
    base = config.parse(shop.resolve(llama, tiny.pairs(4))).model
    whole = make()
    monkeypatch.setattr(shards, "SHARD_BYTES", Path(llama, "model.safetensors").stat().st_size // 3)
    for one, several in zip(whole, sharded := make(), strict=True):
        assert len(list(several.glob("*.safetensors"))) >= 3
        torch.testing.assert_close(weights(several), weights(one))
    assert shards.INDEX in json.loads((sharded[0] / ".complete").read_text())["files"]


@pytest.mark.parametrize("seed", range(20))
def test_splitting_keeps_every_tensor(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1000)
    rng, tensors = random.Random(seed), {}
    files = [tmp_path / name for name in shards.names(rng.randint(1, 3))]
    for file in files:
        kinds = [torch.float32, torch.bfloat16, torch.uint8]
        own = {f"{file.name}.{n}": torch.rand(rng.randint(0, 400)).mul(99).to(rng.choice(kinds)) for n in range(6)}
        save_file(own, file)
        tensors |= own
    if len(files) > 1:
        shards.write_index(files)
    shards.split_large(tmp_path)
    found = {file.name: load_file(file) for file in tmp_path.iterdir() if file.name != shards.INDEX}
    assert sorted(found) == shards.names(len(found))
    assert all(len(own) == 1 or sum(t.nbytes for t in own.values()) <= 1500 for own in found.values())
    places = json.loads((tmp_path / shards.INDEX).read_text())["weight_map"]
    torch.testing.assert_close({key: found[name][key] for key, name in places.items()}, tensors, atol=0, rtol=0)
