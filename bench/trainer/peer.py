"""Trains a recipe with TRL's SFTTrainer, and reports in the events that compare.py reads."""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
import trl


def main() -> None:
    recipe = json.loads(Path(sys.argv[1]).read_text())
    model, data, dtype, _ = map(recipe.pop, ("model_name_or_path", "dataset_name", "dtype", "use_peft"))
    adapter = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.pop("lora_r"),
        lora_alpha=recipe.pop("lora_alpha"),
        lora_dropout=recipe.pop("lora_dropout"),
        target_modules=recipe.pop("lora_target_modules"),
    )
    trainer = trl.SFTTrainer(
        model=model,
        args=trl.SFTConfig(model_init_kwargs={"dtype": dtype}, report_to=[], **recipe),
        train_dataset=datasets.Dataset.from_list([json.loads(line) for line in Path(data).read_text().splitlines()]),
        peft_config=adapter,
    )
    labels = [row["labels"] for row in trainer.train_dataset]
    trained = sum(label != -100 for row in labels for label in row[1:])
    events: list[dict[str, Any]] = [
        {"event": "data", "data": {"tokens": sum(map(len, labels)), "trained_tokens": trained}}
    ]

    class Recorder(transformers.TrainerCallback):
        seen = 0

        def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
            if "loss" in logs:
                tokens, self.seen = logs["num_tokens"] - self.seen, logs["num_tokens"]
                events.append({"event": "metrics", "time": time.time(), "loss": logs["loss"], "tokens": tokens})

    trainer.add_callback(Recorder())
    trainer.train()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    events.append({"event": "done", "peak_memory_bytes": [peak]})
    Path(recipe["output_dir"], "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


if __name__ == "__main__":
    main()
