"""All that decides a model's answers besides the prompt and the limit. Saved answers are keyed by it."""

from importlib import metadata
from pathlib import Path
from typing import Any

from tutti_trainer.data import cache
from tutti_trainer.data.images.processor import JOINT_FILE, OWN_FILE
from tutti_trainer.evaluation.rank_pool import Weights
from tutti_trainer.model import identity, precision, vocabulary

_LIBRARIES = ("torch", "transformers", "peft", "tokenizers")
# The code that loads a model and decodes with it.
_PACKAGES = ("model", "kernels", "generation", "evaluation")


def ingredients(weights: Weights, tokenizer: Any) -> dict[str, Any]:
    """For when the model's files are here. It goes by content, so answers outlast a move of the files."""
    model, stored = weights.model, weights.model.stored
    pin, backend = identity.of(stored, []), getattr(tokenizer, "backend_tokenizer", None)
    return {
        "stored": [pin["weights"] or pin["name"], pin["config"], stored.attention, stored.trust_remote_code],
        "quantised": [stored.bits, stored.quant_type, stored.double_quant, stored.dtype] if stored.bits else None,
        "quantised experts": stored.bits == 4 and stored.quantize_experts,
        "result": _files_of(Path(model.folder)) if model.folder else None,
        "new tokens": identity.record_of(model.result).get(vocabulary.RECORDED) if model.result else None,
        "size of images": model.base.image_max_pixels,
        "stops": weights.stops,
        "tokenizer": backend.to_str() if backend else tokenizer.get_vocab(),
        "arithmetic": [str(part) for part in precision.for_answering()],
        "libraries": [metadata.version(name) for name in _LIBRARIES],
        "code": cache.source_digests(*_PACKAGES),
    }


def _files_of(folder: Path) -> list[Any]:
    """Sampling misses a change to a few weights. So a result's marker counts, or else a checksum of all the bytes."""
    names = [".complete", "config.json", "adapter_config.json", "generation_config.json", OWN_FILE, JOINT_FILE]
    names += [file.name for file in folder.glob("*.py")]
    if not (folder / ".complete").exists():
        names += [file.name for pattern in ("*.safetensors", "*model*.bin") for file in folder.glob(pattern)]
    return [
        identity.of_folder(folder),
        {name: _checksum(folder / name) for name in names if (folder / name).exists()},
    ]


def _checksum(file: Path) -> str:
    """The Hub's cache names each file by its checksum, which spares reading a large model."""
    target = file.resolve()
    return target.name if file.is_symlink() and target.parent.name == "blobs" else cache.sha256(file)
