"""A causal model whose head gives a text one score for each label, in transformers' class for that."""

import json
import re
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from tutti_trainer.model import identity
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.errors import InputError

# peft's name for the task, and transformers' for the head.
TASK, HEAD = "SEQ_CLS", "score"
WEIGHT = f"{HEAD}.weight"
# The one label of a reward model.
REWARD = ["reward"]
_STORED_HEAD = f"base_model.model.{WEIGHT}"
# Marks a config whose checkpoint has no head, until the model is made.
_NEW = "tutti_new_head"


def is_classifier(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or ())


def labels_of(config: Any) -> list[str]:
    """transformers calls unnamed outputs LABEL_0 and so on, where rows have the numbers."""
    return [re.sub(r"^LABEL_(?=\d+$)", "", str(config.id2label[number])) for number in range(config.num_labels)]


def configure(config: Any, labels: list[str], pad: int) -> None:
    """Makes `config` that of a classifier, in place."""
    mapping = AutoModelForSequenceClassification._model_mapping
    if not is_classifier(config):
        if type(config) not in mapping:
            raise InputError(
                f"transformers has no sequence classifier for {config.model_type}", "Choose another model."
            )
        config.architectures = [mapping[type(config)].__name__]
        setattr(config, _NEW, True)
    config.id2label, config.label2id = dict(enumerate(labels)), {label: n for n, label in enumerate(labels)}
    config.problem_type = "single_label_classification" if len(labels) > 1 else None
    config.pad_token_id = config.get_text_config().pad_token_id = pad


def adopt(model: Any) -> None:
    """For a model that has just been made. A new head starts at zero, which is alike on every rank."""
    if not isinstance(getattr(model, HEAD, None), torch.nn.Linear):
        message = f"{type(model).__name__} does not score a text by its last token"
        raise InputError(message, "Choose a causal language model.")
    model.has_new_head = vars(model.config).pop(_NEW, False)
    if model.has_new_head:
        torch.nn.init.zeros_(model.score.weight)
    # So it is spared quantisation and adapters, and is counted, as a language model's head is.
    model.get_output_embeddings = MethodType(lambda own: own.score, model)


def lacks(model: Any, name: str) -> bool:
    """Whether the checkpoint is known not to have this weight."""
    return name == WEIGHT and getattr(model, "has_new_head", False)


def is_adapter_of_one(folder: str) -> bool:
    from transformers.utils import cached_file

    with hub_errors.explained("adapter", folder):
        settings = json.loads(Path(cached_file(folder, "adapter_config.json") or "").read_text(encoding="utf-8-sig"))
    return bool(settings.get("task_type") == TASK)


def labels_of_adapter(folder: str) -> list[str]:
    """peft's files have no place for the names, so they are the record's, or else the outputs' numbers."""
    import peft

    with hub_errors.explained("adapter", folder):
        head = peft.load_peft_weights(folder, device="cpu").get(_STORED_HEAD)
    if head is None:
        raise InputError(f"the adapter in {folder} has no head", f"Train it with {HEAD} among modules_to_save.")
    named = identity.record_of(folder).get("data", {}).get("labels") or (REWARD if len(head) == 1 else [])
    return list(map(str, named if len(named) == len(head) else range(len(head))))


def add_head(model: Any, settings: Any, saved: dict[str, torch.Tensor]) -> None:
    """Lets a language model's adapter go on training in a classifier."""
    if is_classifier(model.config) and settings.task_type != TASK:
        settings.task_type, saved[_STORED_HEAD] = TASK, model.score.weight.detach().clone()
