"""TRL's own trainers on the keys that tutti is given."""

import datasets
import peft
import torch
import transformers
import trl
from trl.experimental import gkd, orpo

TRAINERS = {
    "sft": (trl.SFTConfig, trl.SFTTrainer),
    "dpo": (trl.DPOConfig, trl.DPOTrainer),
    "kto": (trl.KTOConfig, trl.KTOTrainer),
    "orpo": (orpo.ORPOConfig, orpo.ORPOTrainer),
    "grpo": (trl.GRPOConfig, trl.GRPOTrainer),
    "distill": (trl.DistillationConfig, trl.DistillationTrainer),
    "gkd": (gkd.GKDConfig, gkd.GKDTrainer),
    "reward": (trl.RewardConfig, trl.RewardTrainer),
}


def trainer(objective, folder, rows, out, *, lora=False, adapter=None, extra=None, **keys):
    make_config, make_trainer = TRAINERS[objective]
    has_head = objective == "reward"
    loader = transformers.AutoModelForSequenceClassification if has_head else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.eos_token
    if adapter:
        model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True)
    elif lora:
        torch.manual_seed(42)
        task = {"task_type": "SEQ_CLS"} if has_head else {}
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", **task))
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "logging_steps": 1, "report_to": "none"}
    config = make_config(output_dir=str(out), save_strategy="no", disable_tqdm=True, **plain, **keys)
    rows = datasets.Dataset.from_list(rows)
    return make_trainer(model=model, args=config, train_dataset=rows, processing_class=tokenizer, **(extra or {}))


def history(peer):
    """Trains, and returns a function from a metric's name to its values."""
    peer.train()
    return lambda name: [float(entry[name]) for entry in peer.state.log_history if name in entry]
