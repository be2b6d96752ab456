"""Reads a model's shape from its config.json. A family that is not named here is taken to be built like Llama."""

import collections
from collections.abc import Callable
from typing import Any

from tutti_trainer.planning.shape import (
    Attention,
    Block,
    Convolution,
    DeltaRule,
    Experts,
    Layer,
    Mamba,
    Matrix,
    Mlp,
    Shape,
)
from tutti_trainer.spec import families

_MOST_LAYERS, _LARGEST = 10_000, 1 << 31
_UNGATED = ("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "nemotron", "opt", "phi", "starcoder2")
_TIED = (
    "bloom",
    "cohere",
    "falcon",
    "gemma",
    "gpt2",
    "gpt_bigcode",
    "lfm2",
    "mistral3",
    "opt",
    "smollm3",
    "starcoder2",
)
_NORMED_HEADS = ("gemma3", "gemma4", "lfm2", "olmo2", "qwen3", "qwen4")
# Published configs leave out what equals transformers' defaults.
_GEMMA = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072}
_DELTA = {"head_dim": 256, "full_attention_interval": 4}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma": {"head_dim": 256},
    "gemma3_text": _GEMMA | {"vocab_size": 262208, "sliding_window": 4096, "sliding_window_pattern": 6},
    "gemma4_text": _GEMMA
    | {"sliding_window_pattern": 6, "global_head_dim": 512, "hidden_size_per_layer_input": 256, "sliding_window": 512},
    "gpt_oss": {"head_dim": 64, "num_experts_per_tok": 4},
    "granitemoehybrid": {"mamba_d_state": 256, "mamba_chunk_size": 256, "mamba_expand": 2},
    "lfm2": {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256},
    "nemotron_h": {"mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "chunk_size": 128},
    "qwen3": {"head_dim": 128},
    "qwen3_5_text": _DELTA,
    "qwen3_5_moe_text": _DELTA,
    **dict.fromkeys(families.PADDED, _DELTA | {"hc_count": 4, "hc_lowrank": 320, "indexer_head_dim": 256}),
}
_NEMOTRON_LAYERS = {"M": "mamba", "E": "moe", "*": "attention", "-": "mlp"}
_DELTA_CHUNK = 64


class UnreadableError(Exception):
    """The config describes no transformer that this module can size."""


class _Config:
    def __init__(self, values: dict[str, Any]) -> None:
        self.kind = str(values.get("model_type"))
        self.values = _DEFAULTS.get(self.kind, {}) | values
        self.hidden = self.number("hidden_size", "n_embd", "embed_dim")

    def number(self, *names: str) -> int:
        """The first of these that is given, or 0."""
        found = (self.values.get(name) for name in names)
        return next((int(value) for value in found if type(value) in (int, float) and 1 <= value < _LARGEST), 0)  # type: ignore[operator, arg-type]

    def list(self, name: str) -> list[Any]:
        return found if isinstance(found := self.values.get(name), list) else []

    def mapping(self, name: str) -> dict[str, Any]:
        return found if isinstance(found := self.values.get(name), dict) else {}


def read(config: Any) -> Shape:
    if not isinstance(config, dict):
        raise UnreadableError("its config.json is not a JSON object")
    whole = _Config(config)
    text = _Config(config | whole.mapping("text_config"))
    kinds, vocabulary = _layer_types(text), text.number("vocab_size")
    if not (kinds and text.hidden and vocabulary and text.number("num_attention_heads", "n_head")):
        raise UnreadableError("its config.json does not give a transformer's layers, width, heads and vocabulary")
    known = families.is_known(whole.kind, text.kind, text.values.get)
    quantised, tied = whole.mapping("quantization_config"), config.get("tie_word_embeddings")
    tied = text.values.get("tie_word_embeddings") if tied is None else tied
    positions = text.number("max_position_embeddings", "n_positions")
    return Shape(
        model_type=whole.kind,
        text_type=text.kind,
        layers=tuple(collections.Counter(_layer(text, kinds, number) for number in range(len(kinds))).items()),
        hidden=text.hidden,
        vocabulary=vocabulary,
        stream=text.hidden * (text.number("hc_count") or 1),
        positions=positions,
        tied=whole.kind.startswith(_TIED) if tied is None else bool(tied),
        tables=_tables(text, len(kinds)) + (positions * text.hidden if text.kind == "gpt2" else 0),
        towers=sum(_tower(_Config(whole.mapping(name))) for name in ("vision_config", "audio_config")),
        known=known,
        unpadded=known and text.kind in families.UNPADDED,
        attention_dropout=any(text.values.get(name) for name in ("attention_dropout", "attn_pdrop")),
        stored_bytes=2
        if "16" in str(config.get("dtype") or config.get("torch_dtype") or text.values.get("dtype"))
        else 4,
        stored_bits=4 if quantised.get("load_in_4bit") else 8 if quantised.get("load_in_8bit") else 0,
        stored_quantised=bool(quantised),
    )


