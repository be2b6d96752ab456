"""The CPU's attention, norms and rotary embeddings give what PyTorch and transformers give."""

import random
from functools import partial

import pytest
import torch
from torch.nn import functional
from transformers.models.glm import modeling_glm
from transformers.models.llama import modeling_llama

import tiny
import tiny_families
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


@pytest.mark.cpu
@pytest.mark.parametrize("family", [*tiny.DENSE, *tiny_families.SETTINGS])
def test_every_familys_gradients_stay_the_same_when_its_tensors_count_as_large(shop, monkeypatch, tmp_path, family):
    folder, rows = (tiny.model if family in tiny.DENSE else tiny_families.model)(tmp_path / "m", family), tiny.pairs(4)
    built = shop.prepare_model(folder, rows)
    batch = built.scorer.train().collate([shop.examples(folder, rows)[1]])

    def gradients():
        torch.manual_seed(0)
        loss = built.criterion(batch)[0]
        found = torch.autograd.grad(loss, list(built.trainable().values()), allow_unused=True)
        return [loss, *(grad for grad in found if grad is not None)]

    expected, used = gradients(), set()
    for module in (layers_cpu, attention_cpu):
        monkeypatch.setattr(module, "_SMALLEST", 0)
    for kind in (layers_cpu._Norm, layers_cpu._Rotation, attention_cpu._Causal):
        monkeypatch.setattr(kind, "apply", partial(noting, used, kind, kind.apply))
    for ours, theirs in zip(gradients(), expected, strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm() + 1e-5
    if family == "llama":
        assert len(used) == 2 + cpu_products.prefers_onednn()


def noting(used, kind, apply, *arguments):
    used.add(kind)
    return apply(*arguments)


def test_a_rotation_of_another_form_or_of_a_part_of_each_head_stays_the_familys_own(monkeypatch):
    monkeypatch.setattr(layers_cpu, "_SMALLEST", 0)
    assert layers_cpu._turns_halves(modeling_llama.apply_rotary_pos_emb)
    assert not layers_cpu._turns_halves(modeling_glm.apply_rotary_pos_emb)
    heads, angles = torch.ones(1, 2, 3, 8), torch.ones(1, 3, 4)
    assert layers_cpu._rotate(lambda *_: "own", heads, heads, angles, angles) == "own"
