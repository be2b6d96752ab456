"""Small models with their rows, and the recipes that train them."""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

Recipe = dict[str, Any]

STEPS, ROWS, COMPLETIONS = 6, 8, 4
_WORDS = 512
_SIZES = {"vocab_size": _WORDS, "num_hidden_layers": 2, "initializer_range": 0.05, "hidden_size": 256, "head_dim": 64}
_SIZES |= {"intermediate_size": 704, "num_attention_heads": 4, "num_key_value_heads": 2}
_LINEAR_HEADS = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_LINEAR_HEADS |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
MODELS: dict[str, dict[str, Any]] = {
    "dense": {"model_type": "llama"},
    "windows": {"model_type": "mistral", "sliding_window": 16},
    "experts": {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 3, "moe_intermediate_size": 128},
    "hybrid": {"model_type": "qwen3_5_text", "layer_types": ["linear_attention", "full_attention"], **_LINEAR_HEADS},
}
# It notes what was sampled, so that a plain loop can train on the same completions.
_REWARD = """
import json, pathlib

def even(prompts, completion_ids, trainer_state, **_):
    rewards = [sum(token % 2 == 0 for token in ids) / len(ids) for ids in completion_ids]
    note = json.dumps([[prompt.split(), *rest] for prompt, *rest in zip(prompts, completion_ids, rewards)])
    pathlib.Path(__file__).with_name(f"sampled-{trainer_state.global_step}.json").write_text(note)
    return rewards
"""


def rows() -> list[tuple[list[int], list[int]]]:
    """Prompts and answers of uneven lengths. The prompts begin alike. Word 0 ends a text."""
    draw = random.Random(0)

    def words(most: int) -> list[int]:
        return [draw.randrange(1, 64) for _ in range(draw.randint(2, most))]

    return [([*range(100, 112), *words(30)], words(50)) for _ in range(ROWS)]


def pairs() -> list[tuple[list[int], list[int], list[int]]]:
    """Each prompt with its answer, and that answer backwards."""
    return [(prompt, answer, answer[::-1]) for prompt, answer in rows()]


def write(folder: Path) -> None:
    core = Tokenizer(models.WordLevel({"</s>": 0, **{f"w{n}": n for n in range(1, _WORDS)}}, unk_token="w1"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    for name, settings in MODELS.items():
        config = transformers.AutoConfig.for_model(**_SIZES | settings, bos_token_id=None, eos_token_id=0)
        torch.manual_seed(0)
        # In bf16, so that every run starts from the same numbers.
        transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>").save_pretrained(folder / name)
    files = {"sft": ("prompt", "completion"), "dpo": ("prompt", "chosen", "rejected"), "grpo": ("prompt",)}
    for objective, columns in files.items():
        texts = (["".join(f" w{word}" for word in part) for part in row] for row in pairs())
        lines = (json.dumps(dict(zip(columns, row, strict=False))) + "\n" for row in texts)
        (folder / f"{objective}.jsonl").write_text("".join(lines))
    (folder / "reward.py").write_text(_REWARD)


def recipe(folder: Path, name: str, *, lora: bool, base: str = "dense", objective: str = "sft") -> Recipe:
    """As internal/recipe would resolve it. A pod has no binary to ask."""
    output, rate = str(folder / f"run-{name}"), 3e-3 if lora and objective == "sft" else 5e-4
    model = {"name": str(folder / base), "revision": "main", "dtype": "float32", "attention": "sdpa", "bits": 0}
    model |= {"trust_remote_code": False, "quant_type": "nf4", "double_quant": False}
    adapter = {"r": 8, "alpha": 32, "dropout": 0, "targets": ["all-linear"], "modules_to_save": None}
    adapter |= {"bias": "none", "init": "true", "rslora": False, "dora": False}
    data: dict[str, Any] = {"train": {"files": [str(folder / f"{objective}.jsonl")]}}
    data |= {"long_rows": "fail", "max_length": 1024}
    data |= dict.fromkeys(("holdout", "max_train_rows", "max_eval_rows", "seed"), 0)
    data |= dict.fromkeys(("text_field", "template", "response_marker", "instruction_marker"), "")
    data |= dict.fromkeys(("add_bos", "packing", "shuffle", "drop_last"), False)
    optimizer = {"name": "adamw", "learning_rate": rate, "weight_decay": 0, "beta1": 0.9, "beta2": 0.999}
    optimizer |= {"epsilon": 1e-8, "max_grad_norm": 1, "schedule": "constant", "schedule_kwargs": None, "warmup": 0}
    train = {"epochs": 0, "max_steps": STEPS, "batch_size": ROWS, "eval_batch_size": ROWS, "accumulation": 1}
    train |= {"neftune_alpha": 0, "seed": 42, "use_cpu": False, "timeout_seconds": 120, "shrink_on_oom": True}
    saving = {"dir": output, "model_dir": output, "resume": "", "overwrite": False, "keep_checkpoints": 0}
    saving |= {"save_every": 0, "log_first_step": False, "eval_on_start": False, "log_level": "error"}
    return {
        "format": 1,
        "dialect": "trl",
        "model": model | dict.fromkeys(("tokenizer", "chat_template", "eos_token", "pad_token"), ""),
        "lora": adapter if lora else None,
        "data": data | dict.fromkeys(("eval", "assistant_only", "completion_only")),
        "optimizer": optimizer,
        "train": train | {"backend": "", "router_loss": 0} | dict.fromkeys(("bf16", "tf32", "recompute")),
        "kernels": {"cuda_graphs": True},
        "objective": _objective(folder, objective, rate),
        "fsdp": None,
        "log": {"strategy": "steps", "steps": 1},
        "eval": {"strategy": "no", "steps": 1},
        "save": {"strategy": "no", "steps": 1},
        "output": saving | {"sample_prompt": ""},
    }


def _objective(folder: Path, name: str, rate: float) -> dict[str, Any]:
    settings: dict[str, Any] = {"candidates": [{"name": name, "learning_rate": rate, "shuffle": False}]}
    if name != "grpo":
        return settings | {"beta": 0.02}
    reward = {"name": "even", "weight": 1, "file": str(folder / "reward.py"), "function": "even"}
    sampling: dict[str, Any] = {"rewards": [reward], "generations": COMPLETIONS, "eval_generations": COMPLETIONS}
    sampling |= {"max_tokens": 12, "temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "iterations": 1, "steps": 1}
    sampling |= {"batch": 0, "epsilon": 0.2, "epsilon_high": 0.2, "scale": "none", "level": "token"}
    sampling |= {"mask_truncated": False, "bias_correction": True}
    return settings | {"sampling": sampling, "loss_types": ["dapo"]}
