"""Runs configs of other tools, which have none of the keys that Workshop writes."""

import json

from harness import Run
from tutti_trainer.commands import preview
from tutti_trainer.data import dataset
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation.questions import QuestionMaker
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config, events
from tutti_trainer.training.run import train as run_training


def axolotl(shop, model, *datasets, **keys):
    """Writes an Axolotl config. A data set's `rows` become its file."""
    listed = [
        {"path": shop.rows(entry["rows"]), **{k: v for k, v in entry.items() if k != "rows"}} for entry in datasets
    ]
    usual = {"learning_rate": 1e-3, "micro_batch_size": 2, "gradient_accumulation_steps": 1, "bf16": False}
    return written(
        shop, {"base_model": model, "datasets": listed, "output_dir": str(shop.path("out")), **usual, **keys}
    )


def written(shop, content):
    path = shop.path("config.yaml")
    path.write_text(json.dumps(content))
    return path


def resolve(shop, file, *overrides):
    flags = [part for override in overrides for part in ("--set", override)]
    items = shop.json("run", file, "--dry-run", *flags)["items"]
    return config.parse(json.loads(items[0]["data"]["recipe.json"]))


def prepare(shop, file):
    """The tokenizer, and the data as a run would have it."""
    recipe = resolve(shop, file)
    tokenizer, model_config = hub.load_tokenizer(recipe.model), hub.load_config(recipe.model)
    return tokenizer, dataset.prepare(DataSettings.of(recipe), ROW_FORMATS, tokenizer, model_config, shop.alone)


def examples(split):
    return [split.store[number] for number in split.examples]


def texts(tokenizer, split):
    """Each example's, with what trains in square brackets."""
    stretches = (preview.describe(tokenizer, example) for example in examples(split))
    return ["".join(f"[{s['text']}]" if s["trained"] else s["text"] for s in row) for row in stretches]


def marked(shop, file):
    tokenizer, data = prepare(shop, file)
    return texts(tokenizer, data.train)


def train(shop, file, *overrides):
    recipe = resolve(shop, file, *overrides)
    try:
        run_training(recipe, shop.alone, None)
    finally:
        events.keep_in(None)
    return Run(recipe.output.dir)


def question(recipe, fields):
    """What `tutti eval --data` asks of a row."""
    tokenizer, model_config = hub.load_tokenizer(recipe.model), hub.load_config(recipe.model)
    maker = QuestionMaker(DataSettings.of(recipe), ROW_FORMATS[recipe.objective.name], tokenizer, model_config, "")
    return maker.question(Row("rows:1", fields))
