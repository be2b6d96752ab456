"""A small model with its rows, the recipe that trains it, and what a plain float32 loop on the CPU makes of them."""

import json
import random
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

STEPS, ROWS = 6, 8
_WORDS, _RANK, _ALPHA, _SEED = 512, 8, 32, 42
_RATES = {True: 3e-3, False: 5e-4}

# Each step's loss and gradient norm.
Curve = list[tuple[float, float]]


def _rows() -> list[tuple[list[int], list[int]]]:
    """Prompts and answers of uneven lengths. The prompts begin alike. Word 0 ends a text."""
    draw = random.Random(0)

    def words(most: int) -> list[int]:
        return [draw.randrange(1, 64) for _ in range(draw.randint(2, most))]

    return [([*range(100, 112), *words(30)], words(50)) for _ in range(ROWS)]


def write(folder: Path) -> None:
    sizes = {"hidden_size": 256, "intermediate_size": 704, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=_WORDS, num_hidden_layers=2, initializer_range=0.05, **sizes)
    torch.manual_seed(0)
    # In bf16, so that every run starts from the same numbers.
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder / "model")
    core = Tokenizer(models.WordLevel({"</s>": 0, **{f"w{n}": n for n in range(1, _WORDS)}}, unk_token="w1"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>").save_pretrained(folder / "model")
    texts = (["".join(f" w{word}" for word in part) for part in row] for row in _rows())
    lines = (json.dumps({"prompt": prompt, "completion": answer}) + "\n" for prompt, answer in texts)
    (folder / "rows.jsonl").write_text("".join(lines))


def recipe(folder: Path, name: str, *, lora: bool) -> dict[str, Any]:
    """As internal/recipe would resolve it. A pod has no binary to ask."""
    output = str(folder / name)
    model = {"name": str(folder / "model"), "revision": "main", "dtype": "float32", "attention": "sdpa", "bits": 0}
    model |= {"trust_remote_code": False, "quant_type": "nf4", "double_quant": False}
    adapter = {"r": _RANK, "alpha": _ALPHA, "dropout": 0, "targets": ["all-linear"], "modules_to_save": None}
    adapter |= {"bias": "none", "init": "true", "rslora": False, "dora": False}
    data: dict[str, Any] = {"train": {"files": [str(folder / "rows.jsonl")]}, "long_rows": "fail", "max_length": 1024}
    data |= dict.fromkeys(("holdout", "max_train_rows", "max_eval_rows", "seed"), 0)
    data |= dict.fromkeys(("text_field", "template", "response_marker", "instruction_marker"), "")
    data |= dict.fromkeys(("add_bos", "packing", "shuffle", "drop_last"), False)
    optimizer = {"name": "adamw", "learning_rate": _RATES[lora], "weight_decay": 0, "beta1": 0.9, "beta2": 0.999}
    optimizer |= {"epsilon": 1e-8, "max_grad_norm": 1, "schedule": "constant", "schedule_kwargs": None, "warmup": 0}
    train = {"epochs": 0, "max_steps": STEPS, "batch_size": ROWS, "eval_batch_size": ROWS, "accumulation": 1}
    train |= {"neftune_alpha": 0, "seed": _SEED, "use_cpu": False, "timeout_seconds": 120, "shrink_on_oom": True}
    saving = {"dir": output, "model_dir": output, "resume": "", "overwrite": False, "keep_checkpoints": 0}
    saving |= {"save_every": 0, "log_first_step": False, "eval_on_start": False, "log_level": "error"}
    return {
        "format": 1,
        "dialect": "trl",
        "model": model | dict.fromkeys(("tokenizer", "chat_template", "eos_token", "pad_token"), ""),
        "lora": adapter if lora else None,
        "data": data | dict.fromkeys(("eval", "assistant_only", "completion_only")),
        "optimizer": optimizer,
        "train": train | {"backend": ""} | dict.fromkeys(("bf16", "tf32", "recompute")),
        "kernels": {},
        "fsdp": None,
        "log": {"strategy": "steps", "steps": 1},
        "eval": {"strategy": "no", "steps": 1},
        "save": {"strategy": "no", "steps": 1},
        "output": saving | {"sample_prompt": ""},
    }


def reference(folder: Path, *, lora: bool, four_bit: bool) -> Curve:
    """Uses transformers and peft, a row at a time, and nothing of the trainer's."""
    model = transformers.LlamaForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    if four_bit:
        from bitsandbytes.functional import dequantize_4bit, quantize_4bit

        for weight in (weight for weight in model.model.layers.parameters() if weight.ndim == 2):
            weight.data = dequantize_4bit(*quantize_4bit(weight.data, quant_type="nf4"))
    if lora:
        torch.manual_seed(_SEED)
        model = peft.get_peft_model(model, peft.LoraConfig(r=_RANK, lora_alpha=_ALPHA, target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=_RATES[lora], weight_decay=0)
    rows = [(torch.tensor([*prompt, *answer, 0]), len(prompt)) for prompt, answer in _rows()]
    curve = []
    for _ in range(STEPS):
        logits = torch.cat([model(input_ids=ids[None]).logits[0, start - 1 : -1] for ids, start in rows])
        loss = torch.nn.functional.cross_entropy(logits, torch.cat([ids[start:] for ids, start in rows]))
        loss.backward()
        curve.append((loss.item(), torch.nn.utils.clip_grad_norm_(trained, 1.0).item()))
        optimizer.step()
        optimizer.zero_grad()
    return curve
