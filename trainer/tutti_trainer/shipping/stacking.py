"""Concatenates LoRA adapters, each trained on top of those before it, into one that needs only the base model.

The sum of the updates B1 A1 + B2 A2 is the update [B1 B2] [A1; A2], so nothing is approximated. peft's own
add_weighted_adapter needs the loaded model, and refuses adapters that both train a whole module.
"""

import hashlib
import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
from peft.utils.other import get_pattern_key
from safetensors import safe_open
from safetensors.torch import save_file
from transformers.utils import cached_file

from tutti_trainer.model.adapter import PLAIN_INITS
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.errors import InputError

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PEFT_PREFIX = "base_model.model."
# In the metadata of the weights: the digests of the earlier adapters that are a part of them.
_INCLUDES = "tutti_includes"
_MATRIX_A = re.compile(r"(.+)\.lora_(?:A\.weight|embedding_A)")
# Settings under which an update is more than the product of two matrices.
_NOT_PLAIN = (
    "use_dora",
    "use_qalora",
    "lora_bias",
    "target_parameters",
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
)
MERGE_FIRST = "Merge the earlier adapters with `tutti export --merge`, and name that folder in model_name_or_path."


@dataclass(frozen=True)
class Adapter:
    name: str
    config: dict[str, Any]
    tensors: dict[str, torch.Tensor]
    includes: list[str]

    @classmethod
    def read(cls, name: str, subfolder: str = "", revision: str = "main") -> "Adapter":
        """`name` is a folder or a Hub id."""
        options: dict[str, Any] = {"subfolder": subfolder, "revision": revision}
        with hub_errors.explained("adapter", name):
            config = json.loads(Path(cached_file(name, _CONFIG, **options) or "").read_bytes())
            tensors = peft.load_peft_weights(name, device="cpu", **{k: v for k, v in options.items() if v})
        includes = []
        # An adapter in PyTorch's own format has no metadata.
        with suppress(OSError), safe_open(cached_file(name, _WEIGHTS, **options), "pt") as file:
            includes = json.loads((file.metadata() or {}).get(_INCLUDES, "[]"))
        return cls(name, config, tensors, includes)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for key, tensor in sorted(self.tensors.items()):
            digest.update(key.encode() + tensor.float().numpy().tobytes())
        return digest.hexdigest()

    def scale(self, module: str, rank: int) -> float:
        alphas = self.config.get("alpha_pattern") or {}
        alpha = alphas.get(get_pattern_key(list(alphas), module.removeprefix(_PEFT_PREFIX)), self.config["lora_alpha"])
        return float(alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank))


def without_included(adapters: list[Adapter]) -> list[Adapter]:
    """Leaves out those that a later one has in it already, which would otherwise count twice."""
    return [
        adapter
        for number, adapter in enumerate(adapters)
        if not any(later.includes and adapter.digest() in later.includes for later in adapters[number + 1 :])
    ]


def check(adapter: Adapter, *, is_last: bool) -> None:
    config = adapter.config
    reasons = [f"has {key}" for key in _NOT_PLAIN if config.get(key)]
    if config.get("peft_type") != "LORA":
        reasons.append("is no LoRA adapter")
    if config.get("bias", "none") != "none":
        reasons.append("trains biases")
    if config.get("init_lora_weights", True) not in PLAIN_INITS:
        reasons.append("changes its base model as it loads")
    # Where the two are tied, merging it into one has changed both.
    if not is_last and any(".lora_embedding_" in key or ".lm_head.lora_" in key for key in adapter.tensors):
        reasons.append("adapts the embeddings or the output head")
    if reasons:
        raise InputError(f"the adapters cannot become one, because {adapter.name} {reasons[0]}", MERGE_FIRST)


def put_beneath(folder: Path, earlier: list[Adapter]) -> None:
    """Rewrites the adapter in `folder`, so that it has the earlier ones in it."""
    last = Adapter.read(str(folder))
    adapters = [*earlier, last]
    for adapter in adapters:
        check(adapter, is_last=adapter is last)
    pairs, tensors = _collect(adapters)
    # vLLM takes one rank and one scale for all modules, so the scales go into B, and zeros make the ranks equal.
    rank = max((sum(len(a) for a, _ in parts) for parts in pairs.values()), default=0)
    if not rank:
        raise InputError("the adapters cannot become one, because none of their LoRA matrices remains", MERGE_FIRST)
    for key, parts in pairs.items():
        a, b = torch.cat([a for a, _ in parts]), torch.cat([b for _, b in parts], dim=1)
        spare = rank - len(a)
        tensors[key] = torch.cat([a, a.new_zeros(spare, *a.shape[1:])])
        tensors[_key_of_b(key)] = torch.cat([b, b.new_zeros(len(b), spare, *b.shape[2:])], dim=1)
    whole = sorted({name for adapter in adapters for name in adapter.config.get("modules_to_save") or []})
    config = last.config | {"r": rank, "lora_alpha": rank, "use_rslora": False, "rank_pattern": {}, "alpha_pattern": {}}
    config |= dict.fromkeys(("exclude_modules", "layers_to_transform", "layers_pattern"))
    config["target_modules"] = sorted(key.rpartition(".lora_")[0].removeprefix(_PEFT_PREFIX) for key in pairs)
    config["modules_to_save"] = whole or None
    includes = [digest for adapter in earlier for digest in (*adapter.includes, adapter.digest())]
    draft = folder / f".{_WEIGHTS}.partial"
    save_file(tensors, draft, {"format": "pt", _INCLUDES: json.dumps(includes)})
    draft.replace(folder / _WEIGHTS)
    (folder / _CONFIG).write_text(json.dumps(config, indent=2))


def _key_of_b(key_of_a: str) -> str:
    return re.sub(r"A(\.weight)?$", r"B\1", key_of_a)


def _collect(
    adapters: list[Adapter],
) -> tuple[dict[str, list[tuple[torch.Tensor, torch.Tensor]]], dict[str, torch.Tensor]]:
    """Each module's pairs of A and scaled B, by A's key, and the tensors that are trained whole."""
    pairs: dict[str, list[tuple[torch.Tensor, torch.Tensor]]] = defaultdict(list)
    whole: dict[str, torch.Tensor] = {}
    for adapter in adapters:
        for key, tensor in adapter.tensors.items():
            if ".lora_" not in key and key.replace(".base_layer.", ".") not in whole.keys() - {key}:
                whole[key] = tensor.clone()
                # It began as a copy of the module with the earlier updates in it.
                pairs.pop(key.removesuffix(".weight") + ".lora_A.weight", None)
        for key, a in adapter.tensors.items():
            if not (match := _MATRIX_A.fullmatch(key)):
                continue
            b = adapter.tensors[_key_of_b(key)].float() * adapter.scale(match[1], len(a))
            if (weight := whole.get(f"{match[1]}.weight")) is None:
                pairs[key].append((a.float(), b))
                continue
            # peft cannot both replace a module and adapt it.
            update = b.flatten(1) @ a.float().flatten(1)
            is_transposed = key.endswith("embedding_A") or adapter.config.get("fan_in_fan_out")
            whole[f"{match[1]}.weight"] = weight.float() + (update.T if is_transposed else update).reshape_as(weight)
    return pairs, whole
