"""The CPU's hand-written backward passes agree with autograd."""

import copy

import peft
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import tiny
from tutti_trainer.kernels import head, lora_cpu


def head_of(kind, width, vocabulary):
    return torch.nn.Linear(width, vocabulary, bias=kind == "recomputed").requires_grad_(kind != "frozen")


@pytest.mark.parametrize("kind", ["frozen", "trained", "recomputed"])
@pytest.mark.parametrize("rows", [0, 1, 23])
@pytest.mark.parametrize("cap", [0, 20])
@pytest.mark.parametrize(("summed", "uses"), [(True, "total"), (True, "each"), (False, "total"), (False, "both")])
def test_chunked_log_probs_equal_cross_entropy(monkeypatch, kind, rows, cap, summed, uses):
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 5 * 50)
    monkeypatch.setattr(head, "_CACHED_LOGITS", 7 * 23)
    torch.manual_seed(rows)
    layer, hidden = head_of(kind, 8, 50), (30 * torch.randn(rows, 8)).requires_grad_()
    targets, weights = torch.randint(50, (rows,)), torch.randn(rows)
    ours = head.Head(50, cap, summed).log_probs(layer, hidden, targets)
    logits = cap * (layer(hidden) / cap).tanh() if cap else layer(hidden)
    each = -torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(ours[:2], (each, each.sum()))

    def gradients(each, total):
        parts = {"total": 0.3 * total, "each": each @ weights, "both": 0.3 * total + each @ weights}
        return torch.autograd.grad(parts[uses], [hidden, *(p for p in layer.parameters() if p.requires_grad)])

    torch.testing.assert_close(gradients(*ours[:2]), gradients(each, each.sum()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["frozen", "trained", "recomputed"])
def test_full_logits_never_exist(monkeypatch, kind):
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 16 * 1000)
    monkeypatch.setattr(head, "_CACHED_LOGITS", 16 * 1000)
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    layer, hidden = head_of(kind, 4, 1000), torch.randn(500, 4, requires_grad=True)
    with Sizes():
        head.Head(1000).log_probs(layer, hidden, torch.randint(1000, (500,))).total.backward()
    assert max(sizes) == 16 * 1000


def assert_fused_equals_plain(monkeypatch, plain, inputs, rate, fused_names):
    """Gives both the same masks, which depend on a tensor's size alone."""

    def keep(size):
        return torch.rand(size, generator=torch.Generator().manual_seed(size)) >= rate

    fused = copy.deepcopy(plain)
    lora_cpu.install(fused)
    assert {name for name, module in fused.named_modules() if "forward" in vars(module)} == fused_names
    monkeypatch.setattr(lora_cpu, "dropped_positions", lambda size, _: (~keep(size)).nonzero()[:, 0])
    for layer in plain.modules():
        if hasattr(layer, "lora_dropout"):
            layer.lora_dropout["default"].forward = lambda x: x * keep(x.numel()).view(x.shape) / (1 - rate)

    def results(model):
        outputs = model(inputs)
        wanted = [tensor for tensor in (inputs, *model.parameters()) if tensor.requires_grad]
        return outputs, torch.autograd.grad(outputs.square().sum(), wanted)

    torch.testing.assert_close(results(fused), results(plain))


def adapted(module, targets, rate):
    config = peft.LoraConfig(r=3, lora_alpha=5, lora_dropout=rate, target_modules=targets, init_lora_weights=False)
    return peft.inject_adapter_in_model(config, module)


@pytest.mark.parametrize("rate", [0.0, 0.25])
def test_fused_lora_equals_pefts_under_the_same_mask(monkeypatch, rate):
    torch.manual_seed(0)
    plain = adapted(torch.nn.Sequential(torch.nn.Linear(7, 9)), ["0"], rate)
    assert_fused_equals_plain(monkeypatch, plain, torch.randn(2, 5, 7, requires_grad=True), rate, {"0"})


@pytest.mark.parametrize("kind", ["granite", "llama", "ministral3", "mistral", "olmo2", "qwen2", "qwen3", "smollm3"])
@pytest.mark.parametrize(
    ("activation", "targets", "rate", "whole"),
    [
        ("silu", ["gate_proj", "up_proj", "down_proj"], 0.25, True),
        ("silu", ["gate_proj", "down_proj"], 0.0, True),
        ("silu", ["down_proj"], 0.25, True),
        ("silu", ["up_proj"], 0.25, False),
        ("gelu", ["down_proj"], 0.25, False),
    ],
)
def test_a_fused_mlp_equals_transformers_own(monkeypatch, kind, activation, targets, rate, whole):
    config = transformers.AutoConfig.for_model(kind, **tiny.SIZES, vocab_size=8, pad_token_id=0, hidden_act=activation)
    torch.manual_seed(0)
    plain = adapted(torch.nn.Sequential(transformers.AutoModel.from_config(config).layers[0].mlp), targets, rate)
    inputs = torch.randn(1, 5, config.hidden_size, requires_grad=len(targets) == 3) / 4
    names = {f"0.{target}" for target in targets} | ({"0"} if whole else set())
    assert_fused_equals_plain(monkeypatch, plain, inputs, rate, names)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_dropped_positions_are_independent_draws_at_the_rate(rate):
    torch.manual_seed(0)
    masks = torch.zeros(4000, 100)
    for mask in masks:
        positions = lora_cpu.dropped_positions(100, rate)
        assert (positions.diff() > 0).all()
        mask[positions] = 1
    spread = (rate * (1 - rate) / 4000) ** 0.5
    assert (masks.mean(0) - rate).abs().max() < 4.5 * spread
    assert (masks[:, 1:] * masks[:, :-1]).mean() == pytest.approx(rate**2, abs=spread / 2)
