"""Commands do not repeat work, or import what they do not need."""

import json
import subprocess
import sys

import pytest

import tiny
from harness import ROOT
from tutti_trainer.data import cache, dataset
from tutti_trainer.data.labeller import Labeller
from tutti_trainer.data.row_formats import ROW_FORMATS
from tutti_trainer.evaluation.candidates import data_of_run
from tutti_trainer.model import hub
from tutti_trainer.spec import config, events

PREVIEW = """
import sys
from tutti_trainer.main import main
code = main(["preview", sys.argv[1]])
import transformers
print(code, "torch" in sys.modules, transformers.is_torch_available())
"""
PAIRS = [{"prompt": "red", "chosen": " cat", "rejected": " sea"}] * 4


def previewed(shop, resolved):
    request = shop.folder / "request.json"
    request.write_text(json.dumps({"recipe": resolved, "rows": 2}))
    command = [sys.executable, "-c", PREVIEW, request]
    *lines, last = subprocess.check_output(command, cwd=ROOT / "trainer", text=True).splitlines()
    return [event.get("stretches") or event.get("data") for event in map(events.decode, lines)], last


def test_preview_imports_pytorch_only_for_a_users_code_and_shows_the_same(shop, llama):
    rows, code = tiny.pairs(4), shop.folder / "code.py"
    code.write_text("def same(row):\n    return row\n")
    plain, without = previewed(shop, shop.resolve(llama, rows))
    hooked, with_code = previewed(shop, shop.resolve(llama, rows, tutti={"preprocess": f"{code}:same"}))
    assert (without, with_code) == ("0 False False", "0 True True")
    assert len(plain) == 3
    assert plain == hooked


@pytest.mark.parametrize(("rows", "objective"), [(tiny.pairs(4), "sft"), (PAIRS, "dpo")])
def test_eval_finds_the_tokens_that_its_run_left(shop, llama, monkeypatch, capsys, rows, objective):
    monkeypatch.delenv(cache.LIMIT_VARIABLE, raising=False)
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(shop.folder / "tokens"))
    recipe = config.parse(shop.resolve(llama, rows))
    assert len(recipe.objective.names()) > 1
    parts = ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model)
    trained = dataset.prepare(recipe, *parts, shop.alone)
    monkeypatch.delattr(Labeller, "label")
    assert data_of_run(recipe, *parts, trained.counts).objective == objective
    dataset.prepare(recipe, *parts, shop.alone)
    assert capsys.readouterr().out.count("the objective is DPO") == (2 if objective == "dpo" else 0)
