"""The file that marks a finished model and says which one it is (internal/record/resultdir/marker.go). It needs no
PyTorch.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from tutti_trainer.runtime.coordination import store
from tutti_trainer.spec.errors import ExplainedError

# The name that fms-hf-tuning's users wait for.
COMPLETE = ".complete"
# Replaces that marker while a model is being written or uploaded.
INCOMPLETE = ".incomplete"
# Files whose names make a folder a model or an adapter. A recipe may be named config.json, so that is not among them.
MODEL_FILES = (
    COMPLETE,
    "adapter_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def read(path: Path) -> dict[str, Any]:
    """Empty for a marker that is absent, or that tutti did not write."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write(folder: Path, files: list[str], sums: dict[str, str], weights: dict[str, str]) -> str:
    """Returns the model's digest, which stands for the checksums in `sums`. `weights` has those of the weights."""
    digest = hashlib.sha256(json.dumps(sums, sort_keys=True).encode()).hexdigest()
    text = json.dumps({"format": 1, "files": files, "run": store.run_id(), "digest": digest, "weights": weights})
    # Programs that wait for the marker may read it at once.
    (folder / INCOMPLETE).write_text(text)
    (folder / INCOMPLETE).replace(folder / COMPLETE)
    return digest


def digest_of(folder: Path) -> str:
    """The identity of the result there. Those of earlier releases have none."""
    return str(read(folder / COMPLETE).get("digest", ""))


def require_own(folder: Path) -> None:
    """Refuses a result that another run wrote. Call it before the result is sent anywhere."""
    if read(folder / COMPLETE).get("run") != store.run_id():
        message = f"{folder} no longer holds the model of this run"
        raise ExplainedError("OutputLost", message, "Give each run an output_dir and a save_model_dir of its own.")
