"""Rows from memory must reach the trainer's readers as they were."""

import datetime
import json
import math
import pickle
import random

import datasets
import numpy as np
import pandas as pd
import pytest

import tutti
from tutti import UsageError, _inputs, _rows
from tutti_trainer.data import read_arrow, read_json


def read_back(rows, folder):
    path = str(_rows.write(rows, folder, "rows"))
    read = read_arrow.read_parquet(path) if path.endswith(".parquet") else read_json.read(path, lambda _: True, print)
    return [row.fields for row in read]


def test_random_rows_come_back_equal(tmp_path):
    chance = random.Random(0)

    def value(depth):
        text = "".join(chance.choices('aé🦜\n\r\u2028\x85\x00"\\ ', k=chance.randrange(6)))
        plain = [text, None, True, 2**70, chance.random(), math.inf]
        if depth and chance.random() < 0.5:
            return chance.choice([[value(depth - 1) for _ in range(2)], {text: value(depth - 1)}])
        return chance.choice(plain)

    for count in (1, 2, 200):
        rows = [{"a": value(3), "é": value(3)} for _ in range(count)]
        assert read_back(rows, tmp_path) == rows
    assert math.isnan(read_back([{"a": math.nan}], tmp_path)[0]["a"])


def test_a_frames_gaps_are_none_and_its_numbers_keep_their_kind(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["é", None],
            "count": [2**53 + 1, 2],
            "score": [np.nan, 0.1],
            "label": pd.array([True, None], dtype="boolean"),
            "when": pd.to_datetime(["2024-01-02", None]),
            "messages": [np.array([{"role": "user", "ids": np.array([1, 2])}]), []],
        },
        index=pd.Index(["x", "y"], name="id"),
    )
    first = {"id": "x", "text": "é", "count": 2**53 + 1, "score": None, "label": True, "when": "2024-01-02T00:00:00"}
    second = {"id": "y", "text": None, "count": 2, "score": 0.1, "label": None, "when": None}
    rows = [first | {"messages": [{"role": "user", "ids": [1, 2]}]}, second | {"messages": []}]
    assert json.dumps(read_back(frame, tmp_path)) == json.dumps(rows)


def test_a_dataset_is_written_as_it_is_seen(tmp_path):
    rows = datasets.Dataset.from_list([{"text": f"é{n}", "n": n, "turns": [{"a": None}]} for n in range(5)])
    chosen = rows.select([3, 1])
    assert read_back(chosen, tmp_path) == list(chosen)
    assert read_back(chosen.with_format("numpy", ["n"]), tmp_path) == [{"n": 3}, {"n": 1}]
    shouting = chosen.with_transform(lambda batch: {"text": [text.upper() for text in batch["text"]]})
    assert read_back(shouting, tmp_path) == [{"text": "É3"}, {"text": "É1"}]


def test_a_dataset_as_an_argument_does_not_need_its_files(tmp_path):
    datasets.Dataset.from_dict({"n": [0, 1, 2]}).save_to_disk(tmp_path / "saved")
    rows = datasets.load_from_disk(tmp_path / "saved").select([2, 0]).with_format("numpy")
    _, value = _inputs.Inputs(lambda: tmp_path).script(len, [rows], {})
    (tmp_path / "saved").rename(tmp_path / "gone")
    back = pickle.loads(value.read_bytes())
    assert [row["n"] for row in back] == [2, 0]
    assert back.format == rows.format


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"a": 1}, {"a": b"x"}], "dataset_name: row 2: a bytes cannot be written"),
        ([{"a": datetime.date.today()}, "text"], "dataset_name: row 2 is a str"),
        (iter([]), "dataset_name: there are no rows"),
        (datasets.DatasetDict(), "found a DatasetDict; give one split"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "the column 'a' appears twice"),
    ],
)
def test_what_is_no_row_is_refused(rows, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        _inputs.Inputs(lambda: tmp_path).recipe({"dataset_name": rows})


def test_tables_show_text_as_text():
    hostile = '<img src=x onerror="alert(1)"> $5 and $6'
    score = {"results": [{"model": hostile, "metrics": {hostile: {"value": 1.0}}}]}
    for shown in (tutti.Table([{hostile: [hostile]}] * 30), tutti.Status({hostile: hostile}), tutti.Evaluation(score)):
        page = shown._repr_html_()
        assert "<img" not in page
        assert "&lt;img" in page
        assert "$5" not in page
