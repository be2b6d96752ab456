"""Plants the fault that TEST_FAULT describes in the ranks' forward passes. Python imports this as it starts."""

import json
import os
import sys
import time

FAULT = json.loads(os.environ.get("TEST_FAULT", "{}"))


def wait_for_ever():
    time.sleep(3600)


def strike(module, inputs):
    if not type(module).__name__.endswith("Criterion") or not module.training:
        return
    step, generation = (
        sys.modules["tutti_trainer.spec.heartbeat"].step(),
        int(os.environ["TUTTI_GENERATION"]),
    )
    if os.path.exists(FAULT.get("slow_while", "")) and step >= FAULT.get("slow_from", 0):
        time.sleep(FAULT["seconds"])
    if "most_tokens" in FAULT and inputs[0].ids.numel() > FAULT["most_tokens"]:
        sys.modules["torch"].empty(1 << 60, dtype=sys.modules["torch"].uint8)
    if [int(os.environ["RANK"]), step] == FAULT.get("at") and generation < FAULT.get("times", 1):
        if FAULT["do"] == "raise":
            raise ValueError("planted")
        wait_for_ever()


if FAULT:
    import torch

    torch.nn.modules.module.register_module_forward_pre_hook(strike)
