"""Rows of input_ids train as they are."""

import random

import pytest

import tiny
from tutti_trainer.data import token_rows
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation.questions import QuestionMaker
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

IDS = [20, 21, 22, 23, 24]


def labels_of(example):
    return [int(token) if trained else -100 for token, trained in zip(example.ids, example.trained, strict=True)]


def test_ids_train_like_the_text_that_they_came_from(shop, llama):
    rows = tiny.pairs(8)
    tokenised = [{"input_ids": e.ids.tolist(), "labels": labels_of(e)} for e in shop.examples(llama, rows)[1]]
    beside_text = [row | {"text": "other"} for row in tokenised]
    text, ids = (shop.train(llama, data, max_steps=2, learning_rate=1e-2) for data in (rows, beside_text))
    assert ids.losses == text.losses
    assert ids.of("data")[0]["data"]["shape"] == "input_ids"


def test_which_ids_train(shop, llama):
    cases = [
        ({}, [[-100, 21, 22, 23, 24]]),
        ({"labels": [-100, -100, 22, -100, 24], "completion_mask": [1] * 5}, [[-100, -100, 22, -100, 24]]),
        ({"completion_mask": [0, 0, 1, 1, 1], "assistant_masks": [0, 1, 0, 1, 1]}, [[-100, -100, -100, 23, 24]]),
        ({"attention_mask": [0, 1, 1, 1, 0], "labels": IDS}, [[-100, 22, 23]]),
        ({"seq_lengths": [2, 3]}, [[-100, 21], [-100, 23, 24]]),
        ({"position_ids": [0, 1, 2, 0, 1], "length": 5}, [[-100, 21, 22], [-100, 24]]),
        ({"attention_mask": [1, 1, 2, 2, 0]}, [[-100, 21], [-100, 23]]),
        ({"labels": [-100] * 5}, []),
        ({"labels": "[-100, -100, 22, 23, 24]"}, [[-100, -100, 22, 23, 24]]),
    ]
    examples = shop.examples(llama, [{"input_ids": IDS} | columns for columns, _ in cases])[1]
    assert list(map(labels_of, examples)) == [labels for _, wanted in cases for labels in wanted]


def test_padding_changes_nothing(shop, llama):
    data, rng = config.parse(shop.resolve(llama, [{"input_ids": IDS}])).data, random.Random(0)
    for _ in range(200):
        ids, left, right = [rng.randrange(99) for _ in range(rng.randint(1, 9))], rng.randrange(3), rng.randrange(3)
        row = {"input_ids": ids, "labels": [rng.choice([-100, n]) for n in ids], "attention_mask": [1] * len(ids)}
        padded = {name: [0] * left + column + [0] * right for name, column in row.items()}
        (example,) = token_rows.read(Row("", padded), data, 99)
        assert (example.ids.tolist(), labels_of(example)) == (ids, [-100, *row["labels"][1:]])


def test_bad_rows_are_named(shop, llama):
    cases = [
        ({"input_ids": [1, tiny.VOCABULARY]}, "input_ids[1] is 384, and the model's ids are 0 to 383"),
        ({"input_ids": [-100, 1]}, "input_ids[0] is -100"),
        ({"input_ids": [1, 2**32 + 1]}, "input_ids[1] is 4294967297"),
        ({"labels": IDS[1:]}, "input_ids has 5 numbers, and labels has 4"),
        ({"labels": [*IDS[1:], -100]}, "labels[0] is 21, and input_ids[0] is 20"),
        ({"input_ids": [IDS]}, "the field 'input_ids' must be a flat list of whole numbers"),
        ({"input_ids": [1.5, 2]}, "the field 'input_ids' must be a flat list of whole numbers"),
        ({"attention_mask": [1, 0, 1, 1, 1]}, "attention_mask has a 0 between tokens"),
        ({"seq_lengths": [2, 2]}, "seq_lengths must"),
    ]
    with pytest.raises(InputError) as caught:
        shop.examples(llama, [{"input_ids": IDS} | columns for columns, _ in cases])
    for number, (_, message) in enumerate(cases, 1):
        assert f"jsonl:{number}: {message}" in caught.value.message
    with pytest.raises(InputError, match="nothing says which of these ids"):
        shop.examples(llama, [{"input_ids": IDS}], assistant_only_loss=True)


def test_a_row_of_ids_is_asked_up_to_its_answer(shop, llama):
    words = tiny.tokenizer()
    prompt, answer = words.encode("the cat:"), words.encode(" sings" + words.eos_token)
    row = {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}
    recipe = config.parse(shop.resolve(llama, [row]))
    maker = QuestionMaker(
        DataSettings.of(recipe), ROW_FORMATS["sft"], words, hub.load_config(recipe.model), "input_ids"
    )
    asked, unanswered = (maker.question(Row("rows:1", fields)) for fields in (row, {"input_ids": prompt}))
    assert (asked.prompt, asked.expected, unanswered.prompt, unanswered.expected) == (prompt, "sings", prompt, None)
