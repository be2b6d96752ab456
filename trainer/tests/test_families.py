"""Hybrids, mixtures of experts and multimodal models learn what they do in transformers, and stay whole."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import reference
import tiny
import tiny_families
import tiny_vision
from harness import LORA, Workshop
from tutti_trainer.commands import merge
from tutti_trainer.generation.conversation import Conversation
from tutti_trainer.model import tuned
from tutti_trainer.spec import config
from tutti_trainer.spec.families import PADDED, UNPADDED

pytestmark = pytest.mark.heavy

# Half begin alike, and one is there twice.
PAIRS = tiny.pairs(7)
ROWS = [row | {"prompt": "the red cat sleeps " * (n % 2) + row["prompt"]} for n, row in enumerate([*PAIRS, PAIRS[1]])]
KEYS = {"max_steps": 3, "learning_rate": 1e-3}
each_family = pytest.mark.parametrize("family", tiny_families.SETTINGS)


def text_targets(family):
    """peft's own way to say all-linear, for the layers that text reaches."""
    excluded = r".*\.out_proj" if family == "nemotron_h" else r".*(visual|vision|multi_modal).*"
    return {"target_modules": "all-linear", "exclude_modules": excluded}


def stored_shapes(folder):
    return {name: tensor.shape for name, tensor in load_file(Path(folder, "model.safetensors")).items()}


def test_every_listed_architecture_is_tested():
    every = tiny_families.SETTINGS | {name: tiny_vision.SETTINGS[name] for name in ("qwen3_vl", "qwen3_vl_moe")}
    made = (transformers.AutoConfig.for_model(name, **settings) for name, settings in every.items())
    tested = {*tiny.DENSE, *(config.get_text_config().model_type for config in made)}
    assert tested == {*UNPADDED, *PADDED}


@each_family
def test_every_gradient_is_transformers_own(shop, models, family):
    built, plain = shop.prepare_model(models(family), ROWS), reference.declared(models(family)).train()
    batch = built.scorer.train().collate([shop.examples(models(family), ROWS)[1]])
    loss = built.criterion(batch)[0] / len(batch.targets)
    expected = plain(**reference.padded(transformers.AutoTokenizer.from_pretrained(models(family)), ROWS)).loss
    torch.autograd.backward([loss, expected])
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    ours, theirs = (
        {n: p.grad.cpu() for n, p in m.named_parameters() if p.grad is not None} for m in (built.model, plain)
    )
    assert ours.keys() == theirs.keys()
    for name, grad in theirs.items():
        assert (ours[name] - grad).norm() < 1e-3 * grad.norm() + 1e-6, name


@each_family
def test_an_adapter_learns_what_pefts_does_with_recomputation_too(shop, models, family):
    run = shop.train(models(family), ROWS, **KEYS, **LORA, gradient_checkpointing=True)
    losses, norms = reference.train(models(family), ROWS, steps=3, lora=text_targets(family), rate=1e-3)
    assert run.losses == pytest.approx(losses, rel=2e-4)
    assert run.series("grad_norm") == pytest.approx(norms, rel=2e-3)
    assert ("with padding" in run.notices) == family.startswith("qwen4")
    assert run.of("start")[0]["setup"]["kernels"]["head"] != "transformers"


@each_family
def test_no_row_sees_another(shop, models, family):
    _, examples, _ = shop.examples(models(family), ROWS)
    scorer = shop.prepare_model(models(family), ROWS).scorer.eval()
    with torch.no_grad():
        together = scorer(scorer.collate([examples])).each
        apart = torch.cat([scorer(scorer.collate([[example]])).each for example in examples])
    torch.testing.assert_close(together, apart, atol=1e-4, rtol=1e-4)


