"""Times greedy decoding, by tutti's decoder or by transformers' `generate`. A step answers one batch of prompts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import peer

# Gives how many tokens it has written after the prompts.
Answer = Callable[[list[list[int]]], int]


def with_tutti(model: Any, tokenizer: Any, keys: dict[str, Any]) -> Answer:
    from tutti_trainer.generation.decoding import Decoder
    from tutti_trainer.generation.runner import Runner

    runner = Runner(model, model.device, replayable=keys.get("tutti", {}).get("cuda_graphs", True))
    decoder = Decoder(model, [tokenizer.eos_token_id], model.device, runner)

    def answer(prompts: list[list[int]]) -> int:
        written = sum(len(tokens) for _, tokens in decoder.tokens(prompts, keys["max_completion_length"]))
        print(f"{runner.replays} steps so far were replays of a graph")
        return written

    return answer


def with_transformers(model: Any, tokenizer: Any, keys: dict[str, Any]) -> Answer:
    def answer(prompts: list[list[int]]) -> int:
        padded = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt").to(model.device)
        whole = model.generate(**padded, max_new_tokens=keys["max_completion_length"], do_sample=False)
        stops = whole[:, padded["input_ids"].shape[1] :] == tokenizer.eos_token_id
        return int((stops.cumsum(1) == stops).sum())

    return answer


DECODERS = {"tutti's decoder": with_tutti, "transformers": with_transformers}


def run(program: str, keys: dict[str, Any]) -> None:
    folder, size = keys["model_name_or_path"], keys["per_device_train_batch_size"]
    # For both sides: cuDNN would plan anew for each token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = "cpu" if keys["use_cpu"] else "cuda"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=keys["dtype"], device_map=device).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chats = [row["prompt"] for row in peer.rows_of(keys["dataset_name"])]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    answer = DECODERS[program](model, tokenizer, keys)
    for step in range(keys["max_steps"]):
        written = answer(prompts[step * size : (step + 1) * size])
        peer.report(Path(keys["output_dir"]), "metrics", step=step + 1, tokens=written, loss=0.0)