def _layer_types(c: _Config) -> list[str]:
    pattern = [_NEMOTRON_LAYERS.get(letter, "") for letter in str(c.values.get("hybrid_override_pattern") or "")]
    if listed := c.list("layers_block_type") or c.list("layer_types") or pattern:
        return [str(kind) for kind in listed[:_MOST_LAYERS]]
    numbers = range(min(_MOST_LAYERS, c.number("num_hidden_layers", "n_layer")))
    if attending := c.list("full_attn_idxs"):
        return ["attention" if number in attending else "conv" for number in numbers]
    period = c.number("full_attention_interval", "sliding_window_pattern") or 1
    other = "linear_attention" if c.number("linear_num_value_heads") else "sliding_attention"
    return [other if (number + 1) % period else "full_attention" for number in numbers]


def _layer(c: _Config, kinds: list[str], number: int) -> Layer:
    kind, recurrent = kinds[number], kinds[number] in ("mamba", "linear_attention")
    if c.kind == "nemotron_h":
        return Layer(_nemotron_blocks(c, "mamba" if recurrent else kind), norms=1)
    mixer: Block
    if recurrent:
        mixer = _delta_rule(c) if c.number("linear_num_value_heads") else _mamba(c, "mamba")
    elif kind == "conv":
        matrices = _linear("conv", "mixer", c.hidden, in_proj=3 * c.hidden) + _output("conv.out_proj", c.hidden, c)
        mixer = Convolution(matrices=matrices, width=c.hidden)
    else:
        mixer = _attention(c, kind, number, borrowed=number >= len(kinds) - c.number("num_kv_shared_layers"))
    blocks = (mixer, *_feed_forward(c, number, len(kinds)), *_extras(c))
    if c.kind == "gemma4_text":
        per_layer = bool(c.number("hidden_size_per_layer_input"))
        return Layer(blocks, norms=4 + per_layer + 4 * any(isinstance(block, Experts) for block in blocks))
    return Layer(blocks, norms=4 if c.kind in ("gemma2", "gemma3_text") else 0 if c.number("hc_count") else 2)


def _linear(module: str, source: str, inputs: int, **outputs: int) -> tuple[Matrix, ...]:
    return tuple(Matrix(f"{module}.{name}", source, inputs, width) for name, width in outputs.items() if width)


def _output(path: str, inputs: int, c: _Config) -> tuple[Matrix, ...]:
    """The last matrix of a block, whose input is named after it."""
    return (Matrix(path, path, inputs, c.hidden),)


