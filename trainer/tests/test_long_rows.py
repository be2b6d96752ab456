"""Rows stay whole unless the recipe or the model limits them."""

import json
import random

import numpy as np
import pytest

import reference
import tiny
from tutti_trainer.data import dataset
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

# Each word is one token.
LONG = "".join(f" {word}" for word in random.Random(0).choices(tiny.WORDS, k=1500))
CHAT = {"messages": [{"role": "user", "content": "the cat"}, {"role": "assistant", "content": LONG}]}
ROWS = {
    "text": [{"text": LONG}],
    "chat": [CHAT],
    "completion": [{"prompt": "the cat", "completion": LONG}],
    "dpo": [{"prompt": "the cat", "chosen": LONG, "rejected": " 42" + LONG}],
    "orpo": [{"prompt": "the cat", "chosen": LONG, "rejected": " 42" + LONG}],
    "kto": [{"prompt": "the cat", "completion": LONG, "label": label} for label in (True, False)],
}


def prepared(shop, resolved):
    recipe = config.parse(resolved)
    return dataset.prepare(
        recipe, ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model), shop.alone
    )


@pytest.mark.parametrize("kind", ROWS)
def test_without_max_length_a_long_row_keeps_its_end_and_stop_token(shop, llama, kind):
    named = {"tutti": {"objective": "orpo"}} if kind == "orpo" else {}
    tokenizer, examples, tally = shop.examples(llama, ROWS[kind], **named)
    assert tally.truncated_rows == tally.dropped_rows == 0
    for example in examples:
        assert LONG in tokenizer.decode(example.ids)
        assert tokenizer.eos_token_id in example.ids[-2:]
    _, examples, tally = shop.examples(llama, ROWS[kind], max_length=1024, **named)
    assert tally.truncated_rows + tally.dropped_rows == len(ROWS[kind])
    assert all(len(example) == 1024 for example in examples)


def test_only_the_model_limits_a_row_of_an_fms_recipe(shop, tmp_path):
    model = tiny.model(tmp_path / "wide", max_position_embeddings=5000)
    rows = [{"input": "the cat", "output": LONG * count} for count in (3, 4)]
    _, (whole, cut), tally = shop.examples(model, rows, fms=True)
    assert 4500 < len(whole) < len(cut) == 5000
    assert tally.truncated_rows == 1


def test_preview_check_and_training_count_the_same_whole_rows(shop, llama):
    rows = [*ROWS["completion"], *tiny.pairs(3)]
    run, file = shop.train(llama, rows, max_steps=1), shop.recipe_file(llama, rows)
    trained, checked = run.of("data")[0]["data"], shop.json("check", file)
    assert shop.json("preview", file)[0]["tokens"] == trained["longest"] == checked["data"]["longest"] > 1500
    assert checked["data"]["tokens"] == trained["tokens"]
    assert "max_length" not in run.notices
    model, tokenizer = reference.declared(llama), hub.load_tokenizer(config.parse(shop.resolve(llama, rows)).model)
    assert run.losses[0] == pytest.approx(model(**reference.padded(tokenizer, rows)).loss.item(), rel=1e-4)


def test_an_estimate_goes_by_the_rows_and_without_them_by_the_usual_length(shop, llama):
    def memory(rows, *flags, **keys):
        return shop.json("check", shop.recipe_file(llama, rows, **keys), *flags)["memory"]

    assert memory([CHAT], "--no-data") == memory([CHAT], "--no-data", max_length=1024)
    assert memory([CHAT]) == memory([CHAT], max_length=2000) != memory([CHAT], max_length=1024)
    assert memory(ROWS["text"], packing=True) == memory(ROWS["text"], packing=True, max_length=1024)


def test_packs_keep_their_size_and_a_longer_chat_has_one_to_itself(shop, llama):
    short = {"messages": [{"role": "user", "content": "the cat"}, {"role": "assistant", "content": LONG[:2000]}]}
    run = shop.train(llama, [CHAT, *[short] * 4], packing=True, per_device_train_batch_size=1, num_train_epochs=1)
    data = run.of("data")[0]["data"]
    assert (data["truncated_rows"], data["split_rows"]) == (0, 0)
    # Two of the short chats fit into 1,024 tokens, and four would into the model's 2,048.
    assert 1024 / 3 < (data["tokens"] - data["longest"]) / 4 <= 1024 / 2
    assert len(run.losses) == 3


@pytest.mark.parametrize("kind", ["text", "chat", "completion"])
@pytest.mark.parametrize("keys", [{}, {"max_length": 100}])
def test_bfd_split_keeps_every_token(shop, llama, kind, keys):
    _, (whole,), _ = shop.examples(llama, ROWS[kind], max_length=None)
    _, pieces, tally = shop.examples(llama, ROWS[kind], packing=True, packing_strategy="bfd_split", **keys)
    size = keys.get("max_length", 1024)
    assert {len(piece) for piece in pieces[:-1]} == {size}
    assert np.concatenate([piece.ids for piece in pieces]).tolist() == whole.ids.tolist()
    # Nothing comes before a piece's first token.
    expected = whole.trained & (np.arange(len(whole)) % size > 0)
    assert np.concatenate([piece.trained for piece in pieces]).tolist() == expected.tolist()
    assert (tally.split_rows, tally.truncated_rows) == (1, 0)


def test_the_pieces_of_a_split_answer_are_held_out_together(shop, llama):
    rows = [{"prompt": f"{word}:", "completion": LONG[number:900]} for number, word in enumerate(tiny.WORDS)]
    keys = {"packing": True, "packing_strategy": "bfd_split", "max_length": 50, "tutti": {"holdout": 2}}
    data = prepared(shop, shop.resolve(llama, rows, **keys))
    assert (data.counts["rows"], data.counts["eval_rows"]) == (len(rows) - 2, 2)
    assert len(data.eval.examples) >= 8


def test_a_stored_recipe_cuts_where_it_did_and_a_new_one_says_why_its_tokens_differ(shop, llama):
    resolved = shop.resolve(llama, [CHAT])
    stored = json.loads(json.dumps(resolved))
    stored["data"]["max_length"] = stored["data"].pop("default_length")
    assert prepared(shop, stored).counts["tokens"] == 1024
    assert "stay whole unless max_length is 1024" in prepared(shop, resolved).changes[0]


@pytest.mark.parametrize("depth", [101, 900, 3000])
def test_a_row_that_is_nested_too_deeply_is_named(shop, llama, depth):
    path = shop.path("deep.jsonl")
    path.write_text('{"text": "cat"}\n{"text": "dog", "more": ' + "[" * depth + "]" * depth + "}\n")
    with pytest.raises(InputError, match=r"deep\.jsonl:2: .*nested too deeply"):
        shop.examples(llama, path)
