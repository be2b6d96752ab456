"""Pushes to the Hub, through its own client. internal/model/push tests S3 and OCI registries."""

import json
from pathlib import Path

import pytest

import fake_hub
import tiny
from harness import LORA

TOKEN = "hf_not_a_real_token_0123"
KEYS = {**LORA, "max_steps": 2, "learning_rate": 1e-2}


@pytest.fixture
def hub(shop):
    with fake_hub.taking_uploads(TOKEN) as server:
        shop.env.pop("HF_HUB_OFFLINE", None)
        shop.env.update(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HOME=str(shop.path("hf")))
        shop.env.update(HF_TOKEN=TOKEN, HF_HUB_DISABLE_XET="1", TUTTI_CACHE=str(shop.path("cache")))
        yield server


def latest(hub, name):
    return list(hub.repos[name].values())[-1]


def test_a_push_is_private_whole_resumed_and_replaces_nothing_unasked(shop, llama, hub):
    first, second = (shop.train(llama, tiny.pairs(4, seed), **KEYS).folder for seed in (0, 1))
    (first / "rows.jsonl").write_text("private")
    hub.refuses_commits = True
    assert "No part of a model was committed" in shop.tutti("push", first, "hf://acme/pets", code=1).stderr
    assert list(latest(hub, "acme/pets")) == [".gitattributes"]

    hub.refuses_commits = False
    pushed = shop.json("push", first, "hf://acme/pets")
    files = latest(hub, "acme/pets")
    assert (pushed["uri"], hub.private["acme/pets"]) == (f"hf://acme/pets@{list(hub.repos['acme/pets'])[-1]}", True)
    assert len(hub.uploads) == 1
    assert files["adapter_model.safetensors"] == (first / "adapter_model.safetensors").read_bytes()
    assert set(files) == {".gitattributes", *json.loads((first / ".complete").read_text())["files"]}
    assert not [name for name, content in files.items() if str(Path(llama).parent).encode() in content]
    assert shop.json("push", first, "hf://acme/pets")["digest"] == pushed["digest"]

    assert "--overwrite" in shop.tutti("push", second, "hf://acme/pets", code=1).stderr
    files["LICENSE"] = b"mine"
    shop.tutti("push", llama, "hf://acme/pets", "--overwrite")
    assert set(latest(hub, "acme/pets")) == {
        ".gitattributes",
        "LICENSE",
        *(file.name for file in Path(llama).iterdir()),
    }

    hub.tamper = lambda content: content[::-1]
    assert "missing or differs" in shop.tutti("push", second, "hf://acme/damaged", code=1).stderr


def test_a_model_becomes_public_only_on_request_and_needs_a_token(shop, llama, hub):
    shop.tutti("push", llama, "hf://acme/open", "--public")
    assert hub.private == {"acme/open": False}
    assert "exists and is public" in shop.tutti("push", llama, "hf://acme/open", code=1).stderr
    shop.env["HF_TOKEN"] = TOKEN[::-1]
    refusal = shop.tutti("push", llama, "hf://acme/other", code=1).stderr
    assert "HF_TOKEN that may write" in refusal
    assert TOKEN[::-1] not in refusal
    del shop.env["HF_TOKEN"]
    assert "export HF_TOKEN" in shop.tutti("push", llama, "hf://acme/other", code=2).stderr


def test_a_recipe_pushes_its_result_and_finds_a_taken_repository_before_it_trains(shop, llama, hub):
    keys = {"push_to_hub": True, "hub_model_id": "pets", **KEYS}
    said = shop.tutti("run", shop.recipe_file(llama, tiny.pairs(4), **keys), "--name", "pets").stderr
    assert "pushed to hf://me/pets@" in said
    files = latest(hub, "me/pets")
    assert hub.private["me/pets"]
    assert not [name for name, content in files.items() if str(Path(llama).parent).encode() in content]
    assert "pets" not in json.loads(files["provenance.json"])["recipe"]

    said = shop.tutti("run", shop.recipe_file(llama, tiny.pairs(4), **keys), "--name", "late", code=1).stderr
    assert "tutti.hub_overwrite" in said
    assert shop.json("status", "late")["step"] == 0
    assert "has no model" in shop.tutti("push", "late", "hf://me/late", code=1).stderr
    shop.tutti("push", "pets", "hf://me/merged", "--merge")
    assert {"model.safetensors", "config.json", "README.md", "provenance.json"} <= set(latest(hub, "me/merged"))
    assert not list(Path(shop.env["TUTTI_CACHE"], "pushes").iterdir())
