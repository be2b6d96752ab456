"""Resuming compares all that changes what is learned, and names the key."""

import dataclasses
import json
import re
import shutil

import pytest

import llamafactory_recipes
import tiny
from harness import LORA, Run
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError
from tutti_trainer.training.run import train

ROWS = tiny.pairs(40)
KEYS = {**LORA, "max_steps": 2, "save_strategy": "steps", "save_steps": 1, "tutti": {"holdout": 20, "compare": False}}
pytestmark = pytest.mark.cpu
CHANGES = {
    "max_eval_samples": 4,
    "dtype": "bfloat16",
    "bf16": True,
    "lora_alpha": 3,
    "use_rslora": True,
    "adam_beta2": 0.9,
    "data_seed": 7,
    "dataloader_drop_last": True,
    "neftune_noise_alpha": 5,
    "use_peft": False,
}


def test_each_change_is_refused_by_its_key(shop, llama):
    checkpoint = shop.train(llama, ROWS, **KEYS).folder / "checkpoint-1"
    for key, value in CHANGES.items():
        with pytest.raises(InputError, match=rf"{key} \(was \S+, is {re.escape(json.dumps(value))}\)"):
            shop.train(llama, ROWS, resume_from_checkpoint=checkpoint, **{**KEYS, key: value})


def test_other_held_out_rows_are_refused_and_moved_ones_are_not(shop, llama):
    def keys(seed):
        return {**KEYS, "tutti": {"eval_data": shop.rows(tiny.pairs(4, seed)), "compare": False}}

    checkpoint = shop.train(llama, ROWS, **keys(1)).folder / "checkpoint-1"
    shop.train(llama, ROWS, resume_from_checkpoint=checkpoint, **keys(1))
    with pytest.raises(InputError, match=r"changed held-out rows$"):
        shop.train(llama, ROWS, resume_from_checkpoint=checkpoint, **keys(2))


def test_what_changes_nothing_that_is_learned_may_change(shop, llama):
    keys = {**KEYS, "lr_scheduler_type": "constant", "learning_rate": 5e-3}
    whole = shop.train(llama, ROWS, **keys)
    keys |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "gradient_checkpointing": True}
    keys |= {"max_steps": 3, "max_length": 100, "save_steps": 5, "eval_strategy": "steps", "eval_steps": 1}
    resumed = shop.train(llama, ROWS, resume_from_checkpoint=whole.folder / "checkpoint-1", **keys)
    assert resumed.losses[0] == pytest.approx(whole.losses[1], rel=1e-5)


def test_a_new_field_is_covered_and_its_default_resumes_earlier_checkpoints(shop, llama):
    checkpoint = shop.train(llama, ROWS, **KEYS).folder / "checkpoint-1"
    later = dataclasses.make_dataclass("Later", [("tempo", int, 0)], bases=(config.Train,), frozen=True, kw_only=True)

    def resume(tempo):
        recipe = config.parse(shop.resolve(llama, ROWS, resume_from_checkpoint=checkpoint, **KEYS))
        try:
            train(dataclasses.replace(recipe, train=later(**vars(recipe.train), tempo=tempo)), shop.alone)
        finally:
            events.keep_in(None)

    resume(0)
    with pytest.raises(InputError, match=r"changed tempo \(was unset, is 2\)"):
        resume(2)


def test_every_name_in_a_refusal_is_a_key(shop, llama):
    from tutti_trainer.checkpoint import settings

    def fields(section, prefix):
        for field in dataclasses.fields(section):
            name = prefix + field.name
            inner = getattr(config, field.name.title(), None)
            if name not in settings.HARMLESS:
                yield from fields(inner, name + ".") if dataclasses.is_dataclass(inner) else [name]

    named = {settings.key_of(field) for field in (*fields(config.Recipe, ""), *settings.KEYS)}
    keys = {key: None for name in named for key in name.split(" or ")}
    recipe = shop.recipe_file(llama, ROWS, **{**keys, "dtype": "float32", "no_such_key": None})
    refusal = shop.tutti("run", recipe, "--dry-run", code=2).stderr
    assert re.findall(r"(\S+): unknown key", refusal) == ["no_such_key"]


@pytest.mark.slow
def test_llamafactory_compares_its_settings_and_data_and_keeps_to_one_line(shop, llama):
    out, data = shop.path("out"), llamafactory_recipes.data_folder(shop)

    def run(code=0, **keys):
        recipe = llamafactory_recipes.recipe(shop, llama, output_dir=out, save_steps=2, **{"dataset_dir": data, **keys})
        return shop.tutti("run", recipe, "-o", "json", code=code)

    first = json.loads(run().stdout)
    back = {"resume_from_checkpoint": out / "checkpoint-2"}
    refusal = run(1, **back, lora_rank=4, learning_rate=0.5).stderr
    assert "learning_rate (was 0.01, is 0.5), lora_rank (was unset, is 4)" in refusal
    changed = shutil.copytree(data, shop.path("changed"))
    (changed / "rows.json").write_text((data / "rows.json").read_text().replace("red cat", "blue cat", 1))
    assert "because of changed training data" in run(1, **back, dataset_dir=changed).stderr
    assert "model_gone" not in shop.json("status", first["name"])

    run(**back, dataset_dir=shutil.copytree(data, shop.path("moved")), max_steps=4, logging_steps=2)
    assert Run(out).of("start")[-1]["step"] == 2
    assert sorted(path.name for path in out.glob("checkpoint-*")) == ["checkpoint-2", "checkpoint-4"]
    assert "is gone" in shop.tutti("chat", first["name"], "red", code=1).stderr
