"""Which checks run, and in which order. A machine may be lent for minutes, so what no GPU has passed comes first."""

import os
import re

from tutti_trainer.spec.errors import InputError

# "2/4" runs the second of every four checks, so that four self-tests at once take a quarter of the time.
ENV_SHARE = "TUTTI_SELFTEST_SHARE"
# These have passed on an H100, if with earlier code. See docs/gpu.md.
_PROVEN = {
    *(f"kernel: {name}" for name in ("attention", "shared prefixes", "lora", "head", "norm", "rotary", "mlp")),
    *(f"run: {name}" for name in ("lora", "lora with dropout", "qlora", "full", "offload", "cuda graphs")),
    *("run: kill and resume", "run: out of memory"),
}


def chosen(names: list[str]) -> list[str]:
    share = os.environ.get(ENV_SHARE) or "1/1"
    found = re.fullmatch(r"([1-9]\d?)/([1-9]\d?)", share)
    if not found or int(found[1]) > int(found[2]):
        raise InputError(f"{ENV_SHARE} is {share!r}", "Give a number and a count, such as 2/4.")
    return sorted(names, key=_PROVEN.__contains__)[int(found[1]) - 1 :: int(found[2])]
