"""Under load_in_4bit a mixture's experts are quantised too, and answer and merge as they trained."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import reference
import tiny
from harness import LORA
from tutti_trainer.commands import unpack
from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import simulation
from tutti_trainer.model import architectures, four_bit, four_bit_experts, quantised, tuned
from tutti_trainer.serving import shared_base
from tutti_trainer.shipping import merging
from tutti_trainer.spec import limits
from tutti_trainer.spec.errors import InputError

bitsandbytes = pytest.importorskip("bitsandbytes")
pytestmark = pytest.mark.cpu
ROWS, CPU = tiny.pairs(8), torch.device("cpu")
KEYS = {**LORA, "load_in_4bit": True, "max_steps": 3, "learning_rate": 2e-3, "router_aux_loss_coef": 0}
NESTED = {"use_bnb_nested_quant": True, "bnb_4bit_quant_type": "fp4"}


def targets(family, *, adapted=True):
    up = "up_proj" if family == "nemotron_h" else "gate_up_proj"
    on_experts = {"target_parameters": [f"experts.{up}", "experts.down_proj"]}
    return {"target_modules": ["q_proj"], **(on_experts if adapted else {})}


def train(shop, base, lora=None, **keys):
    keys = KEYS | {f"lora_{name}": value for name, value in (lora or {}).items()} | keys
    keys["tutti"] = {"eval_data": shop.rows(ROWS), "compare": False, **keys.get("tutti", {})}
    return shop.train(base, ROWS, **keys)


def summary(run):
    return run.of("done")[0]["summary"]


def by_bitsandbytes(matrix, kind="nf4", nested=False):
    """As one row, which bitsandbytes expands rightly on a CPU whatever its length."""
    codes, state = bitsandbytes.functional.quantize_4bit(
        matrix.reshape(1, -1), blocksize=64, quant_type=kind, compress_statistics=nested
    )
    return bitsandbytes.functional.dequantize_4bit(codes, state).view(matrix.shape)


@torch.no_grad()
def rounded_copy(shop, base, *settings):
    """An ordinary model with the numbers that four bits leave of the linear layers and of each expert."""
    model = reference.declared(base)
    for layer in quantised.layers(model).values():
        layer.weight.copy_(by_bitsandbytes(layer.weight, *settings))
    for name, weight in model.named_parameters():
        for matrix in weight if ".experts." in name and weight.ndim == 3 else ():
            matrix.copy_(by_bitsandbytes(matrix, *settings))
    model.save_pretrained(folder := shop.path("rounded"))
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("seed", range(12))
def test_any_experts_expand_to_what_bitsandbytes_makes_of_each(seed):
    rng = random.Random(seed)
    shape = rng.randint(1, 5), rng.choice([3, 16, 150]), rng.choice([2, 34, 64, 200])
    spec = replace(tuned.named(""), quant_type=rng.choice(["nf4", "fp4"]), double_quant=seed % 2 == 1)
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    matrices *= torch.logspace(-1, 1, shape[0] * shape[1]).view(*shape[:2], 1)
    packing, first = four_bit_experts.packing_of(matrices, torch.float32, spec), rng.randrange(shape[0])
    rows = packing.rows(matrices, CPU)
    assert rows.nbytes < shape[0] * (0.5625 * packing.numbers + 48)
    expected = [by_bitsandbytes(matrix, spec.quant_type, spec.double_quant) for matrix in matrices[first:]]
    torch.testing.assert_close(packing.expand(rows[first:], torch.float32), torch.stack(expected))


@pytest.mark.parametrize(
    ("family", "adapted", "keys"),
    [
        ("qwen3_moe", True, NESTED),
        ("gpt_oss", True, {"gradient_checkpointing": True}),
        ("mixtral", False, {}),
        pytest.param("lfm2_moe", True, {}, marks=pytest.mark.slow),
        *(
            pytest.param(family, True, {}, marks=pytest.mark.slow)
            for family in ("nemotron_h", "granitemoehybrid", "qwen3_5_moe", "gemma4", "olmoe")
        ),
    ],
    ids=str,
)
def test_they_learn_answer_and_merge_as_a_model_with_the_rounded_numbers(
    shop, models, monkeypatch, family, adapted, keys
):
    base, lora = models(family), targets(family, adapted=adapted)
    rounded = rounded_copy(shop, base, *(("fp4", True) if keys == NESTED else ()))
    # Three of the four experts are then expanded together.
    monkeypatch.setattr(limits, "EXPANDED_NUMBERS", 3 * 32 * 32)
    run = train(shop, base, lora, **keys)
    in_text_model = lora | {"exclude_modules": r".*\.vision_tower\..*"}
    losses, norms = reference.train(rounded, ROWS, steps=3, lora=in_text_model, rate=2e-3)
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert run.series("grad_norm") == pytest.approx(norms, rel=2e-3)

    after, model = (
        pytest.approx(summary(run)["eval_loss_after"], rel=1e-4),
        tuned.describe(tuned.named(str(run.folder))),
    )
    answering = model.load(torch.float32, CPU)
    assert reference.loss_of(answering, base, ROWS) == after
    merging.merge(tuned.named(""), str(run.folder), merged := shop.path("merged"))
    torch.testing.assert_close(reference.declared(merged).state_dict(), answering.state_dict())

    # As on a small GPU. One token picks fewer experts than there are.
    monkeypatch.setattr(quantised, "has_room", lambda *_: False)
    packed, token = model.load(torch.float32, CPU), torch.tensor([[20]])
    assert four_bit_experts.of(packed)
    assert reference.loss_of(packed, base, ROWS) == after
    torch.testing.assert_close(packed(token).logits, answering(token).logits, rtol=1e-4, atol=1e-4)
    with (served := shared_base.load({"one": model})).disable_adapter():
        assert reference.loss_of(served, base, ROWS) == pytest.approx(summary(run)["eval_loss_before"], rel=1e-4)


def test_a_pass_keeps_nothing_as_large_as_a_layers_experts(shop, tmp_path):
    sizes = {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    base = tiny.model(tmp_path / "base", "qwen3_moe", **sizes)
    prepared, saved = shop.prepare_model(base, ROWS, **KEYS | {"lora_r": 1}), []
    weights = [w for m in prepared.model.modules() if architectures.is_experts(m) for w in m.parameters()]
    assert sum(weight.nbytes for weight in weights) == 0.5625 * 2 * 16 * 3 * 128 * 32
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()) or tensor, lambda t: t):
        prepared.scorer(prepared.scorer.collate([[Tokens(np.arange(10, dtype=np.int32), np.arange(10) > 8)]]))
    assert max(saved) < 16 * 128 * 32


def test_the_gpus_path_expands_them_in_its_own_kernel(gpu, models, monkeypatch):
    base = models("qwen3_moe")
    with monkeypatch.context() as plain:
        plain.delenv(simulation.ENV)
        expected = gpu.train(base, ROWS[:2], **KEYS | NESTED | {"max_steps": 1})
    from tutti_trainer.kernels import four_bit_triton

    shapes, kernel = set(), four_bit_triton.expand
    monkeypatch.setattr(four_bit_triton, "expand", lambda p, dtype: shapes.add(p[0][1].shape) or kernel(p, dtype))
    run = gpu.train(base, ROWS[:2], **KEYS | NESTED | {"max_steps": 1})
    assert (4 * 32 * 32 // four_bit.BLOCK, four_bit.BLOCK) in shapes
    for name in ("loss", "grad_norm"):
        assert run.series(name) == pytest.approx(expected.series(name), rel=1e-3)


@pytest.mark.parametrize("were_quantised", [False, True])
def test_a_run_keeps_its_experts_as_they_began(shop, models, were_quantised):
    """With the key off, a run stores what earlier releases did."""
    base, saving = models("qwen3_moe"), {"save_strategy": "steps", "save_steps": 2}
    first = train(shop, base, **saving, quantize_moe_experts=were_quantised)
    checkpoint, after = first.folder / "checkpoint-2", summary(first)["eval_loss_after"]
    assert ("quantize" in (checkpoint / "checkpoint.json").read_text()) == were_quantised
    assert ("experts keep their full size" in first.notices) != were_quantised

    keys = {"quantize_moe_experts": not were_quantised, "resume_from_checkpoint": str(checkpoint)}
    resumed = train(shop, base, **saving, **keys)
    assert resumed.losses == first.losses[2:]
    assert "began" in resumed.notices
    (unpacked := shop.path("unpacked")).mkdir()
    request = {"checkpoint": checkpoint, "data": first.of("data")[0]["data"], "to": str(unpacked)}
    unpack.main(request | {"recipe": shop.resolve(base, ROWS, **KEYS)})
    assert tuned.describe(tuned.named(str(unpacked))).base.quantize_experts == were_quantised
    for given in (tuned.named(""), replace(tuned.named(base), bits=4, quantize_experts=not were_quantised)):
        answering = tuned.describe(given, str(resumed.folder)).load(torch.float32, CPU)
        assert reference.loss_of(answering, base, ROWS) == pytest.approx(after, rel=1e-5)

    further = shop.train(base, ROWS, max_steps=1, router_aux_loss_coef=0, tutti={"adapter": str(first.folder)})
    assert further.losses[0] == pytest.approx(after, rel=1e-5)
    assert "quantised otherwise" not in further.notices


def test_experts_that_would_train_in_full_are_refused(shop, models):
    with pytest.raises(InputError, match="4-bit experts cannot train in full"):
        train(shop, models("gpt_oss"), lora_modules_to_save=["experts"])
