"""LoftQ, against peft's."""

import json

import pytest
import torch
import transformers
from peft.utils.loftq_utils import loftq_init

import tiny
from tutti_trainer.spec.errors import InputError

RANK, ALPHA = 4, 12
KEYS = {"use_peft": True, "lora_r": RANK, "lora_alpha": ALPHA, "lora_dropout": 0, "lora_target_modules": "all-linear"}
KEYS |= {"load_in_4bit": True, "use_bnb_nested_quant": False, "init_lora_weights": "loftq", "max_steps": 1}


def corrections(run):
    keys = [key for key in run.weights if "lora_A" in key]
    return {
        key.removeprefix("base_model.model.").partition(".lora_A")[0]: (
            ALPHA / RANK * run.weights[key.replace("lora_A", "lora_B")] @ run.weights[key]
        )
        for key in keys
    }


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_adapter_starts_as_pefts_correction(shop, models, family):
    run = shop.train(models(family), tiny.pairs(8), **KEYS, learning_rate=0)
    model, compared = transformers.AutoModelForCausalLM.from_pretrained(models(family)), 0
    for name, ours in corrections(run).items():
        matrix = model.get_submodule(name).weight.detach()
        # On a CPU, bitsandbytes expands other widths wrongly for peft.
        if ours.shape[1] % 64 == 0:
            _, down, up = loftq_init((matrix.T if family == "gpt2" else matrix).contiguous(), 4, RANK)
            assert (ours - up @ down).norm() < 0.01 * ours.norm(), name
            compared += 1
    assert compared >= 2
    # With "loftq" there, peft would quantise and correct the base once more as it loads the adapter.
    assert json.loads((run.folder / "adapter_config.json").read_text())["init_lora_weights"] is True


@pytest.mark.slow
@pytest.mark.cpu
def test_ranks_start_from_the_same_correction(shop, llama):
    alone = corrections(shop.train(llama, tiny.pairs(8), **KEYS, learning_rate=0))
    layouts = {"ddp": {}, "fsdp": {"fsdp": "full_shard"}}
    recipes = {
        name: shop.resolve(llama, tiny.pairs(8), **KEYS, **own, learning_rate=0) for name, own in layouts.items()
    }
    for run in shop.train_on_ranks(2, recipes).values():
        torch.testing.assert_close(corrections(run), alone, atol=1e-5, rtol=1e-3)


def test_a_base_that_is_stored_quantised_is_refused(shop, llama):
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    folder = shop.path("packed")
    transformers.AutoModelForCausalLM.from_pretrained(llama, quantization_config=settings).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(llama).save_pretrained(folder)
    with pytest.raises(InputError, match="LoftQ needs the exact weights"):
        shop.train(str(folder), tiny.pairs(8), **KEYS)
