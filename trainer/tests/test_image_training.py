"""Whole runs on images: what trains, resuming, preferences, and ranks."""

import tempfile
from unittest.mock import patch

import peft
import pytest
import torch
import transformers

import layouts
import tiny_vision
from harness import LORA, Workshop
from layouts import Case
from test_grpo import KEYS as GRPO
from tutti_trainer.data.image_families.family import Family
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.model.feature_cache import FeatureCache
from tutti_trainer.parallel.world import World
from tutti_trainer.spec.errors import InputError

KEYS = {"max_steps": 4, "learning_rate": 5e-3, "assistant_only_loss": True}
UNFROZEN = {"freeze_vision_tower": False, "freeze_multi_modal_projector": False}


def pairs(folder):
    asked = [(row["messages"][:1], row["images"]) for row in tiny_vision.rows(folder)[:4]]
    return [{"prompt": prompt, "chosen": "runs", "rejected": "sleeps", "images": images} for prompt, images in asked]


def counting(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_a_frozen_tower_runs_once_for_each_image_in_all_epochs_and_sides(shop):
    keys = {"num_train_epochs": 3, "per_device_train_batch_size": 2, "learning_rate": 5e-3, **LORA}
    with counting(Family, "features") as tower, counting(Processor, "arrays") as decoded:
        run = shop.train(tiny_vision.model("idefics3"), pairs(shop.folder), **keys)
    assert tower.call_count == 3 <= decoded.call_count <= 4
    assert run.losses[0] == pytest.approx(0.693147, abs=1e-5)
    assert run.losses[-1] < 0.6
    assert all(".text_model." in name for name in run.weights)


def test_features_go_with_their_run_or_with_the_next_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (killed := tmp_path / "tutti-features-killed").mkdir()
    (killed / "digest").touch()
    alone = World(0, 1, 0, 1, torch.device("cpu"))
    running = FeatureCache(alone)
    running.put("digest", torch.ones(2, 3))
    FeatureCache(alone)
    assert running.get("digest").sum() == 6
    del running
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("objective", ["dpo", "kto", "orpo"])
def test_preferences_see_the_pixels(shop, objective):
    """Without padding, the rows of a micro-batch share a prefix only if they have the same image."""
    model, rows = tiny_vision.model("qwen3_vl"), pairs(shop.folder)
    keys = {"max_steps": 2, "learning_rate": 5e-3, "tutti": {"objective": objective}, **LORA}
    flat, padded = shop.train(model, rows, **keys), shop.train(model, rows, attn_implementation="eager", **keys)
    assert flat.series("logps/chosen") == pytest.approx(padded.series("logps/chosen"), rel=1e-4)
    assert flat.losses == pytest.approx(padded.losses, rel=1e-4)


@pytest.mark.parametrize("family", ["qwen3_vl", "idefics3", "gemma3"])
def test_grpo_samples_from_the_pixels_and_runs_the_tower_once_for_each_image(shop, family):
    model, rows = tiny_vision.model(family), [{k: row[k] for k in ("prompt", "images")} for row in pairs(shop.folder)]
    keys = GRPO | {"max_steps": 4, "beta": 0.1, **LORA}
    with counting(Family, "features") as tower:
        flat = shop.train(model, rows, **keys)
    assert tower.call_count <= 3
    padded = shop.train(model, rows, attn_implementation="eager", **keys)
    for name in ("reward", "entropy", "grad_norm", "kl"):
        assert flat.series(name) == pytest.approx(padded.series(name), rel=1e-3, abs=1e-6), name
    other = [row | {"images": [tiny_vision.picture_file(shop.folder, 9)] * len(row["images"])} for row in rows]
    assert shop.train(model, other, **keys).series("entropy")[0] != flat.series("entropy")[0]
    with pytest.raises(InputError, match="sends only tokens, and the rows have images"):
        shop.train(model, rows, **keys, use_vllm=True, vllm_mode="server")


def test_grpo_keeps_images_of_unlike_sizes_with_their_rows_when_it_accumulates(shop):
    """Qwen-VL-Series-Finetune 155, R1-V 137."""
    model, rows = tiny_vision.model("qwen3_vl"), [{k: r[k] for k in ("prompt", "images")} for r in pairs(shop.folder)]
    keys = GRPO | {"max_steps": 2, "num_generations": 2, **LORA}
    whole, parts = (
        shop.train(
            model, rows, **keys | {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size}
        )
        for size in (8, 1)
    )
    for name in ("reward", "entropy", "grad_norm"):
        assert parts.series(name) == pytest.approx(whole.series(name), rel=1e-3), name


@pytest.mark.parametrize("family", ["qwen3_vl", "idefics3", "gemma3", "gemma4", "mistral3"])
def test_an_image_smaller_than_a_patch_is_still_seen(shop, family):
    """Ollama 11297, Rapid-MLX PR 739. A height of 1 or 3 also passes for the axis of the colours."""
    model, sizes = tiny_vision.model(family), [(1, 1), (2, 2), (6, 3), (3, 3), (2, 1), (1, 2)]
    rows = [tiny_vision.row([tiny_vision.picture_file(shop.folder, n, size)]) for size in sizes for n in (0, 1)]
    keys = {"per_device_train_batch_size": 1, "learning_rate": 0, "train_sampling_strategy": "sequential"}
    losses = shop.train(model, rows, **KEYS | keys | {"max_steps": len(rows)}).losses
    assert all(one != other for one, other in zip(losses[::2], losses[1::2], strict=True))
    loaded = transformers.AutoModelForImageTextToText.from_pretrained(model)
    assert losses[2] == pytest.approx(loaded(**tiny_vision.padded(family, rows[2:3] * 2)).loss.item(), rel=1e-4)


@pytest.mark.parametrize("keys", [LORA | {"lora_dropout": 0.1}, UNFROZEN], ids=["frozen", "trained"])
def test_resuming_gives_the_same_bits(shop, keys):
    model, rows = tiny_vision.model("qwen3_vl"), tiny_vision.rows(shop.folder)
    keys = KEYS | keys | {"per_device_train_batch_size": 3, "save_strategy": "steps", "save_steps": 2}
    whole = shop.train(model, rows, **keys)
    resumed = shop.train(model, rows, resume_from_checkpoint=whole.folder / "checkpoint-2", **keys)
    assert resumed.losses[-2:] == whole.losses[2:]
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("family", "keys", "parts"),
    [
        ("idefics3", {"freeze_vision_tower": False}, {"vision_model"}),
        ("qwen3_vl", {"freeze_multi_modal_projector": False}, {"merger"}),
        ("gemma3", UNFROZEN | {"lora_target_modules": ["q_proj"]}, {"vision_tower", "multi_modal_projector"}),
        ("gemma4", UNFROZEN | {"lora_target_modules": ["q_proj"]}, {"vision_tower", "embed_vision"}),
    ],
)
def test_an_adapter_reaches_the_unfrozen_parts_and_acts_in_peft(shop, family, keys, parts):
    model, rows = tiny_vision.model(family), tiny_vision.rows(shop.folder)
    run = shop.train(model, rows, **KEYS | LORA | keys | {"max_steps": 2, "tutti": {"eval_data": shop.rows(rows)}})
    outside = [name for name in run.weights if "language_model" not in name and "text_model" not in name]
    assert {next((part for part in parts if part in name), name) for name in outside} == parts
    assert all(any(run.weights[n].any() for n in outside if part in n and "lora_A" not in n) for part in parts)
    tuned = peft.PeftModel.from_pretrained(transformers.AutoModelForImageTextToText.from_pretrained(model), run.folder)
    expected = tuned(**tiny_vision.padded(family, rows), use_cache=False).loss.item()
    assert run.of("done")[0]["summary"]["eval_loss_after"] == pytest.approx(expected, rel=1e-4)


