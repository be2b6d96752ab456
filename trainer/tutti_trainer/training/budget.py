"""How many tokens a micro-batch holds, and which micro-batches recompute. Neither changes what is learned."""

from dataclasses import dataclass

UNLIMITED = 1 << 40
# Each micro-batch reads all weights again. Beyond this a CPU gains little, and needs more memory.
CPU_TOKENS = 1280
# A GPU gains nothing from more.
_MOST_TOKENS = 16384
# With fewer, launching kernels costs more than recomputing would. Under FSDP each micro-batch gathers all weights too.
_FEWEST_TOKENS, _FEWEST_SHARDED_TOKENS = 1024, 8192


@dataclass(frozen=True)
class Budget:
    """A micro-batch of more than `kept` tokens recomputes its activations. A single row may pass `tokens`."""

    tokens: int
    kept: int


@dataclass(frozen=True)
class Costs:
    """The bytes that a token takes on the device, with activations kept and with them recomputed."""

    kept: float
    recomputed: float


def choose(costs: Costs, room: float, step_tokens: int, *, checkpointing: bool | None, sharded: bool) -> Budget:
    """`room` is the bytes for activations, and `step_tokens` what a rank has in a usual step.

    `checkpointing` only has a say when it is False. Users set it to True so that the run fits, which it does anyway.
    """
    kept = max(1, int(room / costs.kept))
    fewest = min(step_tokens, _FEWEST_SHARDED_TOKENS if sharded else _FEWEST_TOKENS)
    if kept >= fewest or checkpointing is False:
        return Budget(min(kept, _MOST_TOKENS), kept)
    return Budget(max(kept, min(int(room / costs.recomputed), _FEWEST_SHARDED_TOKENS)), kept)
