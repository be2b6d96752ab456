"""Recipes for LLaMA-Factory, and what its output must be like."""

import json
import os
import random
import signal
from pathlib import Path

from safetensors.torch import load_file

import tiny
from harness import until

DATASETS = {
    "identity": {"file_name": "rows.json"},
    "alpaca_en_demo": {"file_name": "rows.json"},
    "ranked": {
        "file_name": "ranked.json",
        "ranking": True,
        "columns": {"prompt": "instruction", "chosen": "chosen", "rejected": "rejected"},
    },
}


def data_folder(shop):
    # The development tools have a TRL that LLaMA-Factory refuses.
    shop.env.pop("PYTHONPATH", None)
    rng, folder = random.Random(0), shop.path("data")
    folder.mkdir()
    rows = [{"instruction": tiny.sentence(rng, 6), "input": "", "output": "red cat sings"} for _ in range(24)]
    ranked = [{"instruction": row["instruction"], "chosen": "red cat", "rejected": "blue dog"} for row in rows]
    for name, content in {"dataset_info.json": DATASETS, "rows.json": rows, "ranked.json": ranked}.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def zero(shop, stage):
    config = dict.fromkeys(
        ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"),
        "auto",
    )
    config["zero_allow_untested_optimizer"] = True
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 5e5, "allgather_bucket_size": 5e5}
    if stage == 3:
        config["zero_optimization"] |= {
            "stage3_param_persistence_threshold": 0,
            "stage3_gather_16bit_weights_on_model_save": True,
        }
    path = shop.path(f"zero{stage}.json")
    path.write_text(json.dumps(config))
    return str(path)


def recipe(shop, model, **keys):
    path = shop.path("factory.json")
    given = {
        "model_name_or_path": model,
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "lora",
        "lora_target": "all",
        "dataset": "identity",
        "dataset_dir": data_folder(shop),
        "template": "chatml",
        "output_dir": shop.path("out"),
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 1,
        "learning_rate": 1e-2,
        "lr_scheduler_type": "constant",
        "max_steps": 6,
        "logging_steps": 1,
    }
    path.write_text(json.dumps(given | keys, default=str))
    return path


def whole_adapter(folder):
    """Seven projections in each of two layers have two matrices each, and training has moved those that began at 0."""
    weights = load_file(Path(folder, "adapter_model.safetensors"))
    assert len(weights) == 28
    assert all(tensor.ndim == 2 and 8 in tensor.shape and tensor.any() for tensor in weights.values())
    return weights


def losses(shop, name):
    return [entry["loss"] for entry in shop.json("metrics", name)]


def past_step(shop, name, step):
    def reached():
        status = shop.json("status", name)
        assert status["state"] not in ("Failed", "Succeeded"), status
        return status if status["state"] == "Running" and status["step"] > step else None

    return until(reached)


def kill_replica(status, number):
    os.kill(status["replicas"][number]["pid"], signal.SIGKILL)
