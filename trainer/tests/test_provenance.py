"""A result's record and card, and running the record again."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file, save_file

import fake_hub
import tiny
from harness import LORA, Run
from tutti_trainer.commands import merge
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError
from tutti_trainer.training.run import train

PRIVATE_ROW = {"prompt": "the sea sings near the hill:", "completion": " private words"}
KEYS = {**LORA, "lora_dropout": 0.1, "max_steps": 3, "learning_rate": 1e-2}


def record_in(folder):
    return json.loads(Path(folder, "provenance.json").read_text())


def header_of(card):
    return yaml.safe_load(Path(card).read_text().split("---")[1])


def again(shop, record, *flags):
    """Trains a record in this process."""
    items = shop.json("run", record, "--dry-run", "--set", f"output_dir={shop.path('again')}", *flags)["items"]
    recipe = config.parse(json.loads(items[0]["data"]["recipe.json"]))
    try:
        train(recipe, shop.alone)
    finally:
        events.keep_in(None)
    return Run(recipe.output.dir)


def test_a_record_says_where_a_model_came_from_and_gives_the_same_bits_again(shop, llama):
    shop.env["MY_TOKEN"] = "hunter2-hunter2"
    data = shop.rows([*tiny.pairs(12), *[PRIVATE_ROW] * 4])
    block = {"holdout": 4, "procs": 2, "sample_prompt": "private words", "env": {"TEAM": "hunter2-hunter2"}}
    shop.tutti("run", shop.recipe_file(llama, data, tutti=block, **KEYS), "--name", "first")
    shop.tutti("eval", "first")
    shop.tutti("export", "first", "shipped")
    record, card = record_in(shop.folder / "shipped"), (shop.folder / "shipped/README.md").read_text()

    weights = (shop.folder / "shipped/adapter_model.safetensors").read_bytes()
    assert record["weights_sha256"] == {"adapter_model.safetensors": hashlib.sha256(weights).hexdigest()}
    sha256 = hashlib.sha256(Path(data).read_bytes()).hexdigest()
    assert record["inputs"][1] == {"role": "training data", "name": f"./{Path(data).name}", "sha256": sha256}
    assert (record["data"]["rows"], record["data"]["eval_rows"], record["steps"]) == (12, 4, 3)
    assert (record["hardware"]["ranks"], record["recipe"]["optimizer"]["learning_rate"]) == (2, 1e-2)
    assert record["versions"]["tutti"] == shop.json("version")["version"]
    loss = record["evaluation"]["eval_loss_after"]
    assert f"{loss:.3f}" in card
    assert sha256 in card
    assert record["later_evaluation"]["tuned"].keys() == record["later_evaluation"]["base"].keys() != set()
    for private in ("private words", "hunter2", str(shop.folder), str(Path(llama).parent)):
        assert private not in json.dumps(record) + card

    assert "bit for bit" in shop.tutti("run", "shipped/provenance.json", "--name", "second").stderr
    assert Path(shop.json("status", "second")["model_dir"], "adapter_model.safetensors").read_bytes() == weights


def test_inputs_that_have_moved_are_asked_for_and_changed_ones_are_named(shop, llama):
    base, data = shutil.copytree(llama, shop.folder / "models/base"), Path(shop.rows(tiny.pairs(8)))
    first = shop.train(str(base), data, **KEYS)
    record, moved = first.folder / "provenance.json", data.rename(shop.folder / "moved.jsonl")
    refusal = shop.tutti("run", record, code=2).stderr
    assert f"--input {data.name}=PATH" in refusal
    assert "--input base=PATH" in refusal
    assert "runs as it was" in shop.tutti("run", record, "--set", "learning_rate=1", code=2).stderr
    assert "has no input rows" in shop.tutti("run", record, "--input", "rows=x", code=2).stderr
    found = ["--input", f"{data.name}={moved}", "--set", f"model_name_or_path={base}"]
    assert "bit for bit" in again(shop, record, *found).notices

    tiny.tokenizer(eos="<|eos|>").save_pretrained(base)
    with pytest.raises(InputError, match="the tokens that the tokenizer and the chat template make"):
        again(shop, record, *found)
    moved.write_text(moved.read_text().replace("red", "blue"))
    tensors = load_file(base / "model.safetensors")
    save_file({name: tensor * 2 for name, tensor in tensors.items()}, base / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=f"the base model base; the training data {data.name}"):
        again(shop, record, *found)
    allowed = again(shop, record, *found, "--set", "tutti.allow_changed_inputs=true").notices
    assert "the weights differ from the record's" in allowed
    with pytest.raises(InputError, match="not those that the adapter was trained on"):
        merge.main(
            {"recipe": shop.resolve(base, moved), "model_dir": str(first.folder), "to": str(shop.path("merged"))}
        )


def test_the_hubs_commits_and_licence_are_kept_when_its_branches_move(shop, llama, models):
    def files(model):
        return {file.name: file.read_bytes() for file in Path(model).iterdir()}

    def rows(seed):
        return {"train.jsonl": "\n".join(map(json.dumps, tiny.pairs(8, seed))).encode()}

    repos = {"acme/base": files(llama) | {"README.md": b"---\r\nlicense: mit\r\n---\r\nHello"}, "acme/rows": rows(0)}
    with fake_hub.serve(repos, "") as address:
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_DATASETS_CACHE"):
            shop.env.pop(name, None)
        shop.env.update(HF_ENDPOINT=address, HF_HOME=str(shop.path("hf")), HF_UPDATE_DOWNLOAD_COUNTS="0")
        shop.tutti("run", shop.recipe_file("acme/base", "acme/rows", **KEYS), "--name", "first")
        folder = Path(shop.json("status", "first")["model_dir"])
        assert [entry["commit"] for entry in record_in(folder)["inputs"]] == [fake_hub.COMMIT] * 2
        assert json.loads((folder / "adapter_config.json").read_text())["revision"] == fake_hub.COMMIT
        header = header_of(folder / "README.md")
        assert (header["base_model"], header["license"], header["datasets"]) == ("acme/base", "mit", ["acme/rows"])

        repos |= {f"{name}@{fake_hub.COMMIT}": content for name, content in repos.items()}
        repos |= {"acme/base": files(models("qwen2")), "acme/rows": rows(1)}
        shop.env["HF_HOME"] = str(shop.path("hf"))
        assert "bit for bit" in shop.tutti("run", folder / "provenance.json").stderr
        shop.tutti("export", "first", "merged", "--merge")
    assert json.loads((shop.folder / "merged/config.json").read_text())["model_type"] == "llama"
    assert record_in(shop.folder / "merged")["export"] == {"format": "merged"}


def test_a_mixture_and_a_reward_leave_no_path_and_run_again(shop, llama):
    for language, seed in (("en", 0), ("de", 1)):
        (shop.folder / language).mkdir()
        prompts = [{"prompt": row["prompt"]} for row in tiny.pairs(4, seed)]
        Path(shop.rows(prompts)).rename(shop.folder / language / "train.jsonl")
    (shop.folder / "score.py").write_text("def long(completions, **_):\n    return [len(c) for c in completions]\n")
    keys = {
        "datasets": [{"path": str(shop.folder / language / "train.jsonl")} for language in ("en", "de")],
        "reward_funcs": [f"{shop.folder / 'score.py'}:long"],
        **{"num_generations": 2, "max_completion_length": 4, "dataset_name": None, **KEYS},
    }
    first = shop.train(llama, "", **keys)
    record = first.folder / "provenance.json"
    assert [entry["name"] for entry in record_in(first.folder)["inputs"][1:]] == [
        "./train.jsonl",
        "./2/train.jsonl",
        "./score.py",
    ]
    assert str(shop.folder) not in record.read_text()
    places = [f"{Path(llama).name}={llama}", "train.jsonl=en/train.jsonl", "2/train.jsonl=de/train.jsonl"]
    assert "bit for bit" in again(shop, record, "--trust-code", *(f"--input={p}" for p in places)).notices


def test_a_readme_of_the_users_stays_where_it_is(shop, llama):
    (shop.folder / "out").mkdir()
    (shop.folder / "out/README.md").write_text("my notes")
    for _ in range(2):
        shop.train(llama, tiny.pairs(4), output_dir=shop.folder / "out", overwrite_output_dir=True, **KEYS)
        assert (shop.folder / "out/README.md").read_text() == "my notes"
        assert "tutti" in header_of(shop.folder / "out/MODEL_CARD.md")["tags"]
