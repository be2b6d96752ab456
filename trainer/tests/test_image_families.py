"""Each family that reads images, against transformers' own processor, loss and gradients on a padded batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import tiny_vision
from harness import LORA
from tutti_trainer.data import dataset
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.images.sources import Access
from tutti_trainer.data.row_formats import ROW_FORMATS
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.model import hub
from tutti_trainer.objectives.sft import Sft
from tutti_trainer.spec import config
from tutti_trainer.training import prepared_model

UNFROZEN = {"freeze_vision_tower": False, "freeze_multi_modal_projector": False}


def prepare(shop, family, rows, **keys):
    recipe = config.parse(shop.resolve(tiny_vision.model(family), rows, assistant_only_loss=True, **keys))
    settings, tokenizer = hub.load_config(recipe.model), hub.load_tokenizer(recipe.model)
    data = dataset.prepare(DataSettings.of(recipe), ROW_FORMATS, tokenizer, settings, shop.alone)
    built = prepared_model.build(recipe, settings, shop.alone, Sft(), processor=data.processor)
    return built, [data.train.store[number] for number in data.train.examples]


def assert_as_transformers(shop, family, **keys):
    rows = tiny_vision.rows(shop.folder)
    built, examples = prepare(shop, family, rows, **UNFROZEN, **keys)
    padded = tiny_vision.padded(family, rows)
    for example, ids, mask in zip(examples, padded["input_ids"], padded["attention_mask"], strict=True):
        assert example.ids.tolist() == ids[mask.bool()].tolist()
    loader = transformers.AutoModelForImageTextToText
    plain = loader.from_pretrained(tiny_vision.model(family), attn_implementation="eager").train()
    batch = built.scorer.train().collate([examples])
    loss, expected = built.criterion(batch)[0] / len(batch.targets), plain(**padded, use_cache=False).loss
    torch.autograd.backward([loss, expected])
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    ours = dict(built.model.named_parameters())
    theirs = {name: weight.grad for name, weight in plain.named_parameters() if weight.grad is not None}
    assert any(grad.any() for name, grad in theirs.items() if "vis" in name)
    for name, grad in theirs.items():
        assert (ours[name].grad.cpu() - grad).norm() <= 1e-3 * grad.norm() + 1e-6, name
    return batch


@pytest.mark.parametrize("family", tiny_vision.SETTINGS)
def test_tokens_loss_and_every_gradient_are_transformers_own(shop, family):
    """AReaL 217, transformers 39389 and 46711, and liquid-finetune 29."""
    batch = assert_as_transformers(shop, family)
    if family in ("llava", "qwen2_5_vl", "qwen4"):
        assert batch.mask is not None
    else:
        assert batch.ids.numel() < sum(batch.lengths)


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma3", "mistral3"])
def test_the_padded_way_is_exact_too(shop, family):
    """TRL 5785: token types and pixels are padded as the ids are, so neighbours change nothing."""
    assert assert_as_transformers(shop, family, attn_implementation="eager").mask is not None


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_the_gpu_path_keeps_positions_and_two_way_attention(gpu, family):
    assert_as_transformers(gpu, family)


@pytest.mark.parametrize(
    ("family", "pixels", "tokens"), [("idefics3", 64, 4), ("qwen3_vl", 64, 2), ("mistral3", 64, 2), ("gemma3", 64, 9)]
)
def test_the_size_limit_is_saved_where_transformers_reads_it(shop, family, pixels, tokens):
    path, base = tiny_vision.picture_file(shop.folder, 0), tiny_vision.model(family)
    run = shop.train(base, [tiny_vision.row([path])], image_max_pixels=pixels, max_steps=1, **LORA)
    spec = config.parse(shop.resolve(base, [tiny_vision.row([])])).model
    saved = Processor(replace(spec, adapter=str(run.folder)), hub.load_tokenizer(spec), Access(files=True))
    image = saved.read(path)
    assert image.tokens == tokens
    assert run.of("data")[0]["data"]["images"] == 1
    if family == "gemma3":
        assert saved.family.settings["image_max_pixels"] == pixels
        return
    theirs = transformers.AutoImageProcessor.from_pretrained(run.folder, backend="pil")
    options = {"patch_size": 4} if family == "mistral3" else {}
    expected = theirs([Image.open(path)], return_tensors="np", **options)["pixel_values"]
    assert np.array_equal(saved.arrays(image)["pixel_values"], expected)