def test_without_images_the_tower_stays_frozen(shop):
    """TRL 6617."""
    model = tiny_vision.model("idefics3")
    run = shop.train(model, [tiny_vision.row([])], max_steps=1, **UNFROZEN)
    plain = transformers.AutoModelForImageTextToText.from_pretrained(model)
    of_text = sum(weight.numel() for part in (plain.model.text_model, plain.lm_head) for weight in part.parameters())
    assert run.of("start")[0]["setup"]["trained_parameters"] == of_text
    assert "stay frozen" in run.notices


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_qlora_learns_from_images(shop, family):
    model, rows = tiny_vision.model(family), tiny_vision.rows(shop.folder)
    run = shop.train(model, rows, load_in_4bit=True, **KEYS, **LORA)
    exact = transformers.AutoModelForImageTextToText.from_pretrained(model)(**tiny_vision.padded(family, rows)).loss
    assert run.losses[-1] < run.losses[0] == pytest.approx(exact.item(), rel=0.05)


FSDP = {"fsdp": "full_shard"}
LAYOUTS = {
    "ddp": ("qwen3_vl", UNFROZEN, {}),
    "fsdp": ("qwen3_vl", UNFROZEN, FSDP),
    "fsdp, frozen": ("idefics3", LORA, FSDP),
    "fsdp, 4 bits": ("idefics3", LORA | {"load_in_4bit": True}, FSDP),
    "fsdp, padded": ("llava", LORA | UNFROZEN, FSDP),
    "context": ("qwen3_vl", UNFROZEN, {"context_parallel_size": 2}),
    "context, two-way": ("gemma3", LORA, {"context_parallel_size": 2, **FSDP}),
    "experts": ("qwen3_vl_moe", UNFROZEN, {"expert_parallel_size": 2}),
    "tiled": ("qwen3_vl", UNFROZEN, {"tiled_mlp": True, "tiled_mlp_num_shards": 2, "activation_offloading": True}),
}


@pytest.fixture(scope="module")
def on_two_ranks(binary, tmp_path_factory):
    shop = Workshop(binary, tmp_path_factory.mktemp("ranks"))
    with_images, text = tiny_vision.rows(shop.folder), [tiny_vision.row([], "cat " * n) for n in range(1, 8)]
    # In the first step one rank has only text, in the second both have, and in the last one has nothing.
    rows = [with_images[3], *text, *with_images]
    keys = KEYS | {"train_sampling_strategy": "sequential", "tutti": {"eval_data": shop.rows(with_images[:3])}}
    cases = {
        name: Case(tiny_vision.model(family), rows, keys | own, layout)
        for name, (family, own, layout) in LAYOUTS.items()
    }
    return shop, cases, layouts.train(shop, 2, cases)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_two_ranks_learn_what_one_does(on_two_ranks, name):
    """transformers 37186 and miles 2406."""
    shop, cases, runs = on_two_ranks
    layouts.assert_as_one_rank(shop, cases[name], runs[name])
