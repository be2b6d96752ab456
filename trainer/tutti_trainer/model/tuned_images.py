"""How a model that answers takes images: at the size at which it trained."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tutti_trainer.data.images.processor import JOINT_FILE, OWN_FILE, Processor
from tutti_trainer.data.images.sources import Access
from tutti_trainer.model.tuned import TunedModel


def processor_of(model: TunedModel, access: Access, tokenizer: Any = None) -> Processor:
    """A result's files have the size limit, and a base model gets that of the result that it is compared with."""
    spec, result = model.stored, model.folder or model.result
    if result and any(Path(result, name).exists() for name in (OWN_FILE, JOINT_FILE)):
        spec = replace(spec, adapter=result)
    elif model.base.name:
        spec = model.base
    return Processor(spec, tokenizer or model.tokenizer, access, model.config)
