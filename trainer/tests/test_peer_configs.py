"""Sliced splits, the Alignment Handbook's mixtures, fms-hf-tuning's data configs, and transformers' arguments."""

import dataclasses
import json
import random
import re

import datasets
import pytest
import transformers
import yaml

import peer_configs
import tiny
from harness import shared
from peer_configs import marked, prepare, written
from tutti_trainer.data import selection
from tutti_trainer.spec.config import Sample, Slice, Source


def numbered(shop, count, first=0):
    return shop.rows([{"text": f"row {n}"} for n in range(first, first + count)])


def numbers(tokenizer, split):
    return [int(re.findall(r"\d+", tokenizer.decode(example.ids))[-1]) for example in peer_configs.examples(split)]


def taken(count, **keys):
    return selection.chosen(Source(**keys), count).nonzero()[0].tolist()


def test_slices_and_samples_take_the_rows_that_the_datasets_library_does():
    rng = random.Random(0)
    for _ in range(60):
        count, percent, seed = rng.randint(20, 150), rng.random() < 0.5, rng.randrange(99)
        bounds = [rng.choice([None, rng.randint(-100, 100)]) for _ in range(2)]
        instruction = datasets.ReadInstruction("train", from_=bounds[0], to=bounds[1], unit="%" if percent else "abs")
        (theirs,) = instruction.to_absolute({"train": count})
        part = Slice(start=bounds[0], end=bounds[1], percent=percent)
        assert taken(count, slice=part) == list(range(theirs.from_, theirs.to))

        rows, share, aside = (
            datasets.Dataset.from_dict({"n": range(count)}),
            rng.uniform(0.1, 0.7),
            rng.uniform(0.1, 0.2),
        )
        shuffled = rows.shuffle(seed=seed)["n"][: int(count * share)]
        assert taken(count, sample=Sample(seed=seed, share=share)) == sorted(shuffled)
        split = rows.train_test_split(train_size=share, test_size=aside, seed=seed)
        assert taken(count, sample=Sample(seed=seed, share=share, set_aside=aside)) == sorted(split["train"]["n"])
        assert taken(count, sample=Sample(seed=seed, set_aside=aside)) == sorted(split["test"]["n"])


def test_two_slices_of_one_file_train_and_evaluate(shop, llama):
    keys = {"dataset_train_split": "train[:80%]", "dataset_test_split": "train[-3:]", "eval_strategy": "epoch"}
    tokenizer, data = prepare(shop, shop.recipe_file(llama, numbered(shop, 20), **keys))
    assert (numbers(tokenizer, data.train), numbers(tokenizer, data.eval)) == (list(range(16)), [17, 18, 19])


