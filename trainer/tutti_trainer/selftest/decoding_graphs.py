"""Whether CUDA records the decoder's steps. decoding.py checks the answers, which are right without graphs too."""

from pathlib import Path

from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.model import precision, tuned
from tutti_trainer.selftest import workload
from tutti_trainer.selftest.processes import CheckFailedError, CheckSkippedError
from tutti_trainer.spec import config

_TOKENS, _ROWS = 24, 4
# On cards without a grouped product, experts ask the host for their counts.
_MAY_WAIT = "experts"


def check(folder: Path) -> str:
    replays = {}
    for base in workload.MODELS:
        spec = config.parse(workload.recipe(folder, "decoding", lora=False, base=base)).model
        decoder = Decoder(tuned.describe(spec, None).load(), [0], precision.for_answering()[1])
        if not decoder.runner.records:
            raise CheckSkippedError("needs a GPU, with graphs on")
        decoder.rows = _ROWS
        dict(decoder.tokens([prompt for prompt, _ in workload.rows()], _TOKENS))
        if decoder.runner.failure and base != _MAY_WAIT:
            raise CheckFailedError(f"the {base} model's step cannot be a graph: {decoder.runner.failure}")
        replays[base] = decoder.runner.replays
    return "steps that were replayed: " + ", ".join(f"{base} {count}" for base, count in replays.items())
