"""Float32 products go to oneDNN on AMD's processors with AVX-512, and give what float64 gives."""

import random

import pytest
import torch

import tiny
from tutti_trainer.model import cpu_products

pytestmark = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="only x86 has both libraries")


@pytest.fixture
def calls(monkeypatch):
    """oneDNN's calls, with the operators replaced on any processor."""
    seen, linear = [], cpu_products.linear
    monkeypatch.setattr(cpu_products, "linear", lambda *sides: seen.append(1) or linear(*sides))
    library = cpu_products.use_fastest_library() or cpu_products.replace_operators()
    yield seen
    del library


@pytest.mark.parametrize(
    ("vendor", "instructions", "expected"),
    [("AuthenticAMD", "AVX512", True), ("AuthenticAMD", "AVX2", False), ("GenuineIntel", "AVX512", False)],
)
def test_the_processor_alone_decides(monkeypatch, tmp_path, vendor, instructions, expected):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nvendor_id\t: {vendor}\n")
    monkeypatch.setattr(cpu_products, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    assert cpu_products.prefers_onednn() == expected


def test_every_form_of_product_equals_numpys_in_float64(calls):
    draw = random.Random(0)

    def matrix(rows, columns):
        wide = torch.randn(rows, columns + 3)
        forms = [wide[:, 3:], wide[:, 3:].contiguous(), torch.randn(columns, rows).T, wide[:1, 3:].expand(rows, -1)]
        return draw.choice(forms)

    for _ in range(60):
        rows, inner, columns = (draw.choice([0, 1, 2, 17, 300, 300, 601, 601]) for _ in range(3))
        left, right, total, bias = (
            matrix(*s) for s in [(rows, inner), (inner, columns), (rows, columns), (1, columns)]
        )
        exact = torch.from_numpy(left.double().numpy() @ right.double().numpy()).float()
        for found, expected in [
            (left @ right, exact),
            (torch.mm(left, right, out=torch.full((rows, columns), torch.nan)), exact),
            (torch.addmm(bias[0], left, right), exact + bias),
            (torch.addmm(total, left, right, beta=2, alpha=3), 3 * exact + 2 * total),
            (total.clone().addmm_(left, right), exact + total),
        ]:
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
        assert (left @ right).is_contiguous()
    assert len(calls) > 20


def test_autograd_and_decoding_reach_onednn_and_small_or_other_products_do_not(calls):
    layer = torch.nn.Linear(256, 512)
    layer(torch.randn(2, 100, 256, requires_grad=True)).square().sum().backward()
    assert len(calls) == 3
    with torch.inference_mode():
        layer(torch.randn(4, 1, 256))
        assert len(calls) == 4
        layer(torch.randn(1, 1, 256))
        torch.nn.Linear(32, 32)(torch.randn(200, 32))
        assert layer.double()(torch.randn(200, 256).double()).dtype == torch.float64
    assert len(calls) == 4
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.ones(300, 300) @ torch.ones(301, 300)


def test_experts_reach_onednn_in_few_shapes(calls, monkeypatch):
    rows, linear = set(), cpu_products.linear
    monkeypatch.setattr(cpu_products, "linear", lambda left, right: rows.add(len(left)) or linear(left, right))
    counts, weights = [17, 0, 30, 2, 32, 41], torch.randn(6, 256, 256)
    inputs = torch.randn(sum(counts), 256)
    found = torch.empty_like(inputs)
    for part, weight, out in zip(inputs.split(counts), weights, found.split(counts), strict=True):
        torch.mm(part, weight, out=out)
    exact = [part.double() @ weight.double() for part, weight in zip(inputs.split(counts), weights, strict=True)]
    torch.testing.assert_close(found, torch.cat(exact).float(), rtol=1e-4, atol=1e-3)
    assert (len(calls), rows) == (4, {32, 48})


@pytest.mark.cpu
def test_a_resumed_run_has_the_same_bits(shop, calls, tmp_path):
    model = tiny.model(tmp_path / "model", hidden_size=256, intermediate_size=512)
    keys = {"max_steps": 3, "learning_rate": 1e-3, "save_strategy": "steps", "save_steps": 1}
    whole = shop.train(model, tiny.pairs(24), **keys)
    assert calls
    resumed = shop.train(model, tiny.pairs(24), **keys, resume_from_checkpoint=whole.folder / "checkpoint-1")
    assert resumed.losses == whole.losses[1:]
    assert all(torch.equal(weight, resumed.weights[name]) for name, weight in whole.weights.items())
