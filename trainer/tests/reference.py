"""A plain transformers and peft loop: padded batches, the stock loss, nothing of the trainer's."""

import peft
import torch
import transformers


def padded(tokenizer, rows):
    examples = []
    for row in rows:
        prompt = tokenizer(row["prompt"])["input_ids"]
        ids = tokenizer(row["prompt"] + row["completion"] + tokenizer.eos_token)["input_ids"]
        examples.append((ids, [-100] * len(prompt) + ids[len(prompt) :]))
    width = max(len(ids) for ids, _ in examples)
    return {
        "input_ids": torch.tensor([ids + [0] * (width - len(ids)) for ids, _ in examples]),
        "attention_mask": torch.tensor([[1] * len(ids) + [0] * (width - len(ids)) for ids, _ in examples]),
        "labels": torch.tensor([labels + [-100] * (width - len(labels)) for _, labels in examples]),
    }


def declared(folder, **options):
    """The model in the class that its checkpoint names, with the plainest kernels."""
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    plain = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.float32}
    return getattr(transformers, name).from_pretrained(folder, **plain, **options)


def loss_of(model, folder, rows):
    with torch.no_grad():
        return model.eval()(**padded(transformers.AutoTokenizer.from_pretrained(folder), rows)).loss.item()


def train(folder, rows, *, steps, lora, rate, batch=8, decay=0.0, warmup=0):
    """Returns each step's loss and gradient norm. `lora` may be peft's settings for the targets."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = declared(folder)
    if lora:
        torch.manual_seed(42)
        targets = {"target_modules": "all-linear"} if lora is True else lora
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, **targets))
    model.train()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    exempt = {name for name in trained if any(part in name for part in ("bias", "norm", "ln_"))}
    groups = [
        {"params": [p for name, p in trained.items() if name not in exempt], "weight_decay": decay},
        {"params": [p for name, p in trained.items() if name in exempt], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup, steps)
    batches = [rows[start : start + batch] for start in range(0, len(rows), batch)]
    losses, norms = [], []
    for step in range(steps):
        loss = model(**padded(tokenizer, batches[step % len(batches)]), use_cache=False).loss
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(trained.values(), 1.0).item())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, norms
