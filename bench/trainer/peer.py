"""`peer.py PEER RECIPE` has a peer train a recipe in TRL's keys, and reports in the events that the benchmarks read."""

import functools
import json
import math
import os
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import transformers
from torch.utils.data import SequentialSampler

Keys = dict[str, Any]
RANK = int(os.environ.get("RANK", "0"))


def rows_of(path: str) -> list[Keys]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def trl_trainer(keys: Keys) -> Any:
    import datasets
    import peft
    import trl

    lora = {name: keys.pop(name) for name in ("lora_alpha", "lora_dropout")}
    lora |= {"r": keys.pop("lora_r"), "target_modules": keys.pop("lora_target_modules")}
    own = keys.pop("tutti", {})
    held_out, objective = own.get("eval_data"), own.get("objective", "sft").upper().replace("DISTILL", "Distillation")
    code: Keys = {
        key: [runpy.run_path(file)[name] for file, name in (text.split(":") for text in keys.pop(key))]
        for key in ("reward_funcs", "tools")
        if key in keys
    }
    model, data, adapted = map(keys.pop, ("model_name_or_path", "dataset_name", "use_peft"))
    loading: Keys = {name: keys.pop(name) for name in ("dtype", "attn_implementation") if name in keys}
    if keys.pop("load_in_4bit", False):
        loading["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=keys.pop("use_bnb_nested_quant"),
            bnb_4bit_compute_dtype=loading["dtype"],
        )
    if teacher := keys.pop("teacher_model_name_or_path", None):
        code["teacher_model"] = transformers.AutoModelForCausalLM.from_pretrained(teacher, **loading)
    rows, for_images = datasets.Dataset.from_list(rows_of(data)), {}
    if pixels := keys.pop("image_max_pixels", 0):
        # TRL has no key for this. It is SmolVLM's one tile.
        one_tile = {"size": {"longest_edge": math.isqrt(pixels)}, "do_image_splitting": False}
        for_images = {"processing_class": transformers.AutoProcessor.from_pretrained(model, **one_tile)}
        rows = rows.cast_column("images", datasets.List(datasets.Image()))
    return getattr(trl, f"{objective}Trainer")(
        model=model,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", **lora) if adapted else None,
        args=getattr(trl, f"{objective}Config")(model_init_kwargs=loading, report_to=[], **keys),
        train_dataset=rows,
        **for_images,
        eval_dataset=held_out and datasets.Dataset.from_list(rows_of(held_out)),
        **code,
    )


def train_with_trl(keys: Keys) -> None:
    trl_trainer(keys).train(resume_from_checkpoint=any(Path(keys["output_dir"]).glob("checkpoint-*")) or None)


def train_with_fms(keys: Keys) -> None:
    from tuning import sft_trainer

    # Its own masks differ from TRL's by a token or two, so it gets the rows with their labels.
    tokenizer, data = transformers.AutoTokenizer.from_pretrained(keys["model_name_or_path"]), keys.pop("dataset_name")
    lines = []
    for row in rows_of(data):
        prompt = len(tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True))
        ids = tokenizer.apply_chat_template(row["prompt"] + row["completion"])
        lines.append(json.dumps({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}))
    Path(data).write_text("\n".join(lines))
    del keys["use_peft"]
    keys |= {
        "training_data_path": data,
        "peft_method": "lora",
        "r": keys.pop("lora_r"),
        "target_modules": [keys.pop("lora_target_modules")],
        "torch_dtype": keys.pop("dtype"),
        "max_seq_length": keys.pop("max_length", 1024),
        "group_by_length": keys.pop("train_sampling_strategy") == "group_by_length",
        "use_flash_attn": False,
        "logging_strategy": "steps",
    }
    config = Path(data).with_name("fms.json")
    config.write_text(json.dumps(keys))
    os.environ["SFT_TRAINER_CONFIG_JSON_PATH"] = str(config)
    os.environ["TERMINATION_LOG_FILE"] = str(config.with_suffix(".log"))
    sft_trainer.main()


