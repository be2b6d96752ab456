"""`tutti export --merge`: one model folder with the adapter folded in."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tutti_trainer.model import hub, precision, stops, tuned
from tutti_trainer.protocol import config


def main(request: dict[str, Any]) -> None:
    transformers.logging.set_verbosity_error()
    base = config.parse(request["recipe"]).model
    spec = tuned.in_folder(base, request["model_dir"])
    # Summing in float32 rounds once; saving in the base's format keeps its size.
    model = tuned.load(base, request["model_dir"], torch.float32, torch.device("cpu"))
    tokenizer = hub.load_tokenizer(spec)
    model.generation_config = stops.generation_config(spec, model, tokenizer, [])
    model.to(precision.stored_dtype(hub.load_config(base))).save_pretrained(request["to"])
    tokenizer.save_pretrained(request["to"])
    hub.copy_processor(base, model.config, Path(request["to"]))
