"""Each archive in stored/ is a finished run, made in the folder /stored, in one version of the formats.

Its name starts with the format of its checkpoints.
"""

import shutil
import tarfile
from pathlib import Path

import pytest

from harness import Run

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(STORED.glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, shop):
    with tarfile.open(request.param) as archive:
        archive.extractall(shop.folder, filter="data")
    for file in shop.folder.rglob("*.json"):
        file.write_text(file.read_text().replace('"/stored', f'"{shop.folder}'))
    return Run(shop.folder / "home/outputs/stored")


def test_a_stored_run_opens_whole(shop, stored):
    (listed,) = shop.json("ls")
    assert (listed["name"], listed["state"], listed["step"]) == ("stored", "Succeeded", 4)
    assert "model_gone" not in listed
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


@pytest.mark.parametrize("stored", [STORED / "1-c1ae699.tar.gz"], indirect=True, ids=["c1ae699"])
def test_a_run_without_digests_still_knows_its_model_checkpoints_and_held_out_rows(shop, stored):
    shop.tutti("export", "stored", "early", "--checkpoint=2")
    again = ("run", "recipe.json", f"--set=output_dir={stored.folder}")
    refusal = shop.tutti(*again, "--set=resume_from_checkpoint=true", "--set=max_eval_samples=1", code=1).stderr
    assert "which max_eval_samples limits (was 2, is 1)" in refusal

    shop.tutti(*again, "--set=overwrite_output_dir=true", "--set=seed=1")
    assert "the model of stored is gone" in shop.tutti("export", "stored", "x", code=1).stderr
    assert "step 2 of stored is gone" in shop.tutti("export", "stored", "x", "--checkpoint=2", code=2).stderr
    shop.tutti("delete", "stored", "--purge")
    assert (stored.folder / "adapter_model.safetensors").exists()
