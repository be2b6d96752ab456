"""Hub ids, through the real clients."""

import json
import shutil
from pathlib import Path

import pytest

import fake_hub
import tiny
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.errors import InputError

TOKEN = "hf_not_a_real_token_0123"


@pytest.fixture
def online(shop, llama):
    model = {file.name: file.read_bytes() for file in Path(llama).iterdir()}
    data = {
        f"{split}.jsonl": "\n".join(map(json.dumps, tiny.pairs(count))).encode()
        for split, count in (("train", 9), ("test", 4))
    }
    with fake_hub.serve({"acme/gated": model, "acme/rows": data}, TOKEN) as address:
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_DATASETS_CACHE"):
            shop.env.pop(name, None)
        shop.env.update(HF_ENDPOINT=address, HF_HOME=str(shop.path("hf")), HF_UPDATE_DOWNLOAD_COUNTS="0")
        yield shop


def test_a_gated_model_says_so_and_trains_with_a_token_that_no_file_keeps(online):
    recipe = online.recipe_file("acme/gated", "acme/rows", max_steps=1, eval_strategy="epoch", log_level="debug")
    assert "acme/gated is gated" in online.tutti("preview", recipe, code=1).stderr
    online.env["HF_TOKEN"] = TOKEN
    assert "Data: 9 rows" in (stderr := online.tutti("run", recipe).stderr)
    assert "4 held out" in stderr
    assert not [file for file in online.folder.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]


def test_an_unknown_model_or_data_set_says_so(online, llama):
    failed = online.tutti("preview", online.recipe_file("acme/nothing", tiny.pairs(1)), code=1)
    assert "model acme/nothing was not found on the Hugging Face Hub" in failed.stderr
    failed = online.tutti("preview", online.recipe_file(llama, "acme/nothing"), code=1)
    assert "data set acme/nothing was not found on the Hugging Face Hub" in failed.stderr


def test_remote_code_runs_only_on_request(shop, llama, tmp_path):
    model, witness = shutil.copytree(llama, tmp_path / "custom"), tmp_path / "ran"
    (model / "own.py").write_text(
        f"import pathlib\nimport transformers\npathlib.Path({str(witness)!r}).touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    config = json.loads((model / "config.json").read_text())
    config.update(model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    (model / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="brings its own Python code"):
        shop.train(str(model), tiny.pairs(4))
    assert not witness.exists()
    assert len(shop.train(str(model), tiny.pairs(4), max_steps=2, trust_remote_code=True).losses) == 2
    assert witness.exists()


def test_a_data_set_that_is_a_script_is_explained(tmp_path):
    import datasets

    (tmp_path / "rows").mkdir()
    (tmp_path / "rows" / "rows.py").touch()
    with pytest.raises(InputError, match="is a loading script"), hub_errors.explained("data set", "acme/rows"):
        datasets.load_dataset(str(tmp_path / "rows"))
