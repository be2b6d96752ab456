"""What a plain float32 loop on the CPU makes of a recipe. It takes a row at a time, and no code of the trainer's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from tutti_trainer.selftest import workload

# Each step's loss and gradient norm.
Curve = list[tuple[float, float]]


def load(folder: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def log_probs(model: Any, prompt: list[int], answer: list[int]) -> torch.Tensor:
    """For each of the answer's positions, those of the whole vocabulary."""
    logits: torch.Tensor = model(input_ids=torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1)


def _each(model: Any, prompt: list[int], answer: list[int]) -> torch.Tensor:
    return log_probs(model, prompt, answer).gather(1, torch.tensor(answer)[:, None])[:, 0]


def _sft(model: Any, _: workload.Recipe) -> Callable[[int], torch.Tensor]:
    return lambda _: -torch.cat([_each(model, prompt, [*answer, 0]) for prompt, answer in workload.rows()]).mean()


def _dpo(model: Any, recipe: workload.Recipe) -> Callable[[int], torch.Tensor]:
    def gaps() -> torch.Tensor:
        pairs = workload.pairs()
        return torch.stack([_each(model, p, [*a, 0]).sum() - _each(model, p, [*b, 0]).sum() for p, a, b in pairs])

    first = gaps().detach()
    return lambda _: -torch.nn.functional.logsigmoid(recipe["objective"]["beta"] * (gaps() - first)).mean()


def _grpo(model: Any, recipe: workload.Recipe) -> Callable[[int], torch.Tensor]:
    """On the completions that the run itself has sampled."""
    notes = Path(recipe["objective"]["sampling"]["rewards"][0]["file"]).parent

    def loss(step: int) -> torch.Tensor:
        sampled = json.loads((notes / f"sampled-{step}.json").read_text())
        rewards = torch.tensor([reward for *_, reward in sampled]).view(-1, workload.COMPLETIONS)
        advantages = (rewards - rewards.mean(1, keepdim=True)).flatten()
        each = [_each(model, [int(word[1:]) for word in prompt], ids) for prompt, ids, _ in sampled]
        return -torch.cat(
            [gain * (own - own.detach()).exp() for gain, own in zip(advantages, each, strict=True)]
        ).mean()

    return loss


def curve(recipe: workload.Recipe) -> Curve:
    model, lora = load(recipe["model"]["name"]), recipe["lora"]
    if recipe["model"]["bits"]:
        from bitsandbytes.functional import dequantize_4bit, quantize_4bit

        # Experts' matrices are whole blocks here, so all of a layer's can be quantised at once. Routers never are.
        for weight in (weight for name, weight in model.model.layers.named_parameters() if "_proj" in name):
            weight.data = dequantize_4bit(*quantize_4bit(weight.data, quant_type="nf4"))
    if lora:
        torch.manual_seed(recipe["train"]["seed"])
        settings = peft.LoraConfig(r=lora["r"], lora_alpha=lora["alpha"], target_modules="all-linear")
        model = peft.get_peft_model(model, settings)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=recipe["optimizer"]["learning_rate"], weight_decay=0)
    loss_at = {"sft": _sft, "dpo": _dpo, "grpo": _grpo}[recipe["objective"]["candidates"][0]["name"]](model, recipe)
    found = []
    for step in range(workload.STEPS):
        loss = loss_at(step)
        loss.backward()
        found.append((loss.item(), torch.nn.utils.clip_grad_norm_(trained, 1.0).item()))
        optimizer.step()
        optimizer.zero_grad()
    return found