def test_the_handbooks_weight_is_a_share_of_each_sources_own_rows(shop, llama):
    sources = [{"id": numbered(shop, 40), "weight": 0.25}, {"id": numbered(shop, 10, 100), "weight": 1.0}]
    mixture = {"datasets": sources, "seed": 3, "test_split_size": 0.11}
    tokenizer, data = prepare(shop, written(shop, {"model_name_or_path": llama, "dataset_mixture": mixture}))
    theirs = datasets.Dataset.from_dict({"n": range(40)}).shuffle(seed=3)["n"][:10]
    assert sorted(numbers(tokenizer, data.train) + numbers(tokenizer, data.eval)) == [*sorted(theirs), *range(100, 110)]
    assert data.counts["eval_rows"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zephyr-7b-beta/sft/config_qlora.yaml", "smollm3/dpo/apo.yaml"])
def test_one_of_the_handbooks_recipes_trains(shop, llama, name):
    file, rng = shared(f"data/configs/alignment-handbook/{name}"), random.Random(0)

    def chat(question):
        return [{"role": "user", "content": question}, {"role": "assistant", "content": tiny.sentence(rng, 9)}]

    changes = [f"model_name_or_path={llama}", f"output_dir={shop.path('out')}", "max_steps=3", "logging_steps=1"]
    changes += ["push_to_hub=false", "report_to=none", "tutti.holdout=4", "tutti.compare=false"]
    for number in range(len(yaml.safe_load(file.read_text())["dataset_mixture"]["datasets"])):
        questions = [tiny.sentence(rng, 9) for _ in range(40)]
        rows = [{"messages": chat(q), "prompt": q, "chosen": chat(q), "rejected": chat(q)} for q in questions]
        changes.append(f"dataset_mixture.datasets.{number}.id={shop.rows(rows)}")
    run = peer_configs.train(shop, file, *changes)
    assert len(run.losses) == 3
    # Before any step, the two terms of APO's loss are a half each.
    assert (run.losses[0] == pytest.approx(1, abs=0.02)) == ("dpo" in name)


def fms(shop, model, sources, processor=None, **keys):
    data_config = written(shop, {"dataprocessor": processor or {"type": "default"}, "datasets": sources})
    return written(shop, {"model_name_or_path": model, "data_config_path": str(data_config), **keys})


def handler(name, **keywords):
    return {"name": name, "arguments": {"remove_columns": "all", "batched": False, "fn_kwargs": keywords}}


def test_fms_handlers_say_how_each_data_set_is_read(shop, llama):
    renamed = {"name": "rename_columns", "arguments": {"column_mapping": {"q": "ask"}}}
    masking = handler("tokenize_and_apply_input_masking", input_column_name="ask", output_column_name="a")
    chat = handler("tokenize_and_apply_chat_template_with_masking", conversation_column="talk")
    talk = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    sources = [
        {
            "name": "pairs",
            "data_paths": [shop.rows([{"q": "Q:", "a": "A", "text": "no"}])],
            "data_handlers": [renamed, masking],
        },
        {"name": "chats", "data_paths": [shop.rows([{"talk": talk}])], "data_handlers": [chat]},
        {
            "name": "texts",
            "data_paths": [shop.rows([{"body": "a cat"}])],
            "data_handlers": [handler("tokenize", text_column_name="body")],
        },
    ]
    pair, conversation, text = marked(shop, fms(shop, llama, sources))
    assert (pair, text) == ("Q:[ A<|im_end|>]", "a[ cat<|im_end|>]")
    assert conversation.endswith("assistant\n[A<|im_end|>]\n")

    template = handler("apply_custom_jinja_template", formatted_text_column_name="made", template="{{ask}} = {{a}}\n")
    source = {**sources[0], "data_handlers": [renamed, template]}
    file = fms(shop, llama, [source], dataset_text_field="made", response_template=" =")
    assert marked(shop, file) == ["Q: =[ A<|im_end|>]"]


@pytest.mark.parametrize(("strategy", "counts"), [("first_exhausted", (4, 4)), ("all_exhausted", (16, 16))])
def test_fms_splits_each_data_set_and_then_samples(shop, llama, strategy, counts):
    sources = [
        {"name": "a", "data_paths": [numbered(shop, 20)], "sampling": 0.5, "split": {"train": 0.8, "validation": 0.2}},
        {"name": "b", "data_paths": [numbered(shop, 4, 100)], "sampling": 0.5},
    ]
    tokenizer, data = prepare(shop, fms(shop, llama, sources, {"sampling_stopping_strategy": strategy, "seed": 7}))
    trained, held = numbers(tokenizer, data.train), numbers(tokenizer, data.eval)
    assert (sum(n < 100 for n in trained), sum(n >= 100 for n in trained)) == counts
    theirs = datasets.Dataset.from_dict({"n": range(20)}).train_test_split(train_size=0.8, test_size=0.2, seed=7)
    assert held == sorted(theirs["test"]["n"])
    assert not set(held) & set(trained)


# With another value than their default, these change what is learned or kept in a way that tutti lacks.
REFUSED = {
    *("label_smoothing_factor", "optim_args", "optim_target_modules", "average_tokens_across_devices"),
    *("full_determinism", "parallelism_config", "hub_token"),
}


def test_every_key_of_training_arguments_is_taken_or_refused_by_name(shop, llama):
    fields = [field for field in dataclasses.fields(transformers.TrainingArguments) if field.init]
    dump = transformers.TrainingArguments(str(shop.path("out")), use_cpu=True).to_dict() | {"hub_token": None}
    rows = numbered(shop, 2)
    shop.resolve(llama, rows, **{field.name: dump[field.name] for field in fields})

    # Every switch the other way, and a value for each key that has none, all in one file: errors come together.
    flipped = {field.name: not field.default for field in fields if isinstance(field.default, bool)}
    flipped |= {"label_smoothing_factor": 0.1, "optim_args": "a=1", "optim_target_modules": ["mlp"], "eval_delay": 2}
    flipped |= {"parallelism_config": {"tp_size": 2}, "hub_token": "x", "label_names": ["labels"], "hub_revision": "v2"}
    flipped |= {"accelerator_config": {"gradient_accumulation_kwargs": {"sync_each_batch": True}}}
    # These would contradict others.
    flipped |= {"fp16": False, "load_best_model_at_end": False, "push_to_hub": False}
    file = shop.path("recipe.json")
    file.write_text(json.dumps({"model_name_or_path": llama, "dataset_name": rows, **flipped}, indent=1))
    said = shop.tutti("run", file, "--dry-run", code=2).stderr
    assert set(re.findall(r"recipe\.json:\d+: (\w+):", said)) == REFUSED
