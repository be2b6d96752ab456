"""Which matrices get an adapter, as peft and model/adapter.py decide it. A test compares the counts."""

import re

from tutti_trainer.planning.shape import Matrix, Shape
from tutti_trainer.spec.config import Lora

_QUERIES_AND_VALUES = ("gemma", "gemma2", "gemma3_text", "gemma4", "gptj", "llama", "mistral", "mixtral", "opt")
# A model type that is not here gets all linear layers.
_DEFAULT_TARGETS = {
    **{kind: ["q_proj", "v_proj"] for kind in (*_QUERIES_AND_VALUES, "qwen2", "qwen3")},
    "gpt2": ["c_attn"],
    "nemotron_h": ["q_proj", "k_proj", "v_proj", "o_proj"],
}
# In these, the names that experts and routers had as linear layers still reach them. Two names double the rank.
_QWEN_NAMES = {"gate": ("gate",), "gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
_QWEN_LIKE = ("deepseek_v2", "deepseek_v3", "glm4_moe", "olmoe", "qwen2_moe", "qwen3_moe", "qwen3_next")
_FORMER_NAMES = {
    **dict.fromkeys(_QWEN_LIKE, _QWEN_NAMES),
    "mixtral": {"gate": ("gate",), "gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
}
_TABLES = ("lm_head", "embed_tokens", "embeddings", "wte")


def rank(matrix: Matrix, shape: Shape, lora: Lora) -> float:
    """The mean over the layers, since targets may name only some. It is 0 for a matrix without an adapter."""
    numbered = re.search(r"\d", "".join([*(lora.targets or []), *(lora.parameters or [])]))
    numbers = range(shape.depth if numbered else 1)
    return sum(_rank_in_layer(number, matrix, shape, lora) for number in numbers) / len(numbers)


def _rank_in_layer(number: int, matrix: Matrix, shape: Shape, lora: Lora) -> int:
    targets = lora.targets or _DEFAULT_TARGETS.get(shape.model_type) or ([] if lora.parameters else ["all-linear"])
    # GPT-2's matrices are not PyTorch's linear layers.
    if lora.linear and shape.model_type != "gpt2":
        linear = (m.path.rpartition(".")[2] for layer, _ in shape.layers for m in layer.matrices if m.linear)
        targets = [*(lora.targets or []), *linear]
    module, _, name = f"{shape.prefix}.layers.{number}.{matrix.path}".rpartition(".")
    if matrix.linear:
        refused = shape.text_type == "nemotron_h" and name == "out_proj"
        return lora.r * (not refused and _is_named(f"{module}.{name}", targets))
    former = _FORMER_NAMES.get(shape.model_type, {}).get(name, ())
    named = sum(_is_named(f"{module}.{old}", targets) for old in former)
    path = f"{module}.{name}" if matrix.copies > 1 else f"{module}.{name}.weight"
    return lora.r * (named or _is_named(path, lora.parameters or []))


def _is_named(path: str, targets: list[str]) -> bool:
    if len(targets) == 1 and not re.fullmatch(r"[\w.]+", targets[0]):
        try:
            return targets[0] == "all-linear" or bool(re.fullmatch(targets[0], path))
        except re.error:
            # The trainer reports it.
            return False
    return any(path == target or path.endswith(f".{target}") for target in targets)


def beside_layers(shape: Shape, lora: Lora, new_tokens: int) -> tuple[int, int]:
    """The numbers that train outside the layers: in new tokens' rows and adapters, and in whole copies of tables."""
    copies = sum(name in _TABLES for name in lora.modules_to_save or [])
    adapters = sum(name in _TABLES for name in lora.targets or []) * lora.r * (shape.vocabulary + shape.hidden)
    rows = new_tokens * shape.hidden
    if not shape.tied:
        return adapters + rows * max(0, 2 - copies), copies * shape.table
    if not copies:
        return adapters + rows, 0
    # Tied tables with new tokens train in full together (model/adapter_rows.py).
    return adapters, (2 if rows else copies) * shape.table