def train_with_llamafactory(keys: Keys) -> None:
    from llamafactory.train.tuner import run_exp

    data = Path(keys.pop("dataset_name"))
    rows = [
        {"instruction": r["prompt"][0]["content"], "output": r["completion"][0]["content"]} for r in rows_of(str(data))
    ]
    data.write_text("\n".join(map(json.dumps, rows)))
    columns = {"prompt": "instruction", "query": None, "response": "output"}
    data.with_name("dataset_info.json").write_text(json.dumps({"rows": {"file_name": data.name, "columns": columns}}))
    del keys["use_peft"], keys["lora_target_modules"]
    # It trains in the format that the weights are stored in.
    converted, name = str(data.with_name("model")), keys["model_name_or_path"]
    transformers.AutoModelForCausalLM.from_pretrained(name, dtype=keys.pop("dtype")).save_pretrained(converted)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(converted)
    keys |= {
        "model_name_or_path": converted,
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "lora",
        "lora_target": "all",
        "lora_rank": keys.pop("lora_r"),
        "dataset": "rows",
        "dataset_dir": str(data.parent),
        "template": "smollm2",
        # The template's own has a full stop that the model's lacks.
        "default_system": "You are a helpful AI assistant named SmolLM, trained by Hugging Face",
        "neat_packing": keys.get("packing", False),
        "cutoff_len": keys.pop("max_length", 1024),
        "disable_gradient_checkpointing": not keys["gradient_checkpointing"],
        "report_to": "none",
    }
    run_exp(keys)


def report(output: Path, kind: str, **fields: Any) -> None:
    if RANK == 0:
        output.mkdir(exist_ok=True)
        with (output / "events.jsonl").open("a") as events:
            events.write(json.dumps({"event": kind, "time": time.time(), **fields}) + "\n")


def record(trainer: Any, output: Path) -> None:
    """Every peer trains through transformers' Trainer, so all are counted and timed in one place."""
    # Tensors until a log line, so that counting never makes a step wait for a GPU.
    counts: Keys = {"tokens": 0, "trained_tokens": 0}
    compute_loss = trainer.compute_loss

    class Recorder(transformers.TrainerCallback):
        def on_train_begin(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            report(output, "start", step=state.global_step)

        def on_log(self, _: Any, state: Any, *__: Any, logs: Keys, **___: Any) -> None:
            if "loss" in logs:
                totals = {name: int(count) for name, count in counts.items()}
                report(output, "metrics", step=state.global_step, loss=logs["loss"], **totals)
                counts.update(tokens=0, trained_tokens=0)
            if "eval_loss" in logs:
                report(output, "done", summary={"eval_loss_after": logs["eval_loss"]})

    @functools.wraps(compute_loss)
    def counted(model: Any, inputs: Keys, *args: Any, **options: Any) -> Any:
        if model.training:
            for name, count in zip(counts, tokens_in(inputs), strict=True):
                counts[name] += count
        return compute_loss(model, inputs, *args, **options)

    trainer.add_callback(Recorder())
    trainer.compute_loss = counted


def tokens_in(inputs: Keys) -> tuple[Any, Any]:
    """All that are no padding, and those that train."""
    trained = inputs["labels"][:, 1:] != -100 if "labels" in inputs else inputs["completion_mask"]
    if "prompt_mask" in inputs:
        return inputs["prompt_mask"].sum() + trained.sum(), trained.sum()
    mask = inputs.get("attention_mask")
    if mask is not None and mask.dim() == 4:
        mask = mask.diagonal(dim1=2, dim2=3) == 0
    return inputs["input_ids"].numel() if mask is None else mask.count_nonzero(), trained.sum()


def watch(output: Path, *, in_order: bool) -> None:
    """Records whichever trainer a peer builds."""
    output.mkdir(exist_ok=True)
    (output / f"pid-{RANK}").write_text(str(os.getpid()))
    trainer = transformers.Trainer
    train = trainer.train

    def recorded_train(self: Any, *args: Any, **options: Any) -> Any:
        record(self, output)
        return train(self, *args, **options)

    trainer.train = recorded_train
    if in_order:
        trainer._get_train_sampler = lambda self, *_: SequentialSampler(self.train_dataset)


if __name__ == "__main__":
    recipe = json.loads(Path(sys.argv[2]).read_text())
    watch(Path(recipe["output_dir"]), in_order=recipe["train_sampling_strategy"] == "sequential")
    {"TRL": train_with_trl, "fms-hf-tuning": train_with_fms, "LLaMA-Factory": train_with_llamafactory}[sys.argv[1]](
        recipe
    )
