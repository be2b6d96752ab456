"""Trains a task in several ways, and measures what each learns, what it forgets, and its CPU time on one thread.

The time is that of loading, training and saving, with no cached answers. Starting Python and scoring are left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "trainer"))
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", TUTTI_DATA_CACHE_GIB="0")

import torch  # noqa: E402

from tutti_trainer.data.chat.answer import Answer, Form  # noqa: E402
from tutti_trainer.data.chat.prompt import Prompter  # noqa: E402
from tutti_trainer.evaluation import forgetting  # noqa: E402
from tutti_trainer.generation.decoding import Decoder  # noqa: E402
from tutti_trainer.model import tuned  # noqa: E402
from tutti_trainer.parallel.world import World  # noqa: E402
from tutti_trainer.spec import config, events, fast_start, hub_kernels  # noqa: E402
from tutti_trainer.training import retention, run  # noqa: E402

CPU = torch.device("cpu")
LORA = {"use_peft": True, "lora_target_modules": "all-linear", "learning_rate": 1e-3}
WAYS: dict[str, dict[str, Any]] = {
    "lora": LORA,
    "retain": {**LORA, "tutti.retain": True},
    # The same answers, trained on as ordinary rows are. This is what tutti.retain was compared with.
    "replay": {**LORA, "tutti.retain": True},
    "full": {"learning_rate": 2e-4},
    "osft": {"peft_method": "osft", "learning_rate": 2e-4},
}


def resolved(folder: str, keys: dict[str, Any]) -> config.Recipe:
    (file := Path(folder, "recipe.json")).write_text(json.dumps({**keys, "output_dir": f"{folder}/out"}))
    command = [str(ROOT / "bin" / "tutti"), "run", str(file), "--dry-run", "-o", "json"]
    manifests = json.loads(subprocess.check_output(command, env={**os.environ, "TUTTI_HOME": folder}))
    return config.parse(json.loads(manifests["items"][0]["data"]["recipe.json"]))


def answers(model: tuned.TunedModel, stops: list[int], prompts: list[list[int]]) -> list[Answer]:
    written = dict(Decoder(model.load(), stops, CPU).tokens(prompts, forgetting.ANSWER_TOKENS))
    return [Form().read_tokens(model.tokenizer, written[number], stops) for number in range(len(prompts))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help=f"WAY:SEED, where the ways are {', '.join(WAYS)}")
    parser.add_argument("--data", default=ROOT / "examples/data/router", type=Path, help="has train and test.jsonl")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--questions", type=int, default=96, help="how many of the general questions to ask")
    options = parser.parse_args()
    hub_kernels.keep_off()
    fast_start.defer_compiler()
    chats = [json.loads(line)["messages"] for line in (options.data / "test.jsonl").read_text().splitlines()]
    common = {"model_name_or_path": options.model, "dataset_name": str(options.data / "train.jsonl")}
    common |= {
        "assistant_only_loss": True,
        "num_train_epochs": options.epochs,
        "save_strategy": "no",
        "dtype": "float32",
    }
    before: list[Answer] = []
    for name in options.runs or [f"{way}:{seed}" for seed in (1, 2, 3) for way in WAYS]:
        way, _, seed = name.partition(":")
        replay = mock.patch.object(retention, "divergence", lambda _, own: -own) if way == "replay" else nullcontext()
        with (
            tempfile.TemporaryDirectory() as folder,
            open(os.devnull, "w") as nowhere,
            redirect_stdout(nowhere),
            replay,
        ):
            recipe, started = resolved(folder, common | WAYS[way] | {"seed": int(seed)}), time.process_time()
            run.train(recipe, World(0, 1, 0, 1, CPU))
            seconds = time.process_time() - started
            events.keep_in(None)
            model = tuned.describe(recipe.model, recipe.output.model_dir)
            general = [question.prompt for question in forgetting.questions(model.tokenizer, None, options.questions)]
            rows = [Prompter(model.tokenizer).chat(chat[:-1]).tokens for chat in chats]
            before = before or answers(model.untuned() or model, model.stops, general)
            after = answers(model, model.stops, general + rows)
        exact = sum(own.said == chat[-1]["content"] for own, chat in zip(after[len(general) :], chats, strict=True))
        report = forgetting.report(before, after[: len(general)])
        figures = {key: report[key] for key in ("questions", "base", "tuned", "forgot", "drift")}
        print(json.dumps({"run": name, "cpu_seconds": round(seconds, 1), "exact": exact, **figures}), flush=True)


if __name__ == "__main__":
    main()
