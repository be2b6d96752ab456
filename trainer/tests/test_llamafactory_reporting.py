"""What LLaMA-Factory's logs become, without LLaMA-Factory: its Trainer calls the hooks as transformers' does."""

import torch
from transformers import TrainerControl, TrainerState, TrainingArguments

from tutti_trainer.llamafactory.callbacks import Reporting
from tutti_trainer.runtime.tracking import journal
from tutti_trainer.spec import events


def test_every_finite_number_that_is_logged_is_a_metric_of_its_step(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "1")
    reporting, state = Reporting(), TrainerState(max_steps=2)
    hook = TrainingArguments(str(tmp_path), use_cpu=True), state, TrainerControl()
    reporting.on_train_begin(*hook, model=torch.nn.Linear(1, 1), processing_class=None)
    reporting.step = 1
    reporting.on_log(*hook, logs={"loss": 0.5, "rewards/chosen": 1, "logps/chosen": float("nan"), "event": 2})
    reporting.on_log(*hook, logs={"eval_loss": 0.25, "eval_rewards/margins": 3})
    reporting.step = 2
    reporting.on_log(*hook, logs={"loss": 0.125})

    printed = filter(None, map(events.decode, capsys.readouterr().out.splitlines()))
    steps = {event["step"]: journal.values(event) for event in printed if event["event"] == "metrics"}
    usual = ("epoch", "learning_rate", "grad_norm", "tokens_per_second")
    assert {step: {k: v for k, v in values.items() if k not in usual} for step, values in steps.items()} == {
        1: {"loss": 0.5, "rewards/chosen": 1, "eval_loss": 0.25, "eval_rewards/margins": 3},
        2: {"loss": 0.125},
    }
