"""Files as people save them read the same, and bad rows are named."""

import csv
import datetime
import gzip
import io
import json
import random

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import fake_hub
import families
from tutti_trainer.data import read_json, sources, textfile
from tutti_trainer.spec.config import Source
from tutti_trainer.spec.errors import InputError

ROWS = [{"question": 'café, "red"; cat', "answer": "one\ntwo"}, {"question": "007", "answer": "NA"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def write(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


ORDINARY = {
    "bom.jsonl": "\ufeff" + LINES,
    "crlf.jsonl": LINES.replace("\n", "\r\n"),
    "blank.jsonl": "\n" + LINES.replace("\n", "\n \n") + "{}\n",
    "utf16.jsonl": LINES.encode("utf-16"),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "array.jsonl": json.dumps(ROWS),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "case.jsonl": LINES.replace('"question"', '"Question"'),
    "lines.json": LINES,
    "pretty.json": json.dumps(ROWS, indent="\t"),
    "envelope.json": json.dumps({"version": 1, "data": ROWS}),
    "envelope-of-lines.json": '{"data": [\n' + ",\n".join(map(json.dumps, ROWS)) + "\n]}",
    "plain.csv": table(),
    "excel.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "mac.csv": table().replace("\n", "\r"),
    "semicolon.csv": "sep=;\n" + table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "quoted.CSV": table(quoting=csv.QUOTE_ALL),
    "header.csv": table().replace("question,answer", " Question ,ANSWER"),
    "title.csv": "Exported rows,\n,\n" + table() + ",\n\n",
    "ansi.csv": table().encode("cp1252"),
    "indexed.csv": table([{"": i, **row} for i, row in enumerate(ROWS)]),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_read_the_same(shop, llama, tmp_path, name):
    assert shop.marked(llama, write(tmp_path, name, ORDINARY[name])) == shop.marked(llama, ROWS)


def test_nested_rows_read_the_same_from_parquet_and_csv(shop, llama, tmp_path):
    turns = [{"role": "user", "content": "red", "name": "a"}, {"role": "assistant", "content": "cat"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"messages": turns}]), tmp_path / "rows.parquet")
    expected = shop.marked(llama, [{"messages": turns}])
    assert shop.marked(llama, tmp_path / "rows.parquet") == expected
    assert shop.marked(llama, write(tmp_path, "rows.csv", table([{"messages": json.dumps(turns)}]))) == expected


def workbook(path, *sheets):
    book = openpyxl.Workbook(write_only=True)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def tool_chat(name, arguments, **more):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    properties = {key: {"type": "string"} for key in arguments}
    turns = [{"role": "user", "content": "é?"}, {"role": "assistant", "content": None, "tool_calls": [call], **more}]
    tools = [{"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}]
    return {"prompt": turns[:1], "completion": turns[1:], "tools": tools}


def test_tool_chats_give_the_same_tokens_from_every_format_and_the_hub(shop, llama, tmp_path):
    rows = [
        {**tool_chat("tide", {"place": "pier", "day": "2026-01-31"}), "chat_template_kwargs": {"a": 1}},
        {**tool_chat("alarm", {"hour": 6}, reasoning="Early."), "chat_template_kwargs": {"enable_thinking": True}},
    ]
    keys = {"chat_template": families.template("qwen3")}
    expected = shop.marked(llama, rows, **keys)
    cells = [{name: json.dumps(value) for name, value in row.items()} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path / "saved")
    as_json = datasets.Dataset.from_list(rows, on_mixed_types="use_json")
    datasets.DatasetDict(train=as_json, test=as_json.select([0])).save_to_disk(tmp_path / "splits")
    write(tmp_path, "rows.csv", table(cells))
    workbook(tmp_path / "rows.xlsx", [list(cells[0]), *(list(row.values()) for row in cells)])
    for name in ("rows.parquet", "saved", "splits", "rows.csv", "rows.xlsx"):
        assert shop.marked(llama, tmp_path / name, **keys) == expected, name

    with fake_hub.serve({"acme/rows": {"train.jsonl": "\n".join(map(json.dumps, rows)).encode()}}, "") as address:
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_DATASETS_CACHE"):
            shop.env.pop(name, None)
        shop.env.update(HF_ENDPOINT=address, HF_HOME=str(shop.path("hf")), HF_UPDATE_DOWNLOAD_COUNTS="0")
        shown = shop.json("preview", shop.recipe_file(llama, "acme/rows", **keys))
    assert [row["text"].replace(row["trained"][0], f"[{row['trained'][0]}]") for row in shown] == expected


@pytest.mark.parametrize("count", [1, 3000])
def test_a_value_may_be_wrapped_before_its_inner_objects(tmp_path, count):
    turns = [{"role": "user", "content": "x" * 30}] * 2
    chat = '{"messages": [' + ",\n  ".join(map(json.dumps, turns * count)) + "]}\n"
    rows = read_json.read(str(write(tmp_path, "chats.json", chat * 2)), lambda _: True, print)
    assert [row.fields for row in rows] == [{"messages": turns * count}] * 2


def test_a_file_with_several_tables_is_not_read_in_part(shop, llama, tmp_path):
    book = workbook(tmp_path / "rows.xlsx", [["text"], ["cat"]], [["text"], ["dog"]])
    with pytest.raises(InputError, match="several sheets hold rows: 'Sheet', 'Sheet1'"):
        shop.marked(llama, book)
    envelope = tmp_path / "rows.json"
    envelope.write_text(json.dumps({"test": [{"text": "cat"}], "train": [{"text": "dog"}]}))
    with pytest.raises(InputError, match=r"rows\.json:1: several lists hold rows: 'test', 'train'"):
        shop.marked(llama, envelope)


def test_a_workbook_reads_as_it_looks(shop, llama, tmp_path, capsys):
    cells = [["Title"], [], ["Question", "Answer"], ["a_x000D_\nb", 42.0], [], [0.1 + 0.2, datetime.date(2026, 1, 31)]]
    path = workbook(tmp_path / "rows.xlsx", [["Read me"]], cells)
    typed = [{"question": "a\nb", "answer": "42"}, {"question": "0.3", "answer": "2026-01-31"}]
    assert shop.marked(llama, path) == shop.marked(llama, typed)
    assert "the sheet 'Sheet1' is read, and not 'Sheet'" in capsys.readouterr().out
    workbook(path, [["question", "answer"], ["a", "#N/A"], ["b", "=1+1"]])
    with pytest.raises(InputError, match=r"row 2: the cell B2 holds the error #N/A\n.*row 3: the formula in B3"):
        shop.marked(llama, path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_any_text_is_decoded_wherever_its_first_accent_lies(tmp_path, encoding):
    rng = random.Random(encoding)
    words = ["red", "cat,", "café", "naïve", "€5", "“so”", "Straße", "ñu", "\n", "\x1b[0m", "à"]
    words += [] if encoding == "cp1252" else ["猫", "кот", "🙂"]
    for _ in range(40):
        opening = "question,answer\n" + "plain text\n" * rng.choice([0, 1, 5956, 20000])
        text = opening + " ".join(rng.choices(words, k=rng.choice([1, 3, 50])))
        with textfile.open_text(str(write(tmp_path, "rows.txt", text.encode(encoding))), print) as file:
            same = file.read() == text
        assert same, text[len(opening) :]


def test_a_text_file_has_a_row_on_each_line(shop, llama, tmp_path):
    marked = shop.marked(llama, write(tmp_path, "rows.txt", "red cat\r\n\r\nthe sea"))
    assert marked == shop.marked(llama, [{"text": "red cat"}, {"text": "the sea"}])


def test_a_column_of_numbers_is_text(shop, llama):
    assert shop.marked(llama, [{"question": "?", "answer": 42}]) == shop.marked(
        llama, [{"question": "?", "answer": "42"}]
    )


def test_a_leading_null_keeps_its_place(shop, llama):
    rows = [{"a": [None, "red"]}, {"a": ["cat", "sea"]}]
    assert shop.marked(llama, rows, data_formatter_template="the {{a[1]}}") == shop.marked(
        llama, [{"text": "the red"}, {"text": "the sea"}]
    )


GOOD = json.dumps(ROWS[1]) + "\n"
BAD = {
    "number.jsonl": (GOOD * 499 + '{"question": "a", "answer": 4}\n', ":500: the field 'answer' must be text"),
    "cut.jsonl": (GOOD * 2 + GOOD[:16], ":3: not valid JSON"),
    "first.jsonl": (GOOD[:-2] + "\n" + GOOD, ":1: not valid JSON"),
    "missing.jsonl": (GOOD + '\n{"question": "a"}\n', ":3: the field 'answer' is missing"),
    "null.jsonl": (GOOD + '{"question": null, "answer": "a"}\n', ":2: the field 'question' is null"),
    "twice.jsonl": (GOOD + '{"question": "a", "answer": "b", "answer": "c"}\n', ":2: the field 'answer' appears twice"),
    "surrogate.jsonl": (GOOD + '{"question": "\\ud83d", "answer": "b"}\n', ":2: the text holds half"),
    "many.jsonl": (GOOD * 2 + "oops\n" * 12, ":12: not valid JSON .*\nand 2 more bad rows"),
    "mixed.jsonl": (LINES.encode() + LINES.encode("cp1252"), ":3: this line is not UTF-8"),
    "shape.jsonl": ('{"q": "a", "a": "b"}\n', ":1: found the columns 'q', 'a', expected prompt \\+ completion"),
    "role.jsonl": ('{"messages": [{"role": "usr", "content": "a"}]}', r":1: messages\[0\] has the role 'usr'"),
    "unanswered.jsonl": ('{"messages": [{"role": "user", "content": "a"}]}', ":1: no message has the role"),
    "empty.jsonl": ("\n", ": nothing to train on"),
    "item.json": (json.dumps([*ROWS, {"question": "a"}], indent=1), ":10: the field 'answer' is missing"),
    "syntax.json": (json.dumps(ROWS, indent=1).replace('"007",', '"007"'), ":8: not valid JSON"),
    "open.json": (json.dumps(ROWS, indent=1)[:-1], ":10: the array is never closed"),
    "comma.csv": (table() + "a,b,c\n", ":5: 3 fields under 2 columns"),
    "short.csv": (table() + "a\n", ":5: the field 'answer' is missing"),
    "quote.csv": (table() + 'a,"b\nc,d\n', ":5: the quotes in this row"),
    "columns.csv": ("question,answer,Answer\na,b,c\n", ":1: the column 'answer' appears twice"),
    "header.csv": ("question,answer\n", ": nothing to train on"),
    "fake.parquet": ("question,answer\n", ": not a readable Parquet file"),
    "fake.xlsx": ("question,answer\n", ": not a readable workbook"),
    "fake.arrow": ("question,answer\n", ": not a readable Arrow stream"),
    "late.jsonl": (LINES.encode() + GOOD.encode() * 5000 + LINES.encode("cp1252"), ":5003: this line is not UTF-8"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-9], ": cannot be read"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_rows_are_named_by_file_and_line(shop, llama, tmp_path, name):
    content, message = BAD[name]
    with pytest.raises(InputError, match=name + message):
        shop.marked(llama, write(tmp_path, name, content))


@pytest.mark.parametrize("name", ["long.jsonl", "long.json", "long.csv"])
def test_an_oversized_row_is_refused(shop, llama, tmp_path, name):
    rows = [*ROWS, {"question": "a" * 2 * textfile.MAX_ROW_CHARS, "answer": "b"}]
    content = {"l": "\n".join(map(json.dumps, rows)), "n": json.dumps(rows), "v": table(rows)}[name[-1]]
    with pytest.raises(InputError, match="longer than the limit of 16 MiB"):
        shop.marked(llama, write(tmp_path, name, content))


def test_empty_answers_are_skipped_and_counted(shop, llama):
    tally = shop.examples(llama, [*ROWS, {"question": "a", "answer": " "}])[2]
    assert (tally.rows, tally.empty_rows) == (2, 1)


@pytest.mark.parametrize("columns", [("question", "answer"), ("prompt", "completion"), ("instruction", "output")])
def test_an_answer_to_an_empty_question_trains_with_a_notice(shop, llama, columns):
    rows = [dict(zip(columns, pair, strict=True)) for pair in [("red", " cat"), (" ", " dog")]]
    run = shop.train(llama, rows, max_steps=1)
    assert run.of("data")[0]["data"]["rows"] == 2
    assert "answer to no question: 1 (first: " in run.notices
    assert "rows.jsonl:2)" in run.notices


@pytest.mark.parametrize("seed", range(30))
def test_any_text_survives_every_format(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(read_json, "_CHUNK", rng.randint(1, 200))
    alphabet = [*"ab ,;|\t\n\"'\\{}[]:", "é", "🙂", "\u2028"]
    rows = [
        {name: "x" + "".join(rng.choices(alphabet, k=rng.randint(0, 30))) for name in ("question", "answer")}
        for _ in range(rng.randint(1, 12))
    ]
    escape = rng.random() < 0.5
    for name, content in {
        "a.csv": table(rows, delimiter=rng.choice(",;\t|")),
        "a.json": json.dumps(rows, indent=rng.choice([None, 0, 2]), ensure_ascii=escape),
        "a.jsonl": "\n".join(json.dumps(row, ensure_ascii=escape) for row in rows),
    }.items():
        encoded = content.replace("\n", rng.choice(["\n", "\r\n"])).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        reader = sources.Reader(lambda columns: "answer" in columns, print)
        source = Source(files=[str(write(tmp_path, name, encoded))])
        assert [row.fields for row in reader.rows(source)] == rows
