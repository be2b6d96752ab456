"""Trains a recipe with TRL's SFTTrainer, and reports in the events that the benchmarks read."""

import json
import os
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
    output, rank = Path(recipe["output_dir"]), int(os.environ.get("RANK", "0"))
    output.mkdir(exist_ok=True)
    (output / f"pid-{rank}").write_text(str(os.getpid()))

    def report(kind: str, **fields: Any) -> None:
        if rank == 0:
            with (output / "events.jsonl").open("a") as events:
                events.write(json.dumps({"event": kind, "time": time.time(), **fields}) + "\n")

    class Recorder(transformers.TrainerCallback):
        seen = 0

        def on_train_begin(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            report("start", step=state.global_step)

        def on_log(self, _: Any, state: Any, *__: Any, logs: dict[str, Any], **___: Any) -> None:
            if "loss" in logs:
                tokens, self.seen = logs["num_tokens"] - self.seen, logs["num_tokens"]
                report("metrics", step=state.global_step, loss=logs["loss"], tokens=tokens)

    report("data", data={"tokens": sum(map(len, labels)), "trained_tokens": trained})
    trainer.add_callback(Recorder())
    trainer.train(resume_from_checkpoint=any(output.glob("checkpoint-*")) or None)


if __name__ == "__main__":
    main()
