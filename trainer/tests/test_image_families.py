"""Each family that reads images, against transformers' own processor, loss and gradients on a padded batch."""

import pytest
import torch
import transformers

import tiny_vision
from tutti_trainer.data import dataset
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
    if family in ("llava", "qwen2_5_vl"):
        assert batch.mask is not None
    else:
        assert batch.ids.numel() < sum(batch.lengths)
