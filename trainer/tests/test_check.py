"""`tutti check` beside what the trainer really does."""

import json
import random
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tiny
from harness import LORA, Run

MIB = 1 << 20
LARGE = {
    "hidden_size": 768,
    "intermediate_size": 2048,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "initializer_range": 0.02,
}


def rows(count, words):
    rng = random.Random(0)
    return [{"text": " ".join(rng.choices(tiny.WORDS, k=words))} for _ in range(count)]


def test_the_data_sets_the_size_and_a_bad_row_fails(shop, llama):
    good = shop.recipe_file(llama, rows(4, 30), per_device_train_batch_size=2, **LORA)
    report = shop.json("check", good)
    assert report["ok"]
    assert report["memory"]["fits"]
    assert report["memory"]["micro_batch_tokens"] == 2 * report["data"]["longest"] < 100

    bad = shop.recipe_file(llama, [*rows(2, 5), {"txet": "misspelt"}])
    (finding,) = json.loads(shop.tutti("check", bad, "-o", "json", code=1).stdout)["findings"]
    assert finding["rule"] == "data"
    assert "rows.jsonl:3" in finding["message"]
    assert "learning_rate" in shop.tutti("check", good, "--set", "learning_rte=1", code=2).stdout


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "phi3", "qwen3", "gemma3_text", "mixtral"])
def test_parameters_are_counted_from_the_config(shop, models, architecture):
    folder = models(architecture)
    matrices = sum(t.numel() for t in load_file(Path(folder, "model.safetensors")).values() if t.ndim > 1)
    report = shop.json("check", shop.recipe_file(folder, rows(1, 1)), "--no-data")
    assert report["memory"]["parameters"] == pytest.approx(matrices, rel=0.01)


def test_each_suggestion_fits_when_it_is_followed(shop, tmp_path):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    config = {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, "dtype": "bfloat16", **sizes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    for fms in (False, True):
        recipe = shop.recipe_file(tmp_path, rows(1, 1), fms=fms, dtype="auto", max_length=4096)
        check = ["check", recipe, "--no-data", "--gpus", "2", "--device-memory", "24GB"]
        suggestions = json.loads(shop.tutti(*check, "-o", "json", code=1).stdout)["memory"]["suggestions"]
        assert len(suggestions) >= 3
        for suggestion in suggestions:
            followed = shop.json(*check, *shlex.split(suggestion["flags"]))["memory"]
            assert followed["peak_bytes"] == pytest.approx(suggestion["peak_bytes"], rel=0.02), suggestion


SHORT = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
LONG = {"per_device_train_batch_size": 1, **LORA}
# Layers, stored format, words in a row, ranks, and the recipe's keys.
CASES = {
    "full": (16, torch.float32, 16, 1, SHORT),
    "full, checkpoints": (16, torch.float32, 16, 1, {**SHORT, "save_strategy": "steps", "save_steps": 1}),
    "full, DDP": (16, torch.float32, 16, 2, SHORT),
    "full, FSDP": (24, torch.float32, 16, 2, {**SHORT, "fsdp": "full_shard"}),
    "LoRA, long rows": (16, torch.float32, 700, 1, LONG),
    "LoRA, recompute": (32, torch.float32, 400, 1, {**LONG, "gradient_checkpointing": True}),
    "LoRA, converted": (32, torch.bfloat16, 16, 1, {**SHORT, **LORA}),
    "LoRA, FSDP": (48, torch.float32, 16, 2, {**SHORT, **LORA, "fsdp": "full_shard"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_within_a_quarter_of_the_measured_peak(shop, tmp_path, case):
    layers, dtype, words, ranks, keys = CASES[case]
    model = tiny.model(tmp_path / "model", dtype=dtype, num_hidden_layers=layers, vocab_size=8192, **LARGE)
    output = tmp_path / "output"
    recipe = shop.recipe_file(model, rows(16, words), max_steps=2, output_dir=output, **keys)
    memory = shop.json("check", recipe, "--procs", ranks)["memory"]
    shop.tutti("run", recipe, "--procs", ranks)
    measured = max(Run(output).of("done")[0]["peak_memory_bytes"])
    print(f"\n| {case} | {memory['peak_bytes'] // MIB} | {measured // MIB} |")
    assert memory["parts_bytes"]["runtime"] < measured / 2, "the interpreter, not the model, was measured"
    assert memory["peak_bytes"] == pytest.approx(measured, rel=0.25)
