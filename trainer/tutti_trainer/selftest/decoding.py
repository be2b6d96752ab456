"""Holds batched decoding on the device against single passes in float32 on the CPU."""

from pathlib import Path

import torch

from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.model import precision, tuned
from tutti_trainer.selftest import reference, workload
from tutti_trainer.selftest.processes import CheckFailedError
from tutti_trainer.spec import config

_TOKENS = 24
# By how much rounding may favour a token over the likeliest, in nats.
_TOLERANCES = {torch.bfloat16: 0.15, torch.float32: 1e-3}


@torch.no_grad()
def check(folder: Path) -> str:
    dtype, device = precision.for_answering()
    prompts = [prompt for prompt, _ in workload.rows()]
    for base in workload.MODELS:
        spec = config.parse(workload.recipe(folder, "decoding", lora=False, base=base)).model
        decoder = Decoder(tuned.describe(spec, None).load(), [0], device)
        plain = reference.load(spec.name)
        for number, answer in decoder.tokens(prompts, _TOKENS):
            logs = reference.log_probs(plain, prompts[number], answer)
            gaps = logs.amax(1) - logs[range(len(answer)), answer]
            if not gaps.max() <= _TOLERANCES[dtype]:
                raise CheckFailedError(f"the {base} model's token {int(gaps.argmax()) + 1} is not the likeliest")
    return f"greedy answers of {len(workload.MODELS)} kinds of model are those of float32, but for near ties"
