"""Each archive in stored/ is a finished run, made in the folder /stored, in one version of the formats."""

import shutil
import tarfile
from pathlib import Path

import pytest

from harness import Run


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, shop):
    with tarfile.open(request.param) as archive:
        archive.extractall(shop.folder, filter="data")
    for file in shop.folder.rglob("*.json"):
        file.write_text(file.read_text().replace('"/stored', f'"{shop.folder}'))
    return Run(shop.folder / "home/outputs/stored")


def test_a_stored_run_opens_whole(shop, stored):
    (listed,) = shop.json("ls")
    assert (listed["name"], listed["state"], listed["step"]) == ("stored", "Succeeded", 4)
    assert [step["loss"] for step in shop.json("metrics", "stored")] == stored.losses
    assert shop.tutti("logs", "stored").stdout
    shop.tutti("export", "stored", "merged", "--merge")
    assert (shop.folder / "merged/model.safetensors").exists()


def test_a_stored_checkpoint_goes_on_as_it_did(shop, stored):
    checkpoint = shutil.move(stored.folder / "checkpoint-2", shop.folder)
    shop.tutti("run", "recipe.json", "--set", f"resume_from_checkpoint={checkpoint}", "--set", "output_dir=again")
    again = Run(shop.folder / "again")
    assert again.of("start")[0]["step"] == 2
    assert again.losses == pytest.approx(stored.losses[2:], rel=1e-4)
