"""Several sources in one recipe, and the rows that are held out of them."""

import json
import random

import pytest
import trl
from trl.scripts.utils import DatasetConfig

import families
import tiny
from tutti_trainer.data import dataset, mixture
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config


def texts(word, count):
    return [{"text": f"{word} {n}", "id": n} for n in range(count)]


def prepared(shop, model, rows, **keys):
    recipe = config.parse(shop.resolve(model, rows, **keys))
    return dataset.prepare(
        recipe, ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model), shop.alone
    )


def test_fractions_take_the_rows_that_trl_takes(shop, llama, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "hf")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    listed = [
        {"path": "json", "data_files": shop.rows(texts(word, count)), "fraction": fraction, "columns": ["text"]}
        for word, count, fraction in (("red", 20, 0.5), ("cat", 7, 0.3), ("sea", 30, 0.1))
    ]
    theirs = trl.get_dataset(trl.DatasetMixtureConfig(datasets=[DatasetConfig(**source) for source in listed]))
    tokenizer, examples, tally = shop.examples(llama, "", datasets=listed)
    assert [tokenizer.decode(e.ids, skip_special_tokens=True) for e in examples] == list(theirs["train"]["text"])
    assert [source["rows"] for source in tally.sources] == [12, 7, 2]


@pytest.mark.parametrize("seed", range(5))
def test_a_limit_on_rows_keeps_the_shares(seed):
    rng = random.Random(seed)
    for _ in range(200):
        sizes = [rng.randint(1, 50) for _ in range(rng.randint(2, 5))]
        fractions = rng.choice([[0] * len(sizes), [rng.uniform(0.1, 3) for _ in sizes]])
        full, limit = mixture.quotas(sizes, fractions, 0), rng.randint(1, 60)
        limited = mixture.quotas(sizes, fractions, limit)
        assert sum(limited) == min(limit, sum(full))
        for size, all_rows, some in zip(sizes, full, limited, strict=True):
            assert some <= all_rows <= size
            assert abs(some - all_rows * sum(limited) / sum(full)) < 1


def test_sources_of_different_shapes_are_counted_and_train_in_a_seeded_order(shop, llama):
    chats = [{"question": "red", "answer": f"cat {n}"} for n in range(3)]
    listed = [{"path": shop.rows(rows)} for rows in (chats, tiny.pairs(4), texts("sea", 5))]
    keys = {"datasets": listed, "assistant_only_loss": True, "per_device_train_batch_size": 2, "max_steps": 3}
    first, again, other = (shop.train(llama, "", data_seed=seed, **keys) for seed in (1, 1, 2))
    report = first.of("data")[0]["data"]
    counts = [(source["shape"], source["rows"]) for source in report["sources"]]
    assert counts == [("question/answer", 3), ("prompt/completion", 4), ("text", 5)]
    assert sum(source["tokens"] for source in report["sources"]) == report["tokens"]
    assert "so that all of it trains: 5" in first.notices
    assert first.losses == again.losses != other.losses


def test_held_out_rows_that_also_train_are_counted(shop, llama, capsys):
    held = shop.rows(texts("red", 2) + texts("sea", 3))
    prepared(shop, llama, texts("red", 9), tutti={"eval_data": held})
    assert "also stand in the training data: 2 of 5" in capsys.readouterr().out
    prepared(shop, llama, texts("red", 9), tutti={"holdout": 3})
    assert "also stand" not in capsys.readouterr().out
    prepared(shop, llama, texts("red", 3) * 3, tutti={"holdout": 3})
    assert "also stand" not in capsys.readouterr().out


def test_the_pieces_of_a_chat_are_held_out_together(shop, llama, capsys):
    chat = json.dumps(families.case("reasoning-two-turns")[0])
    rows = [json.loads(chat.replace("2+2", str(n))) for n in range(9)]
    data = prepared(shop, llama, rows, chat_template=families.template("qwen3"), tutti={"holdout": 3})
    assert (len(data.train.examples), len(data.eval.examples)) == (12, 6)
    assert (data.eval.examples[1::2] == data.eval.examples[::2] + 1).all()
    assert not (data.eval.examples[::2] % 2).any()
    assert '"rows": 6' in capsys.readouterr().out
    assert any("split" in change for change in data.changes)
