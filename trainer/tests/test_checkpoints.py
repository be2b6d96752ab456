import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import tiny
from harness import LORA
from tutti_trainer.checkpoint import commit, tensors
from tutti_trainer.spec.errors import InputError

ROWS = tiny.pairs(30)
NOISY = {**LORA, "lora_dropout": 0.2, "neftune_noise_alpha": 5}
KEYS = {"max_steps": 10, "learning_rate": 5e-3, "warmup_steps": 2, "save_strategy": "steps", "save_steps": 3}


def names(run):
    return sorted(path.name for path in run.folder.glob("checkpoint-*"))


@pytest.mark.parametrize(
    "keys",
    [
        NOISY,
        {"packing": True, "max_length": 32, "logging_steps": 4},
        {"optim": "sgd"},
        {
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"patience": 1, "threshold": 0.5},
            "eval_steps": 1,
            "tutti": {"holdout": 2},
        },
    ],
    ids=["dropout", "packed", "sgd", "plateau"],
)
def test_resuming_in_the_second_epoch_gives_the_same_bits(shop, llama, keys):
    whole = shop.train(llama, ROWS, **KEYS, **keys)
    resumed = shop.train(llama, ROWS, resume_from_checkpoint=whole.folder / "checkpoint-6", **KEYS, **keys)
    assert resumed.of("start")[0]["step"] == 6
    assert resumed.losses == whole.losses[-len(resumed.losses) :]
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)


@pytest.mark.parametrize("damage", ["flipped", "missing", "no manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(shop, llama, damage):
    whole = shop.train(llama, ROWS, **KEYS)
    folder = shutil.copytree(whole.folder, shop.path("copy"), ignore=shutil.ignore_patterns("events.jsonl"))
    (file,) = (folder / "checkpoint-10").glob("checkpoint.json" if damage == "no manifest" else "*.safetensors")
    content = bytearray(file.read_bytes())
    file.unlink()
    if damage == "flipped":
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    resumed = shop.train(llama, ROWS, output_dir=folder, resume_from_checkpoint=True, **KEYS)
    assert "checkpoint-10 is skipped" in resumed.notices
    assert resumed.losses == whole.losses[9:]


def test_a_state_too_large_for_one_file_resumes_too(shop, llama, monkeypatch):
    monkeypatch.setattr(tensors, "_ONE_FILE_BYTES", 1000)
    whole = shop.train(llama, ROWS, **KEYS)
    checkpoint = whole.folder / "checkpoint-6"
    assert list(checkpoint.glob("*.distcp"))
    assert shop.train(llama, ROWS, resume_from_checkpoint=checkpoint, **KEYS).losses == whole.losses[6:]


def test_dying_during_a_save_keeps_the_only_checkpoint(shop, llama, monkeypatch):
    keys = {**KEYS, "save_total_limit": 1, "output_dir": shop.path("out")}
    seal = commit.seal

    def die_at_the_second(draft, final, *rest):
        if final.name == "checkpoint-6":
            raise SystemExit
        seal(draft, final, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(commit, "seal", die_at_the_second)
        with pytest.raises(SystemExit):
            shop.train(llama, ROWS, **keys)
    resumed = shop.train(llama, ROWS, resume_from_checkpoint=True, **keys)
    assert resumed.of("start")[-1]["step"] == 3
    assert names(resumed) == ["checkpoint-10"]
    assert not list(resumed.folder.glob(".checkpoint*"))
    torch.testing.assert_close(resumed.weights, shop.train(llama, ROWS, **KEYS).weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("rows", "change", "named"),
    [
        (ROWS[1:], {}, "training data"),
        (ROWS, {"learning_rate": 1e-3}, r"learning_rate \(was 0.005, is 0.001\)"),
        (ROWS, {"per_device_train_batch_size": 4}, "global batch"),
        (ROWS, LORA, "use_peft"),
    ],
)
def test_changed_data_or_settings_are_refused_by_name(shop, llama, rows, change, named):
    first = shop.train(llama, ROWS, **KEYS)
    with pytest.raises(InputError, match=named):
        shop.train(llama, rows, resume_from_checkpoint=first.folder / "checkpoint-3", **{**KEYS, **change})


def test_a_newer_format_is_refused_and_not_skipped(shop, llama):
    first = shop.train(llama, ROWS, **KEYS)
    manifest = first.folder / "checkpoint-10" / "checkpoint.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 99}))
    with pytest.raises(InputError, match="newer tutti"):
        shop.train(llama, ROWS, output_dir=first.folder, resume_from_checkpoint=True, **KEYS)


def test_epochs_save_and_the_limit_prunes(shop, llama):
    run = shop.train(llama, ROWS, num_train_epochs=3, save_strategy="epoch", save_total_limit=2)
    assert names(run) == ["checkpoint-12", "checkpoint-8"]


def test_overwriting_leaves_nothing_of_the_earlier_run_and_all_else(shop, llama):
    first = shop.train(llama, ROWS, **KEYS, **LORA)
    (first.folder / "notes.txt").write_text("mine")
    second = shop.train(llama, ROWS, output_dir=first.folder, overwrite_output_dir=True, **{**KEYS, "max_steps": 2})
    assert names(second) == ["checkpoint-2"]
    assert not list(second.folder.glob("adapter*"))
    assert second.series("step") == [1, 2]
    assert (second.folder / "notes.txt").read_text() == "mine"


def test_the_library_reads_the_one_file_as_it_was_given(tmp_path):
    given = {
        "odd": torch.randn(3).bfloat16(),
        "step": torch.tensor(7.0),
        "transposed": torch.randn(2, 5).T,
        "weights/é": torch.randn(4, 1),
    }
    (name,) = tensors.write(given, tmp_path, None)
    torch.testing.assert_close(load_file(tmp_path / name), given, rtol=0, atol=0)
