"""`gpu_peer.py PEER RECIPE` imports a peer, waits for a line on its input, and then has it do the recipe's work."""

import importlib
import inspect
import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

Keys = dict[str, Any]

# Unsloth patches the other libraries, and must come before them.
_IMPORTS = {
    "TRL": ["trl.trainer.sft_trainer", "peft", "bitsandbytes", "liger_kernel.transformers.monkey_patch", "peer"],
    "Unsloth": ["unsloth", "trl.trainer.sft_trainer", "peer"],
    "tutti's decoder": ["tutti_trainer.generation.decoding", "decoders"],
    "transformers": ["transformers.generation.utils", "decoders"],
}
_LIBRARIES = ("trl", "unsloth", "transformers")
_LINEAR_LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def trl_trainer(keys: Keys) -> Any:
    import transformers

    import peer
    import varlen

    transformers.AttentionInterface.register("varlen", varlen.attention)
    return peer.trl_trainer(keys)


def unsloth_arguments(recipe: Keys) -> tuple[Keys, Keys, Keys]:
    """For from_pretrained, get_peft_model and SFTConfig."""
    import torch

    keys = dict(recipe)
    for unused in ("dataset_name", "use_peft", "lora_target_modules", "use_bnb_nested_quant"):
        keys.pop(unused, None)
    recompute = {"use_gradient_checkpointing": "unsloth" if keys["gradient_checkpointing"] else False}
    loading = {
        "model_name": keys.pop("model_name_or_path"),
        "max_seq_length": 1024,
        "dtype": getattr(torch, keys.pop("dtype")),
        "load_in_4bit": keys.pop("load_in_4bit", False),
        "use_exact_model_name": True,
    }
    lora = {name: keys.pop(name) for name in ("lora_alpha", "lora_dropout")}
    lora |= {"r": keys.pop("lora_r"), "target_modules": _LINEAR_LAYERS}
    return loading | recompute, lora | recompute, keys | {"report_to": "none", "dataset_num_proc": 1}


def unsloth_trainer(keys: Keys) -> Any:
    import datasets
    import trl
    from unsloth import FastLanguageModel

    import peer

    loading, lora, training = unsloth_arguments(keys)
    model, tokenizer = FastLanguageModel.from_pretrained(**loading)
    return trl.SFTTrainer(
        model=FastLanguageModel.get_peft_model(model, **lora),
        processing_class=tokenizer,
        args=trl.SFTConfig(**training),
        train_dataset=datasets.Dataset.from_list(peer.rows_of(keys["dataset_name"])),
    )


def check_unsloth_arguments(keys: Keys) -> None:
    """Its functions swallow any keyword, so each is looked up among the named parameters."""
    import trl
    from unsloth import FastLanguageModel

    functions = (FastLanguageModel.from_pretrained, FastLanguageModel.get_peft_model, trl.SFTConfig)
    for function, arguments in zip(functions, unsloth_arguments(keys), strict=True):
        if unknown := arguments.keys() - inspect.signature(function).parameters.keys():
            raise TypeError(f"{function.__qualname__} has no parameter {', '.join(sorted(unknown))}")


def peak_memory_bytes(*, gpu: bool) -> int:
    """As tutti measures its own."""
    import torch

    if gpu:
        return int(torch.cuda.max_memory_allocated())
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def main(program: str, recipe: Path) -> None:
    keys = json.loads(recipe.read_text())
    output, gpu = Path(keys["output_dir"]), not keys["use_cpu"]
    for module in _IMPORTS[program]:
        importlib.import_module(module)
    import peer

    peer.report(output, "ready", versions={name: version(name) for name in _LIBRARIES if name in sys.modules})
    if not sys.stdin.readline():
        return
    if program == "Unsloth" and not gpu:
        check_unsloth_arguments(keys)
        peer.report(output, "skipped", message="its kernels need a GPU; it imports, and takes these arguments")
        return
    if make_trainer := {"TRL": trl_trainer, "Unsloth": unsloth_trainer}.get(program):
        trainer = make_trainer(keys)
        peer.record(trainer, output)
        trainer.train()
    else:
        importlib.import_module("decoders").run(program, keys)
    peer.report(output, "done", peak_memory_bytes=[peak_memory_bytes(gpu=gpu)])
    # Tearing the libraries down would take seconds of the budget.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
