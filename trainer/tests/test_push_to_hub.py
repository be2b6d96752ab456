"""A recipe's push is part of its run, whichever trainer it has."""

import json
import shutil
from pathlib import Path

import pytest

import llamafactory_recipes
import tiny
from harness import Run
from test_push import KEYS, hub, latest  # noqa: F401
from tutti_trainer.shipping import to_hub
from tutti_trainer.spec.config import Hub
from tutti_trainer.spec.errors import InputError

pytestmark = pytest.mark.cpu
PUSH = {"push_to_hub": True, "hub_model_id": "acme/pets"}


def own_recipe(shop, model):
    return shop.recipe_file(model, tiny.pairs(4), **KEYS, **PUSH)


def factory_recipe(shop, model):
    return llamafactory_recipes.recipe(shop, model, max_steps=2, save_steps=1, hub_strategy="all_checkpoints", **PUSH)


@pytest.mark.parametrize("recipe", [own_recipe, pytest.param(factory_recipe, marks=pytest.mark.slow)])
def test_a_run_has_failed_until_its_model_has_arrived_and_trains_once(shop, llama, hub, recipe):  # noqa: F811
    hub.refuses_commits = True
    assert "tutti resume a" in shop.tutti("run", recipe(shop, llama), "--name=a", code=1).stderr
    status = shop.json("status", "a")
    assert (status["state"], status["failure"]["reason"]) == ("Failed", "UploadFailed")
    weights = Path(status["model_dir"], "adapter_model.safetensors")
    written = weights.stat().st_mtime_ns

    # As on Ray, whose agents remember nothing of an earlier launch.
    (generation,) = Path(shop.env["TUTTI_HOME"]).rglob("generation-0")
    shutil.rmtree(generation)
    hub.refuses_commits = False
    shop.tutti("resume", "a")
    assert shop.json("wait", "a")["state"] == "Succeeded"
    assert (len(Run(status["output_dir"]).of("start")), weights.stat().st_mtime_ns) == (1, written)
    files = latest(hub, "acme/pets")
    assert files["adapter_model.safetensors"] == weights.read_bytes()
    assert set(files) == {".gitattributes", *json.loads(weights.with_name(".complete").read_text())["files"]}
    assert (hub.private["acme/pets"], len(hub.repos["acme/pets"])) == (True, 2)

    hub.may_write = False
    assert (
        "may write"
        in shop.tutti("run", recipe(shop, llama), "--name=b", "--set=tutti.hub_overwrite=true", code=1).stderr
    )
    assert shop.json("status", "b")["step"] == 0


def test_llamafactory_is_not_asked_to_push(shop, llama):
    items = shop.json("run", factory_recipe(shop, llama), "--dry-run")["items"]
    resolved = json.loads(items[0]["data"]["recipe.json"])
    assert resolved["hub"] == {"repo": "acme/pets", "private": True, "overwrite": False}
    assert not [key for key in resolved["factory"]["arguments"] if "hub" in key]


@pytest.fixture
def repository(shop, hub, monkeypatch):  # noqa: F811
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", shop.env["HF_ENDPOINT"])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_TOKEN", shop.env["HF_TOKEN"])
    return lambda: to_hub.Repository(Hub(repo="acme/pets", private=True, overwrite=False), "Choose another.")


def test_a_token_that_only_reads_is_refused_at_once(hub, repository):  # noqa: F811
    repository()
    hub.may_write = False
    with pytest.raises(InputError, match="does not let this token write"):
        repository()


def test_a_repository_in_sha256_takes_a_push_once(hub, repository):  # noqa: F811
    hub.object_format = "sha256"
    commit = repository().push({"config.json": b"{}"})
    assert repository().push({"config.json": b"{}"}) == commit
    with pytest.raises(InputError, match="already holds"):
        repository().push({"config.json": b"[]"})


def test_of_two_pushes_to_one_repository_the_later_is_refused(hub, repository):  # noqa: F811
    first, second = repository(), repository()
    first.push({"config.json": b"1"})
    with pytest.raises(InputError, match="changed during this push"):
        second.push({"config.json": b"2"})
    assert latest(hub, "acme/pets")["config.json"] == b"1"
