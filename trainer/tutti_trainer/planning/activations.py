"""What each kind of block keeps for the backward pass, and what that pass needs beside it, in bytes a token.

The factors are the tensors that bench/trainer/counter.py sees. Tokens are those on one rank.
"""

import math
from dataclasses import dataclass

from tutti_trainer.planning import state
from tutti_trainer.planning.setting import Setting
from tutti_trainer.planning.shape import Attention, Block, Convolution, DeltaRule, Experts, Layer, Mamba, Mlp
from tutti_trainer.spec import limits


@dataclass(frozen=True)
class Use:
    """`widest` is the largest of the tensors that are kept. `constant` is in bytes, and does not grow with tokens."""

    kept: float = 0
    working: float = 0
    widest: float = 0
    constant: float = 0


def key_heads(attention: Attention, context: int) -> int:
    """Over all the ranks that share a row. Ranks whose query heads need the same key head each get a copy."""
    own = max(1, attention.heads // context)
    return context * own // math.gcd(max(1, attention.heads // attention.key_heads), own)


def _norm(s: Setting, width: int, itemsize: int) -> float:
    """A plain norm works in float32, and one that trains also keeps what its weight multiplies."""
    if s.fused and s.unpadded:
        return itemsize * width
    return (4 if s.recipe.lora else 4 + itemsize) * width


def _attention(s: Setting, block: Attention) -> Use:
    c, queries, keys = s.computed, block.queries, key_heads(block, s.context) * block.width
    if s.hardware.gpu and not _is_flash(s, block):
        # PyTorch's ordinary attention repeats the keys for each query head.
        keys = queries
    kept = c * 2 * (queries + keys) + (_norm(s, queries + block.keys, c) if block.normed else 0)
    scores = block.heads * s.row
    if s.recipe.model.attention == "eager" or (s.shape.attention_dropout and not s.hardware.gpu):
        return Use(kept + (4 + c) * scores, 8 * scores, 4 * scores)
    # Padding needs a mask, and rows that are shared need the output in both arrangements.
    kept += (0 if s.unpadded else c * s.row) + (c * queries if s.context > 1 else 0)
    return Use(kept, c * (queries + 2 * keys), c * queries)


def _is_flash(s: Setting, block: Attention) -> bool:
    return s.fused and s.unpadded and block.width <= limits.WIDEST_HEAD


def attention_workspace(s: Setting) -> int:
    """What FlashAttention's backward pass allocates inside its operator, where no count sees it.

    That is the queries' gradient in float32, and with grouped heads the keys' and values' for each query head.
    """
    blocks = (block for block, _ in s.shape.blocks() if isinstance(block, Attention) and _is_flash(s, block))
    return max((b.queries * (4 + 2 * s.computed * (b.key_heads < b.heads)) for b in blocks), default=0)


def _delta_rule(s: Setting, block: DeltaRule) -> Use:
    c, values = s.computed, block.heads * block.width
    states, pairs = values * block.state / block.chunk, block.heads * block.chunk
    # The convolution, and the gated norm in float32.
    around = 2 * c * block.convolved + (12 + 2 * c) * values
    if s.hardware.gpu and s.hardware.fla and s.recipe.kernels.fused:
        # fla keeps its inputs and one small matrix for each chunk, and makes the states again.
        return Use(around + 5 * c * values + c * pairs, 2 * c * states + 8 * c * values, c * block.convolved)
    inside = (36 + 4 * c) * values + (4 + 2 * c) * states + (8 + 2 * c) * pairs
    return Use(around + inside, 8 * values, c * block.convolved)


def _mamba(s: Setting, block: Mamba) -> Use:
    c, inner = s.computed, block.heads * block.width
    pairs, states = block.heads * block.chunk, block.heads * block.state
    between_chunks = 2 * c * inner * block.state / block.chunk + 8 * block.heads * s.row / block.chunk**2
    around = c * (inner + 2 * block.convolved) + (24 + 4 * c) * inner
    return Use(around + (4 + 2 * c) * pairs + (4 + 3 * c) * states + between_chunks, 6 * pairs, 4 * pairs)


def _fuses(s: Setting, block: Mlp) -> bool:
    """Whether only the gate and the up projection are kept. A CPU does so under LoRA, and only for SiLU."""
    if s.hardware.gpu:
        return block.fusable and s.known
    adapted = not _peft_copies(s) and s.ranks_of[block.matrices[-1]] > 0
    return block.fusable and adapted and not s.shape.text_type.startswith("gemma")


def _mlp(s: Setting, block: Mlp) -> Use:
    wide, fuses = s.computed * block.inner, _fuses(s, block)
    working = 1 if fuses and not s.recipe.lora else 2
    return Use(wide * (2 if fuses else block.kept), working * wide, wide)


def _experts(s: Setting, block: Experts) -> Use:
    """Each token is copied for each of its experts. Their outputs are kept in their order, and in the tokens'."""
    each = s.computed * block.active
    stacked = [matrix for matrix in block.matrices if matrix.copies > 1]
    # Those that come from other ranks are sorted once more.
    kept = (
        (2 + (s.experts > 1)) * block.width + block.kept * block.inner + sum(m.inputs for m in stacked if s.trains(m))
    )
    # tutti rearranges the adapters for each product. peft adds them into a copy of all the experts.
    copied = sum(state.of_matrix(s, m).trained if s.known else m.count for m in stacked if s.ranks_of[m])
    widest = each * max([block.width, *(matrix.outputs for matrix in stacked)])
    return Use(each * kept, 2 * each * max(block.width, block.inner), widest, s.computed * copied / s.experts)


def _of_block(s: Setting, block: Block) -> Use:
    match block:
        case Attention():
            return _attention(s, block)
        case DeltaRule():
            return _delta_rule(s, block)
        case Mamba():
            return _mamba(s, block)
        case Convolution():
            return Use(5 * s.computed * block.width, 6 * s.computed * block.width, 3 * s.computed * block.width)
        case Mlp():
            return _mlp(s, block)
        case Experts():
            return _experts(s, block)
    return Use()


def _peft_copies(s: Setting) -> bool:
    """Whether peft's own layers run, which give each adapter a copy of its input in float32."""
    return bool(s.recipe.lora) and (not s.plain_lora or s.bits == 8 or (s.bits == 4 and not s.hardware.gpu))


def _inputs(s: Setting, block: Block, seen: set[str]) -> float:
    """A matrix that trains, or has an adapter, keeps its input. `seen` names those that are kept already."""
    lora, kept = s.recipe.lora, 0.0
    # Autocast rounds a float32 input anew for each matrix, but a GPU's adapters share one copy.
    rounds_each = s.passed != s.computed and not (lora and s.hardware.gpu)
    for matrix in block.matrices:
        if matrix.copies > 1 or not s.trains(matrix):
            continue
        last = matrix.input == matrix.path
        if lora and _peft_copies(s):
            # DoRA also keeps both outputs, for the gradient of its magnitudes.
            kept += matrix.inputs * (s.computed + (lora.dropout > 0)) + lora.dora * 2 * s.computed * matrix.outputs
        elif last and isinstance(block, Attention) and _is_flash(s, block):
            # It is the attention's output as that stands.
            continue
        elif last and lora and isinstance(block, Mlp) and _fuses(s, block):
            # It is computed again.
            continue
        elif rounds_each or matrix.input not in seen:
            kept += s.computed * matrix.inputs
        seen.add(matrix.input)
    return kept


def of_layer(s: Setting, layer: Layer, tokens: float) -> Use:
    """A tiled block keeps only its input, and has one slice of `tokens` in use at a time."""
    layout = s.recipe.layout
    tiles = (layout.tiles or math.ceil(tokens / limits.TILE_TOKENS)) if layout.tiled and s.known else 1
    stream = s.passed * s.shape.hidden
    kept, widest, constant = layer.norms * _norm(s, s.shape.hidden, s.passed), 0.0, 0.0
    seen: set[str] = set()
    # The backward pass has freed what the later blocks kept by the time that it reaches a block.
    most = 0.0
    for block in layer.blocks:
        use = _of_block(s, block)
        own, working = use.kept + s.computed * block.spare + _inputs(s, block, seen), use.working
        if tiles > 1 and isinstance(block, Mlp | Experts):
            own, working = s.computed * s.shape.hidden, (own + working) / tiles + stream
        kept, widest, constant = kept + own, max(widest, use.widest), constant + use.constant
        most = max(most, kept + working)
    if s.held > s.computed and not (s.narrow or s.bits or s.fsdp):
        # Autocast keeps the weights that it has rounded.
        constant += s.computed * sum(matrix.count for matrix in layer.matrices)
    return Use(kept, most - kept + stream, widest, constant)
