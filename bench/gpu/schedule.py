"""Who trains what, and in which order. When time runs out, it is the last turns that are lost."""

from dataclasses import dataclass, field, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from packaging.version import Version

Keys = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    name: str
    config: Keys
    # Whether launching kernels takes longer than running them, which CUDA graphs are for.
    small: bool
    rows_per_step: int = 32
    # Every pass goes through the same batches. The first is the warm-up, so no new size compiles in a timed one.
    batches: int = 3
    timed_passes: int = 2
    # The length of every row, or 0 for GSM8K's lengths.
    row_tokens: int = 0
    answer_tokens: int = 128

    @property
    def steps(self) -> int:
        return self.batches * (1 + self.timed_passes)


LLAMA = Shape(
    "Llama 3.1 8B",
    {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131072,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
    small=False,
)
QWEN = Shape(
    "Qwen3 0.6B",
    {
        "model_type": "qwen3",
        "vocab_size": 151936,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
        "tie_word_embeddings": True,
    },
    small=True,
    timed_passes=3,
)
EXPERTS = Shape(
    "Qwen3-30B-A3B cut to 4 layers",
    QWEN.config
    | {"model_type": "qwen3_moe", "hidden_size": 2048, "num_hidden_layers": 4, "tie_word_embeddings": False}
    | {"num_attention_heads": 32, "num_key_value_heads": 4, "norm_topk_prob": True}
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    small=True,
    timed_passes=3,
)


def stub(shape: Shape) -> Shape:
    """Compiles what the whole model needs, in so little memory that many can run at once."""
    config = shape.config | {"num_hidden_layers": 1}
    rows = min(shape.rows_per_step, 4)
    short: Keys = {"timed_passes": 1, "row_tokens": 0, "answer_tokens": 8}
    return replace(shape, name=f"one layer of {shape.name}", config=config, rows_per_step=rows, **short)


def tiny(shape: Shape) -> Shape:
    sizes = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    # Large weights make a wrong attention show in the first loss.
    config = shape.config | sizes | heads | {"initializer_range": 0.2}
    if "num_experts" in config:
        config |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    short: Keys = {"batches": 1, "timed_passes": 1, "row_tokens": min(shape.row_tokens, 120), "answer_tokens": 6}
    return replace(shape, name=f"tiny {shape.name.split()[0]}", config=config, rows_per_step=2, **short)


@dataclass(frozen=True)
class Method:
    # What it changes in the recipe.
    keys: Keys = field(default_factory=dict)
    # By how much two sides' first losses and their steps' tokens may differ, if they are to have done the same work.
    # Adapters start at zero, so first losses differ only by rounding.
    loss_tolerance: float | None = 1e-3
    token_tolerance: float = 0


_NO_ADAPTER = dict.fromkeys(("lora_r", "lora_alpha", "lora_dropout", "lora_target_modules")) | {"use_peft": False}
_REWARD = f"{Path(__file__).parents[1] / 'trainer/reward.py'}:uneven"
_GENERATIONS = 8
LONG, ON_ATTENTION = "LoRA on rows of 4,096", "LoRA on attention"
METHODS = {
    "LoRA": Method(),
    # Unsloth always quantises the scales too.
    "QLoRA": Method({"load_in_4bit": True, "use_bnb_nested_quant": True}),
    LONG: Method(),
    "full": Method(_NO_ADAPTER | {"learning_rate": 1e-5}),
    # Rounding sends some tokens to other experts.
    ON_ATTENTION: Method(
        {"lora_target_modules": ["q_proj", "k_proj", "v_proj", "o_proj"], "router_aux_loss_coef": 0.0}, 5e-3
    ),
    # The first loss is log 2 but for the rounding of two passes.
    "DPO": Method({"tutti": {"objective": "dpo"}}, 0.05),
    # Each side writes other tokens, and now and then a stop token among them.
    "GRPO": Method({"tutti": {"objective": "grpo"}, "reward_funcs": [_REWARD], "shuffle_dataset": False}, None, 0.05),
    "decoding": Method({}, None, 0.05),
}


@dataclass(frozen=True)
class Side:
    name: str
    program: str
    # What it changes in the recipe.
    keys: Keys = field(default_factory=dict)
    # Without recomputation, TRL's activations for 32 rows would all but fill 80 GB beside the large model.
    splits_large_steps: bool = False
    # If its arithmetic allows more than the method does.
    loss_tolerance: float = 0


_LEAN = {"gradient_checkpointing": False, "lora_dropout": 0.0}
_TRL_TUNING = {"padding_free": True, "max_length": None, "use_liger_kernel": True, "attn_implementation": "varlen"}

TUTTI = Side("tutti", "tutti")
TUTTI_NO_PREFIXES = Side("tutti, shared prefixes off", "tutti", {"tutti": {"shared_prefixes": False}})
TUTTI_NO_GRAPHS = Side("tutti, CUDA graphs off", "tutti", {"tutti": {"cuda_graphs": False}})
TUTTI_FP8 = Side("tutti in FP8, shared prefixes off", "tutti", TUTTI_NO_PREFIXES.keys | {"fp8": True}, False, 0.02)
TRL_CONFIGURED = Side("TRL as configured", "TRL")
TRL_BEST = Side("TRL at its best", "TRL", _LEAN | _TRL_TUNING, splits_large_steps=True)
TRL_LEAN = Side("TRL without recomputation", "TRL", _LEAN)
UNSLOTH_CONFIGURED = Side("Unsloth as configured", "Unsloth")
UNSLOTH_BEST = Side("Unsloth at its best", "Unsloth", _LEAN)
DECODER = Side("tutti", "tutti's decoder")
DECODER_NO_GRAPHS = replace(TUTTI_NO_GRAPHS, program=DECODER.program)
GENERATE = Side("transformers' generate", "transformers")


def _interpreted_liger() -> Keys:
    """Triton's interpreter is slow and lacks the norm's rsqrt. Older ones also fail on the pinned NumPy."""
    loss = any(Version(triton.version) >= Version("3.9") for triton in distributions(name="triton"))
    return {"rms_norm": False, "rope": False, "swiglu": False, "fused_linear_cross_entropy": loss}


@dataclass(frozen=True)
class Entry:
    shape: Shape
    method: str
    side: Side

    @property
    def workload(self) -> str:
        return f"{self.shape.name}, {self.method}"

    @property
    def name(self) -> str:
        return f"{self.workload}: {self.side.name}"

    def keys(self, *, gpu: bool) -> Keys:
        """What this turn changes in the recipe of the CPU benchmarks. Unsloth's own defaults differ, so all is said."""
        micro_batches = 2 if self.side.splits_large_steps and not self.shape.small else 1
        keys: Keys = {
            "use_cpu": not gpu,
            "bf16": gpu,
            "dtype": "bfloat16" if gpu else "float32",
            "gradient_checkpointing": True,
            "per_device_train_batch_size": self.shape.rows_per_step // micro_batches,
            "gradient_accumulation_steps": micro_batches,
            "optim": "adamw_torch_fused",
            "warmup_steps": 0,
            "weight_decay": 0.0,
        }
        if self.method in ("GRPO", "decoding"):
            keys["max_completion_length"] = self.shape.answer_tokens
        if self.method == "GRPO":
            keys["num_generations"] = min(_GENERATIONS, self.shape.rows_per_step)
        if self.side is TRL_BEST and not gpu:
            keys["liger_kernel_config"] = _interpreted_liger()
        keys |= METHODS[self.method].keys | self.side.keys
        # A CPU has no FP8.
        return keys if gpu else {key: value for key, value in keys.items() if key != "fp8"}


def untimed() -> list[Entry]:
    """What no GPU has timed: the other kinds of work, each beside its peer, and today's defaults."""
    slow: Keys = {"batches": 1, "timed_passes": 2}
    rounds = [
        (replace(LLAMA, rows_per_step=2, row_tokens=4096), LONG, [TUTTI, TRL_BEST]),
        (LLAMA, "LoRA", [TUTTI_NO_PREFIXES, TUTTI_FP8, TRL_BEST]),
        (replace(LLAMA, rows_per_step=64, **slow), "decoding", [DECODER, GENERATE]),
        (replace(QWEN, **slow), "GRPO", [TUTTI, TRL_LEAN]),
        (replace(QWEN, rows_per_step=16), "DPO", [TUTTI, TRL_LEAN]),
        (EXPERTS, ON_ATTENTION, [TUTTI, TRL_BEST]),
        (QWEN, "full", [TUTTI, TRL_BEST]),
        (QWEN, "LoRA", [TUTTI_NO_PREFIXES, TRL_BEST]),
        (QWEN, "QLoRA", [TUTTI_NO_PREFIXES]),
        (LLAMA, "QLoRA", [TUTTI_NO_PREFIXES]),
        (replace(LLAMA, rows_per_step=64, **slow), "decoding", [DECODER_NO_GRAPHS]),
    ]
    return [Entry(shape, method, side) for shape, method, sides in rounds for side in sides]


def entries() -> list[Entry]:
    """The aims on the large model, then on the small one, then what only adds detail, and the other kinds of work."""
    large, small, aims = LLAMA, QWEN, [TUTTI, UNSLOTH_BEST, TRL_CONFIGURED, TRL_BEST]
    rounds = [
        (large, "LoRA", [*aims, TUTTI_NO_PREFIXES]),
        (large, "QLoRA", aims),
        (small, "LoRA", [*aims, TUTTI_NO_GRAPHS, TUTTI_NO_PREFIXES]),
        (small, "QLoRA", aims),
        (large, "QLoRA", [TUTTI_NO_PREFIXES]),
        (small, "QLoRA", [TUTTI_NO_GRAPHS, TUTTI_NO_PREFIXES]),
        *((shape, method, [UNSLOTH_CONFIGURED]) for shape in (large, small) for method in ("LoRA", "QLoRA")),
    ]
    usual = [Entry(shape, method, side) for shape, method, sides in rounds for side in sides]
    return usual + [entry for entry in untimed() if entry not in usual]