def _attention(c: _Config, kind: str, number: int, *, borrowed: bool = False, module: str = "self_attn") -> Attention:
    """A layer that has `borrowed` its keys and values has no matrices for them."""
    heads, sliding = c.number("num_attention_heads", "n_head"), kind == "sliding_attention"
    width, key_heads = c.number("head_dim") or max(1, c.hidden // heads), c.number("num_key_value_heads") or heads
    keys_are_values = not sliding and c.values.get("attention_k_eq_v")
    if c.kind == "gemma4_text" and not sliding:
        by_layer = c.mapping("per_layer_config").items()
        own: dict[str, Any] = next((v for n, v in by_layer if str(n).lstrip("0") == str(number)), {})
        global_heads = c.number("num_global_key_value_heads") if keys_are_values else 0
        width = own.get("head_dim") or c.number("global_head_dim")
        key_heads = own.get("num_key_value_heads") or global_heads or key_heads
    queries, keys, spare = heads * width, key_heads * width, 0
    if c.kind == "gpt2":
        matrices = _linear("attn", "mixer", c.hidden, c_attn=3 * queries) + _output("attn.c_proj", queries, c)
    elif c.kind == "phi3":
        # The values are a view, which keeps all three.
        matrices, spare = _linear(module, "mixer", c.hidden, qkv_proj=queries + 2 * keys), queries + keys
    else:
        gated, own_keys = bool(c.number("linear_num_value_heads")), 0 if borrowed else keys
        widths = {"q_proj": queries * (1 + gated), "k_proj": own_keys, "v_proj": 0 if keys_are_values else own_keys}
        matrices = _linear(module, "mixer", c.hidden, **widths)
        spare = 2 * queries if gated else queries if c.kind == "gpt_oss" else 2 * keys * (c.kind == "gemma4_text")
    if c.kind != "gpt2":
        matrices += _output(f"{module}.{'out_proj' if c.kind == 'lfm2' else 'o_proj'}", queries, c)
    if kind == "indexed_attention":
        indexed = (c.number("indexer_n_heads") + 1) * c.number("indexer_head_dim")
        matrices += _linear(f"{module}.indexer", "mixer", c.hidden, index_qk_proj=indexed)
    window, normed = c.number("sliding_window") if sliding else 0, c.kind.startswith(_NORMED_HEADS)
    return Attention(
        matrices=matrices, spare=spare, heads=heads, key_heads=key_heads, width=width, window=window, normed=normed
    )


def _delta_rule(c: _Config) -> DeltaRule:
    heads, width, state = map(c.number, ("linear_num_value_heads", "linear_value_head_dim", "linear_key_head_dim"))
    values = heads * width
    convolved = 2 * c.number("linear_num_key_heads") * state + values
    widths = {"in_proj_qkv": convolved, "in_proj_z": values, "in_proj_b": heads, "in_proj_a": heads}
    matrices = _linear("linear_attn", "mixer", c.hidden, **widths) + _output("linear_attn.out_proj", values, c)
    return DeltaRule(matrices=matrices, heads=heads, width=width, state=state, chunk=_DELTA_CHUNK, convolved=convolved)


def _mamba(c: _Config, module: str) -> Mamba:
    heads, state = c.number("mamba_n_heads", "mamba_num_heads") or 1, c.number("mamba_d_state", "ssm_state_size")
    inner = c.number("mamba_head_dim") * heads or c.number("mamba_expand") * c.hidden
    convolved = inner + 2 * (c.number("mamba_n_groups", "n_groups") or 1) * state
    matrices = _linear(module, "mixer", c.hidden, in_proj=inner + convolved + heads)
    matrices += _output(f"{module}.out_proj", inner, c)
    chunk = c.number("mamba_chunk_size", "chunk_size") or 1
    return Mamba(matrices=matrices, heads=heads, width=inner // heads, state=state, chunk=chunk, convolved=convolved)


def _mlp(c: _Config, module: str, inner: int, last: str = "down_proj", *, kept: int = 3, **first: int) -> Mlp:
    """`first` has the matrices before the activation, each with its multiple of the inner width."""
    widths = {name: times * inner for name, times in (first or {"gate_proj": 1, "up_proj": 1}).items()}
    matrices = _linear(module, "mlp", c.hidden, **widths) + _output(f"{module}.{last}", inner, c)
    return Mlp(matrices=matrices, inner=inner, kept=kept, fusable=c.kind in families.GATED_MLPS)


def _experts(c: _Config, module: str, router: str, *, gated: bool = True, kept: int = 3) -> Experts:
    count, inner = _expert_count(c), c.number("moe_intermediate_size", "intermediate_size")
    width, prefix = c.number("moe_latent_size") or c.hidden, f"{module}.experts".lstrip(".")
    matrices: tuple[Matrix, ...] = (
        Matrix(router, "mlp", c.hidden, count, linear=c.kind == "gemma4_text"),
        Matrix(f"{prefix}.{'gate_up_proj' if gated else 'up_proj'}", "sent", width, inner * (1 + gated), count, False),
        Matrix(f"{prefix}.down_proj", "activated", inner, width, count, False),
    )
    if width != c.hidden:
        matrices += _linear(module, "mlp", c.hidden, fc1_latent_proj=width)
        matrices += _output(f"{module}.fc2_latent_proj", width, c)
    active = c.number("num_experts_per_tok", "top_k_experts") or 2
    return Experts(matrices=matrices, count=count, active=active, width=width, inner=inner, kept=kept)


def _expert_count(c: _Config) -> int:
    return c.number("num_local_experts", "num_experts", "n_routed_experts")


def _feed_forward(c: _Config, number: int, depth: int) -> tuple[Block, ...]:
    inner = c.number("block_ff_dim", "intermediate_size", "n_inner", "ffn_dim") or 4 * c.hidden
    if own := _FEED_FORWARDS.get(c.kind):
        # Gemma 4 may double the layers that borrow their keys.
        doubled = c.values.get("use_double_wide_mlp") and number >= depth - c.number("num_kv_shared_layers")
        return own(c, 2 * inner if doubled else inner)
    dense = number in c.list("mlp_only_layers") or number < c.number("first_k_dense_replace")
    if not _expert_count(c) or dense or (number + 1) % (c.number("decoder_sparse_step") or 1):
        return (_mlp(c, "mlp", inner, kept=1, up_proj=1) if c.kind in _UNGATED else _mlp(c, "mlp", inner),)
    shared = c.number("n_shared_experts") * c.number("moe_intermediate_size")
    shared = c.number("shared_expert_intermediate_size") or shared
    gate = _linear("mlp", "mlp", c.hidden, shared_expert_gate=int(c.kind.startswith("qwen")))
    beside = (_mlp(c, "mlp.shared_expert", shared), Block(matrices=gate)) if shared else ()
    return (_experts(c, "mlp", "mlp.gate"), *beside)


def _lfm2(c: _Config, inner: int) -> tuple[Block, ...]:
    if c.values["block_auto_adjust_ff_dim"]:
        inner = 2 * inner // 3
        if factor := c.values["block_ffn_dim_multiplier"]:
            inner = -(-int(factor * inner) // c.number("block_multiple_of")) * c.number("block_multiple_of")
    return (_mlp(c, "feed_forward", inner, "w2", w1=1, w3=1),)


def _granite(c: _Config, _: int) -> tuple[Block, ...]:
    shared = _mlp(c, "shared_mlp", c.number("shared_intermediate_size"), "output_linear", input_linear=2)
    return (shared, _experts(c, "block_sparse_moe", "block_sparse_moe.router")) if _expert_count(c) else (shared,)


def _gemma4(c: _Config, inner: int) -> tuple[Block, ...]:
    return (_mlp(c, "mlp", inner), *([_experts(c, "", "router.proj")] if c.values.get("enable_moe_block") else []))


_FEED_FORWARDS: dict[str, Callable[[_Config, int], tuple[Block, ...]]] = {
    "gemma4_text": _gemma4,
    # Its GELU is written out, and each step keeps a tensor. So do the two dropouts.
    "gpt2": lambda c, inner: (_mlp(c, "mlp", inner, "c_proj", kept=4, c_fc=1), Block(matrices=(), spare=2 * c.hidden)),
    "gpt_oss": lambda c, _: (_experts(c, "mlp", "mlp.router", kept=6),),
    "granitemoehybrid": _granite,
    "lfm2": _lfm2,
    "phi3": lambda c, inner: (_mlp(c, "mlp", inner, gate_up_proj=2),),
}


def _nemotron_blocks(c: _Config, kind: str) -> tuple[Block, ...]:
    def mlp(module: str, size: str) -> Mlp:
        return _mlp(c, module, c.number(size), kept=1, up_proj=1)

    if kind == "moe":
        experts = _experts(c, "mixer", "mixer.gate", gated=False, kept=1)
        return experts, mlp("mixer.shared_experts", "moe_shared_expert_intermediate_size")
    if kind == "mlp":
        return (mlp("mixer", "intermediate_size"),)
    return (_mamba(c, "mixer") if kind == "mamba" else _attention(c, kind, 0, module="mixer"),)


def _extras(c: _Config) -> list[Block]:
    """Gemma 4 feeds each layer an embedding of its own, and Qwen 4 mixes several residual streams."""
    if own := c.number("hidden_size_per_layer_input"):
        gate = Matrix("per_layer_input_gate", "per layer", c.hidden, own)
        return [Block(matrices=(gate, *_output("per_layer_projection", own, c)), spare=4 * own)]
    stream, rank = c.hidden * c.number("hc_count"), c.number("hc_lowrank")
    return [
        Block(
            matrices=_linear(module, module, stream, input_mix_weight_down=rank, block_inject_weight=stream // c.hidden)
            + _linear(module, f"{module}.low", rank, input_mix_weight_up=stream),
            spare=4 * stream + c.hidden,
        )
        for module in ("attn_hyper_connection", "mlp_hyper_connection")
        if stream
    ]


def _tables(c: _Config, depth: int) -> int:
    rows = (c.number("vocab_size_per_layer_input") or c.number("vocab_size")) + c.hidden
    ngrams = len(c.list("ple_layer_ids")) * c.number("ngram_vocab_size_base") * c.number("ple_embed_dim")
    return rows * depth * c.number("hidden_size_per_layer_input") + ngrams


def _tower(c: _Config) -> int:
    inner = (c.number("intermediate_size") or 4 * c.hidden) * (3 if c.kind in ("pixtral", "gemma4_vision") else 2)
    # Its patches' embeddings and its projection into the text weigh about two layers more.
    return (c.number("num_hidden_layers", "depth") + 2) * c.hidden * (4 * c.hidden + inner)