@each_family
def test_the_default_adapter_acts_in_the_declared_class_and_merges_into_a_whole_model(shop, models, family):
    base, own = models(family), {"eval_data": shop.rows(ROWS), "sample_prompt": "red"}
    run = shop.train(base, ROWS, use_peft=True, max_steps=3, learning_rate=1e-2, tutti=own)
    summary = run.of("done")[0]["summary"]
    assert summary["eval_loss_after"] < 0.99 * summary["eval_loss_before"]
    assert not [name for name in run.weights if "vis" in name or "modal" in name]
    assert "LoRA adapts " in run.notices
    adapted = peft.PeftModel.from_pretrained(reference.declared(base), run.folder)
    assert reference.loss_of(adapted, base, ROWS) == pytest.approx(summary["eval_loss_after"], rel=1e-4)

    merged, resolved = shop.path("merged"), shop.resolve(base, ROWS)
    merge.main({"recipe": resolved, "model_dir": str(run.folder), "to": str(merged)})
    assert stored_shapes(merged) == stored_shapes(base)
    assert (merged / "preprocessor_config.json").exists() == (family in tiny_families.MULTIMODAL)
    assert reference.loss_of(reference.declared(merged), base, ROWS) == pytest.approx(
        summary["eval_loss_after"], rel=1e-4
    )

    model = tuned.describe(config.parse(resolved).model, str(run.folder)).load(torch.float32, torch.device("cpu"))
    stops = json.loads((run.folder / "generation_config.json").read_text())["eos_token_id"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.folder)
    answer = Conversation(model, tokenizer, stops).ask("red", 8).text
    assert summary["answer_after"].startswith(answer.rstrip("\N{REPLACEMENT CHARACTER}"))


CASES = {
    "lora-ddp": LORA,
    "lora-fsdp": LORA | {"fsdp": "full_shard"},
    "full-ddp": {},
    "full-fsdp": {"fsdp": "full_shard", "gradient_checkpointing": True},
}


@pytest.fixture(scope="module")
def two_ranks(binary, models, tmp_path_factory):
    shop = Workshop(binary, tmp_path_factory.mktemp("ranks"))
    keys = {**KEYS, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    keys |= {"save_strategy": "steps", "save_steps": 2}
    cases = [(family, case) for family in tiny_families.SETTINGS for case in CASES]
    return shop.train_on_ranks(2, {(f, c): shop.resolve(models(f), ROWS, **keys, **CASES[c]) for f, c in cases})


@each_family
@pytest.mark.cpu
@pytest.mark.parametrize("method", ["lora", "full"])
def test_ranks_change_nothing_and_a_checkpoint_resumes(shop, models, two_ranks, family, method):
    base, keys = models(family), KEYS | (LORA if method == "lora" else {})
    alone, sharded = shop.train(base, ROWS, **keys), two_ranks[family, f"{method}-fsdp"]
    for run in (two_ranks[family, f"{method}-ddp"], sharded):
        for series in ("loss", "grad_norm"):
            assert run.series(series) == pytest.approx(alone.series(series), rel=2e-3)
    assert "shard by shard" not in sharded.notices
    if method == "full":
        assert stored_shapes(sharded.folder) == stored_shapes(base)
        assert reference.loss_of(reference.declared(sharded.folder), base, ROWS) < alone.losses[-1]
        towers = {name: w for name, w in load_file(Path(base, "model.safetensors")).items() if "vis" in name}
        assert all(torch.equal(sharded.weights[name], weight) for name, weight in towers.items())
    checkpoint = shutil.copytree(sharded.folder / "checkpoint-2", shop.path("checkpoint"))
    resumed = shop.train(base, ROWS, resume_from_checkpoint=checkpoint, **keys)
    assert resumed.losses == pytest.approx(alone.losses[2:], rel=2e-3)


@pytest.mark.parametrize("family", [name for name in tiny_families.SETTINGS if name not in ("qwen4", "qwen4_exp")])
def test_the_gpus_path_learns_the_same(gpu, models, family):
    rows = [row | {"prompt": "the red " + row["prompt"]} for row in tiny.pairs(2, most=4)]
    run = gpu.train(models(family), rows, max_steps=1)
    losses, norms = reference.train(models(family), rows, steps=1, lora=False, rate=0)
    assert run.losses == pytest.approx(losses, rel=2e-4)
    assert run.series("grad_norm") == pytest.approx(norms, rel=2e-3)
    assert "differs from" not in run.notices
    assert run.of("start")[0]["setup"]["kernels"]["head"] == "triton"
