"""All that decides a model's answers besides the prompt and the limit. Saved answers are keyed by it."""

from importlib import metadata
from pathlib import Path
from typing import Any

from tutti_trainer.data import cache
from tutti_trainer.evaluation.rank_pool import Weights
from tutti_trainer.model import identity, precision

_LIBRARIES = ("torch", "transformers", "peft", "tokenizers")
# The code that loads a model and decodes with it.
_PACKAGES = ("model", "kernels", "generation", "evaluation")


def ingredients(weights: Weights, tokenizer: Any) -> dict[str, Any]:
    """For when the base model's files are here. It goes by content, so answers outlast a move of the files."""
    base, pin = weights.base, identity.of(weights.base, [])
    backend = getattr(tokenizer, "backend_tokenizer", None)
    return {
        "base": [pin["weights"] or pin["name"], pin["config"], base.attention, base.trust_remote_code],
        "result": _files_of(Path(weights.folder)) if weights.folder else None,
        "stops": weights.stops,
        "tokenizer": backend.to_str() if backend else tokenizer.get_vocab(),
        "arithmetic": [str(part) for part in precision.for_answering()],
        "libraries": [metadata.version(name) for name in _LIBRARIES],
        "code": cache.source_digests(*_PACKAGES),
    }


def _files_of(folder: Path) -> list[Any]:
    """The weights are sampled, so their marker, with a checksum of all their bytes, counts too."""
    names = (".complete", "config.json", "adapter_config.json", "generation_config.json")
    return [
        identity.of_folder(folder),
        {name: cache.sha256(folder / name) for name in names if (folder / name).exists()},
    ]
