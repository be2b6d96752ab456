"""How many tokens a micro-batch holds, and which micro-batches recompute. Neither changes what is learned."""

from dataclasses import dataclass

UNLIMITED = 1 << 40
# Each micro-batch reads all weights again. Beyond this a CPU gains little, and needs more memory.
_CPU_TOKENS = 1280
# A GPU gains nothing from more.
_MOST_TOKENS = 16384
# With fewer, launching kernels costs more than recomputing would. Under FSDP each micro-batch gathers all weights too.
_FEWEST_TOKENS, _FEWEST_SHARDED_TOKENS = 1024, 8192
# The rest of a card is for the allocator's scraps, and for the libraries' workspaces.
USABLE = 0.9
# The backward pass works on this many tensors as wide as the widest that is kept.
_WORKING_TENSORS = 4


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


def on_cpu(*, checkpointing: bool | None) -> Budget:
    return Budget(_CPU_TOKENS, 0 if checkpointing else UNLIMITED)


def costs(kept: float, widest: float, layers: int, inputs: float) -> Costs:
    """Of a token that keeps `kept` bytes in all layers, `widest` in one tensor, and `inputs` if they recompute."""
    working = _WORKING_TENSORS * widest
    return Costs(kept + working, min(kept, inputs + 2 * kept / layers) + working)


def room(free: float, coming: float, logits: int, head: int) -> float:
    """The bytes for activations, if a step has yet to take `coming` of the `free` ones whatever its tokens.

    The head adds a chunk of `logits` with a float32 copy, and its matrix of `head` numbers or its gradient.
    """
    return USABLE * free - coming - 6 * logits - 2 * head


def choose(
    costs: Costs, room: float, step_tokens: int, *, checkpointing: bool | None, sharded: bool, context: int = 1
) -> Budget:
    """`step_tokens` are a rank's in a usual step. Tokens are those of all the `context` ranks that share rows.

    `checkpointing` only has a say when it is False. Users set it to True so that the run fits, which it does anyway.
    """
    kept = max(1, int(room / costs.kept))
    fewest = min(step_tokens, context * (_FEWEST_SHARDED_TOKENS if sharded else _FEWEST_TOKENS))
    if kept >= fewest or checkpointing is False:
        return Budget(min(kept, context * _MOST_TOKENS), kept)
    return Budget(max(kept, min(int(room / costs.recomputed), context * _FEWEST_SHARDED_TOKENS)), kept)
