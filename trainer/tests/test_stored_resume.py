"""Each archive in stored/suspended/ is a run that the release of that name suspended, in the folder /stored.

A run keeps the trainer that it began with, which refuses settings that it does not know. uninterrupted-losses.json has
the losses that the same release gave for the same recipe, on one rank and without a stop.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

ARCHIVES = sorted((Path(__file__).parent / "stored" / "suspended").glob("*.tar.gz"))


def stored_files(shop):
    """The recipe, the agent's settings and the trainer."""
    record = json.loads((shop.folder / "home/runs/stored/run.json").read_text())
    parts = [config.get(kind, {}) for config in record["config_maps"] for kind in ("data", "binaryData")]
    files = {name: content for part in parts for name, content in part.items()}
    return files | {"recipe.json": json.loads(files["recipe.json"])}


def unpack(shop, archive):
    with tarfile.open(archive) as opened:
        opened.extractall(shop.folder, filter="data")
    for file in shop.folder.rglob("*.json"):
        file.write_text(file.read_text().replace('"/stored', f'"{shop.folder}'))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_its_trainer_is_not_let_at_another_runs_checkpoints(shop, archive):
    unpack(shop, archive)
    output = shop.folder / "home/outputs/stored"
    shutil.copytree(output / "checkpoint-3", output / "checkpoint-7")
    assert "move away the checkpoints after step 3" in shop.tutti("resume", "stored", code=2).stderr
    (output / ".tutti-owner").write_text('{"run": "another"}')
    assert "another run has started in" in shop.tutti("resume", "stored", code=2).stderr


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_run_that_an_earlier_release_suspended_resumes_on_more_ranks(shop, archive):
    unpack(shop, archive)
    before, suspended = stored_files(shop), shop.json("status", "stored")
    assert (suspended["state"], suspended["step"]) == ("Suspended", 3)

    done = shop.tutti("resume", "stored", "--procs", "2")

    assert "on 2 ranks" in done.stderr
    assert shop.json("status", "stored")["state"] == "Succeeded"
    events = (shop.folder / "home/outputs/stored/events.jsonl").read_text().splitlines()
    assert [event["step"] for event in map(json.loads, events) if event["event"] == "start"] == [0, 3]
    uninterrupted = json.loads((shop.folder / "uninterrupted-losses.json").read_text())
    assert [step["loss"] for step in shop.json("metrics", "stored")] == pytest.approx(uninterrupted, rel=1e-4)
    before["recipe.json"]["train"]["batch_size"] //= 2
    assert stored_files(shop) == before
