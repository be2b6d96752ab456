"""Adapters on experts, the routers' auxiliary loss, and checkpoints whose experts are stored in four bits."""

import random
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

import reference
import stored_formats
import tiny
from harness import LORA
from tutti_trainer.commands import merge
from tutti_trainer.model import weights
from tutti_trainer.spec.errors import InputError

PAIRS = tiny.pairs(7)
ROWS = [row | {"prompt": "the red cat sleeps " * (n % 2) + row["prompt"]} for n, row in enumerate([*PAIRS, PAIRS[1]])]
KEYS = {"max_steps": 3, "learning_rate": 2e-3}


def on_experts(family):
    up = "up_proj" if family == "nemotron_h" else "gate_up_proj"
    return {"target_modules": ["q_proj"], "target_parameters": [f"experts.{up}", "experts.down_proj"]}


@pytest.mark.parametrize(
    "family", ["qwen3_moe", "qwen3_5_moe", "gpt_oss", "granitemoehybrid", "nemotron_h", "qwen4_moe"]
)
def test_adapters_on_experts_learn_what_pefts_do_and_merge(shop, models, family):
    base, targets = models(family), on_experts(family)
    keys = LORA | {f"lora_{name}": value for name, value in targets.items()}
    run = shop.train(base, ROWS, **KEYS, **keys, tutti={"eval_data": shop.rows(ROWS)})
    losses, norms = reference.train(base, ROWS, steps=3, lora=targets, rate=2e-3)
    assert run.losses == pytest.approx(losses, rel=2e-4)
    assert run.series("grad_norm") == pytest.approx(norms, rel=2e-3)
    assert " experts.down_proj" in run.notices
    assert "the experts have no adapter" not in run.notices
    merged = shop.path("merged")
    merge.main({"recipe": shop.resolve(base, ROWS), "model_dir": str(run.folder), "to": str(merged)})
    for model in (reference.declared(merged), peft.PeftModel.from_pretrained(reference.declared(base), run.folder)):
        assert reference.loss_of(model, base, ROWS) == pytest.approx(run.series("eval_loss")[-1], rel=1e-4)


def test_dropout_reaches_the_linear_layers_beside_experts_and_the_run_says_which_have_adapters(shop, models):
    plain, dropping = (shop.train(models("qwen3_moe"), ROWS, **KEYS, **LORA | {"lora_dropout": r}) for r in (0, 0.5))
    assert dropping.series("grad_norm") != pytest.approx(plain.series("grad_norm"), rel=1e-2)
    assert "not to experts or routers" in dropping.notices
    assert "2 q_proj" in dropping.notices
    assert "2 experts.gate_up_proj" in dropping.notices


def test_experts_without_adapters_and_misspelt_ones_are_named(shop, models):
    run = shop.train(models("gpt_oss"), ROWS, max_steps=1, **LORA)
    assert "set lora_target_parameters: [experts.down_proj, experts.gate_up_proj]" in run.notices
    with pytest.raises(InputError, match=r"has no experts\.up_proj"):
        shop.train(models("gpt_oss"), ROWS, **LORA, lora_target_parameters=["experts.down_proj", "experts.up_proj"])


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "granitemoehybrid", "qwen3_5_moe", "qwen4_moe", "mixtral"])
def test_the_auxiliary_loss_is_transformers_own_for_the_step(shop, models, family):
    base = models(family)
    run = shop.train(base, ROWS, max_steps=1, router_aux_loss_coef=0.5, gradient_checkpointing=True)
    model, tokenizer = reference.declared(base), transformers.AutoTokenizer.from_pretrained(base)
    batch = reference.padded(tokenizer, ROWS)
    plain, auxiliary = model(**batch).loss, model(**batch, output_router_logits=True).aux_loss
    (plain + 0.5 * auxiliary).backward()
    norm = torch.stack([p.grad.norm() for p in model.parameters() if p.grad is not None]).norm()
    found = [run.series(name)[0] for name in ("loss", "aux_loss", "grad_norm")]
    assert found == pytest.approx([(plain + 0.5 * auxiliary).item(), auxiliary.item(), norm.item()], rel=2e-4)


def test_the_auxiliary_loss_is_refused_where_there_is_none(shop, llama):
    with pytest.raises(InputError, match="llama has no auxiliary loss"):
        shop.train(llama, ROWS, router_aux_loss_coef=0.1)


@pytest.mark.cpu
def test_sharding_changes_nothing_for_experts_and_their_routers(shop, models):
    keys = {**KEYS, **LORA, "router_aux_loss_coef": 0.5, "gradient_checkpointing": True}
    split = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4, "fsdp": "full_shard"}
    cases = {
        "qwen3_moe": keys,
        "gpt_oss": keys | {"lora_target_parameters": on_experts("gpt_oss")["target_parameters"]},
    }
    runs = shop.train_on_ranks(
        2, {name: shop.resolve(models(name), ROWS, **own, **split) for name, own in cases.items()}
    )
    for name, run in runs.items():
        alone = shop.train(models(name), ROWS, **cases[name])
        for series in ("loss", "aux_loss", "grad_norm"):
            assert run.series(series) == pytest.approx(alone.series(series), rel=1e-3)
        assert "shard by shard" not in run.notices


@pytest.mark.parametrize("seed", range(20))
def test_any_rows_of_stacked_experts_are_read_from_their_own_tensors(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    experts, rows, width = rng.randint(1, 6), rng.randint(1, 5), rng.randint(1, 4)
    monkeypatch.setattr(weights, "_ELEMENTS_PER_READ", rng.randint(1, 20))
    whole = torch.randn(experts, 2 * rows, width)
    stored = {str(number): part.clone() for number, part in enumerate(whole.flatten(0, 1).split(rows))}
    save_file(stored, tmp_path / "file")
    first = rng.randint(0, experts)
    part = torch.empty(rng.randint(0, experts - first), 2 * rows, width)
    weights.read([weights.Piece(str(tmp_path / "file"), key, [rows, width]) for key in stored], part, first)
    assert torch.equal(part, whole[first : first + len(part)])


def test_gpt_oss_trains_and_merges_from_its_published_four_bit_experts(shop, tmp_path):
    base = tiny.model(tmp_path / "base", "gpt_oss", num_local_experts=4, num_experts_per_tok=2, dtype=torch.bfloat16)
    stored_formats.in_mxfp4(base)

    keys = LORA | {"lora_target_parameters": ["experts.down_proj"], "tutti": {"eval_data": shop.rows(ROWS)}}
    run = shop.train(base, ROWS, max_steps=3, learning_rate=1e-2, router_aux_loss_coef=0, **keys)
    expanded = reference.declared(base, quantization_config=transformers.Mxfp4Config(dequantize=True)).float()
    summary = run.of("done")[0]["summary"]
    assert summary["eval_loss_before"] == pytest.approx(reference.loss_of(expanded, base, ROWS), rel=1e-4)
    merged = shop.path("merged")
    merge.main({"recipe": shop.resolve(base, ROWS), "model_dir": str(run.folder), "to": str(merged)})
    loss = reference.loss_of(reference.declared(merged), base, ROWS)
    assert loss == pytest.approx(summary["eval_loss_after"], rel=1e-2)
    assert loss < 0.95 * summary["eval_loss_before"]
    full = shop.train(base, ROWS, max_steps=2, learning_rate=1e-3, router_aux_loss_coef=0, tutti=keys["tutti"])
    shutil.rmtree(base)
    loss = reference.loss_of(reference.declared(full.folder), full.folder, ROWS)
    assert loss == pytest.approx(full.series("eval_loss")[-1], rel=1e-4)
