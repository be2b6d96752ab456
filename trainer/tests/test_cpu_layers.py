"""The CPU's attention, norms and rotary embeddings give what PyTorch and transformers give."""

import copy
import random

import pytest
import torch
import transformers
from torch.nn import functional
from transformers.models.glm import modeling_glm
from transformers.models.llama import modeling_llama

import tiny
from tutti_trainer.kernels import attention_cpu, layers_cpu
from tutti_trainer.model import cpu_products

needs_onednn = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="only x86 has both libraries")


@needs_onednn
@pytest.mark.parametrize("seed", range(12))
def test_attention_and_its_gradients_equal_pytorchs_in_float64(monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(attention_cpu, "_BLOCK_ROWS", draw.choice([16, 96, 384]))
    key_heads, group, length = draw.choice([1, 3]), draw.choice([1, 2, 7]), draw.choice([1, 16, 17, 47, 130])
    shapes = [(key_heads * group, 24), (key_heads, 24), (key_heads, draw.choice([24, 8]))]
    states = [torch.randn(1, length, *shape, requires_grad=True).transpose(1, 2) for shape in shapes]
    ours = attention_cpu.causal(*states, 0.3)
    wide = [tensor.double() for tensor in states]
    exact = functional.scaled_dot_product_attention(*wide, is_causal=True, scale=0.3, enable_gqa=True).transpose(1, 2)
    grad = torch.randn_like(ours)
    found, expected = ((out, *torch.autograd.grad(out, states, grad)) for out in (ours, exact.float()))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)


def test_attention_goes_to_onednn_only_where_that_is_faster_and_in_float32(monkeypatch):
    long, short = torch.empty(1, 4, 512, 64), torch.empty(1, 4, 32, 64)
    monkeypatch.setattr(cpu_products, "use_fastest_library", object)
    assert attention_cpu.suits(long, long, long)
    assert not attention_cpu.suits(short, short, short)
    assert not attention_cpu.suits(long, long, long.bfloat16())
    with torch.autocast("cpu", torch.bfloat16):
        assert not attention_cpu.suits(long, long, long)
    monkeypatch.setattr(cpu_products, "use_fastest_library", lambda: None)
    assert not attention_cpu.suits(long, long, long)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3_text", "olmo2", "phi3"])
def test_norms_and_rotary_embeddings_equal_transformers_own(monkeypatch, kind):
    monkeypatch.setattr(layers_cpu, "_SMALLEST", 0)
    config = transformers.AutoConfig.for_model(kind, **tiny.SIZES, vocab_size=8, pad_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    plain = transformers.AutoModel.from_config(config)
    for parameter in plain.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours, ids, grad = copy.deepcopy(plain), torch.randint(8, (2, 9)), torch.randn(2, 9, config.hidden_size)
    layers_cpu.install(ours)
    with torch.profiler.profile() as profile:
        outputs = [model(ids, use_cache=False).last_hidden_state for model in (ours, plain)]
    assert {"_Norm", "_Rotation"} <= {event.name for event in profile.events()}
    found, expected = (
        (out, *torch.autograd.grad(out, list(model.parameters()), grad))
        for out, model in zip(outputs, (ours, plain), strict=True)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_rotation_of_another_form_or_of_a_part_of_each_head_stays_the_familys_own(monkeypatch):
    monkeypatch.setattr(layers_cpu, "_SMALLEST", 0)
    assert layers_cpu._turns_halves(modeling_llama.apply_rotary_pos_emb)
    assert not layers_cpu._turns_halves(modeling_glm.apply_rotary_pos_emb)
    heads, angles = torch.ones(1, 2, 3, 8), torch.ones(1, 3, 4)
    assert layers_cpu._rotate(lambda *_: "own", heads, heads, angles, angles) == "own"
