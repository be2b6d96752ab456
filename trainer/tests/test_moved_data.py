"""Tokens from the cache are reported at the paths of the run that uses them."""

import json

import pytest

from test_long_rows import prepared
from tutti_trainer.data import cache
from tutti_trainer.data.post_training import attached_row

ROWS = [{"prompt": "cat", "answer": "dog"}, {"prompt": "sea " * 40, "answer": "hill"}]
KEYS = {"reward_funcs": ["exact"], "max_completion_length": 4, "max_prompt_length": 20}


@pytest.fixture
def copy_in(shop, monkeypatch):
    monkeypatch.delenv(cache.LIMIT_VARIABLE)
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(shop.folder / "tokens"))

    def write(folder):
        path = shop.folder / folder / "rows.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
        return str(path)

    return write


@pytest.mark.parametrize(("first", "second"), [("ab", "cd"), ("ab", "ba"), ("ab", "cc"), ("aa", "bc")])
def test_rows_and_notices_name_this_runs_files(shop, llama, copy_in, capsys, first, second):
    def prepare(folders):
        capsys.readouterr()
        train, held_out = (copy_in(f"naïve {folder}") for folder in folders)
        data = prepared(shop, shop.resolve(llama, train, tutti={"eval_data": held_out}, **KEYS))
        said = [json.loads(line).get("message", "") for line in capsys.readouterr().out.splitlines()]
        assert [attached_row(split.store[0])[0] for split in (data.train, data.eval)] == [f"{train}:1", f"{held_out}:1"]
        places = [message.partition("(first: ")[2].partition(")")[0] for message in said if "dropped" in message]
        assert list(dict.fromkeys(places)) == list(dict.fromkeys([f"{train}:2", f"{held_out}:2"]))
        return any("in the cache" in message for message in said)

    assert not prepare(first)
    assert prepare(second) == (len(set(first)) == len(set(second)))
