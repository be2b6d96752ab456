"""What LLaMA-Factory is given: the recipe's own keys, and what tutti decides for it."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from tutti_trainer.llamafactory import adapters
from tutti_trainer.model import hub
from tutti_trainer.parallel.world import ENV_SHARED_GPUS
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model, Train
from tutti_trainer.spec.context_length import UNLIMITED, longest_context


def build(
    section: dict[str, Any], model: Model, train: Train, output_dir: str, scratch: Path, resume: str
) -> dict[str, Any]:
    inputs = {key: ",".join(paths) for key, paths in section.get("inputs", {}).items()}
    arguments = {
        "logging_first_step": True,
        "include_num_input_tokens_seen": "non_padding",
        "disable_tqdm": True,
        **section["arguments"],
        **inputs,
        "model_name_or_path": model.name,
        "model_revision": model.revision,
        "trust_remote_code": model.trust_remote_code,
        "output_dir": output_dir,
        "ddp_timeout": train.timeout_seconds,
        "report_to": "none",
        # The agent pushes, and only the finished model.
        "push_to_hub": False,
        "resume_from_checkpoint": resume or None,
        # overwrite_output_dir keeps LLaMA-Factory from picking a checkpoint itself, and restarts its log.
        "overwrite_output_dir": not resume,
    }
    if entries := dataset_info(section):
        (scratch / "dataset_info.json").write_text(json.dumps(entries))
        arguments["dataset_dir"] = str(scratch)
    adapters.settle(arguments)
    _settle_reference(arguments)
    _keep_rows_whole(arguments, model)
    if on_cpu(train):
        _fit_to_cpu(arguments)
    elif os.environ.get(ENV_SHARED_GPUS):
        arguments["ddp_backend"] = "gloo"
    return arguments


def dataset_info(section: dict[str, Any]) -> dict[str, Any]:
    """The entries of dataset_info.json that the recipe uses, with their files where they are now."""
    datasets = section.get("datasets", [])
    return {d["name"]: d["entry"] | ({d["key"]: os.path.abspath(d["path"])} if "key" in d else {}) for d in datasets}


def _settle_reference(arguments: dict[str, Any]) -> None:
    """LLaMA-Factory makes its reference by switching the adapter off, which also undoes the earlier tuning."""
    stage, loss = arguments.get("stage"), arguments.get("pref_loss")
    has_reference = stage == "kto" or (stage == "dpo" and loss not in ("orpo", "simpo"))
    is_lora = arguments.get("finetuning_type", "lora") == "lora"
    adapters = arguments.get("ref_model_adapters") or (is_lora and arguments.get("adapter_name_or_path"))
    if not (has_reference and adapters) or arguments.get("ref_model"):
        return
    arguments |= {"ref_model": arguments["model_name_or_path"], "ref_model_adapters": adapters}
    arguments.setdefault("ref_model_quantization_bit", arguments.get("quantization_bit"))
    events.notice(f"the reference is a second copy of the model, with {adapters}; ref_model can name another")


def _keep_rows_whole(arguments: dict[str, Any], model: Model) -> None:
    """LLaMA-Factory would cut rows at 2,048 tokens. Where it packs or scales RoPE, cutoff_len also sets a size."""
    packs = arguments.get("packing", arguments.get("stage") == "pt") or arguments.get("neat_packing")
    if "cutoff_len" in arguments or packs or arguments.get("rope_scaling"):
        return
    with hub_errors.explained("model", model.name):
        config = AutoConfig.from_pretrained(model.name, **hub.options(model))
    if (positions := longest_context(config)) < UNLIMITED:
        arguments["cutoff_len"] = positions


def on_cpu(train: Train) -> bool:
    return train.use_cpu or not torch.cuda.is_available()


def load_as_float32() -> None:
    """No key does this. Weights would stay as stored, and most CPUs are tens of times slower in bf16."""
    from llamafactory.model import loader

    patch_config = loader.patch_config

    def patch_for_float32(config: Any, *others: Any, **named: Any) -> None:
        # LLaMA-Factory loads with dtype "auto", which goes by the config.
        config.dtype = torch.float32
        patch_config(config, *others, **named)

    loader.patch_config = patch_for_float32


def _fit_to_cpu(arguments: dict[str, Any]) -> None:
    if halves := [key for key in ("bf16", "fp16", "pure_bf16", "tf32") if arguments.pop(key, False)]:
        events.notice(f"{', '.join(halves)}: no effect, because LLaMA-Factory trains in float32 on a CPU")
    if arguments.get("flash_attn") in ("fa2", "fa3"):
        events.notice("flash attention needs a GPU, so PyTorch's own attention is used")
        arguments["flash_attn"] = "sdpa"
    arguments["dataloader_pin_memory"] = False
    # Left to itself, accelerate may choose MPI, and make each rank a world of its own.
    arguments["ddp_backend"] = "gloo"
    if arguments.get("deepspeed"):
        # With use_cpu, accelerate would leave DeepSpeed out.
        os.environ["DS_ACCELERATOR"] = "cpu"
    else:
        arguments["use_cpu"] = True
