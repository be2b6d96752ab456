"""Fetches a model's small files: its config, its tokenizer and the list of its weights."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from tutti_trainer.data.chat import new_tokens, prompt
from tutti_trainer.data.image_families import registry
from tutti_trainer.model import architectures
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError


def options(model: Model) -> dict[str, Any]:
    # An explicit False keeps transformers from asking on stdin.
    return {"revision": model.revision, "trust_remote_code": model.trust_remote_code}


def load_config(model: Model) -> Any:
    from transformers import AutoConfig

    if Path(model.name, "adapter_config.json").exists() and not Path(model.name, "config.json").exists():
        hint = "Name its base with model_name_or_path, and the adapter with tutti.adapter."
        raise InputError(f"{model.origin or model.name} is an adapter", hint)
    with hub_errors.explained("model", model.name):
        config = AutoConfig.from_pretrained(model.name, **options(model))
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as SEEING

    causal = config.model_type in CAUSAL or "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    sees = config.model_type in SEEING and registry.can_see(config) and not getattr(config, "is_encoder_decoder", False)
    if not (causal or sees) and not architectures.is_known(config):
        raise InputError(f"model {model.name} is a {config.model_type}, not a causal language model", "Choose another.")
    return config


def load_tokenizer(model: Model) -> Any:
    from transformers import AutoTokenizer

    other = model.tokenizer or _tokenizer_of_adapter(model)
    name = other or model.name
    with hub_errors.explained("model", name):
        own_revision = {"revision": "main"} if other else {}
        tokenizer = AutoTokenizer.from_pretrained(name, **{**options(model), **own_revision})
    # transformers invents an empty tokenizer for a folder that has none.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"model {name} has no usable tokenizer.json", "Name another with tokenizer_name_or_path.")
    new_tokens.add_listed(tokenizer, model)
    for key, token in (("eos_token", model.eos_token), ("pad_token", model.pad_token)):
        if token:
            if token not in tokenizer.get_vocab():
                hint = "Name a token that the model has, or list it in add_special_tokens too."
                raise InputError(f"{key} {token!r} is not in the vocabulary", hint)
            setattr(tokenizer, key, token)
    if tokenizer.eos_token is None:
        raise InputError(f"model {name} has no end-of-sequence token", "Name one with eos_token.")
    own_template = tokenizer.chat_template or _processors_template(model, tokenizer)
    tokenizer.chat_template = _chosen_template(model) or own_template or model.fallback_chat_template or None
    if model.learn_markers:
        prompt.match_special_tokens(tokenizer)
        new_tokens.add_markers(tokenizer, own_template)
    return tokenizer


def _processors_template(model: Model, tokenizer: Any) -> str:
    """Some models that read images keep theirs apart from the tokenizer. Runs from before new tokens did without."""
    if not (model.learn_markers and tokenizer.init_kwargs.get("processor_class")):
        return ""
    with hub_errors.explained("model", model.name):
        path = fetch(model, "chat_template.json")
        return str(json.loads(Path(path).read_bytes()).get("chat_template", "")) if path else ""


def _tokenizer_of_adapter(model: Model) -> str:
    """An adapter that goes on training may have new tokens. The launcher cannot look into one at a URI or on the Hub.

    Runs from before tokens could be added keep to their base's tokenizer.
    """
    if not (model.adapter and model.learn_markers) or (
        os.path.isabs(model.adapter) and not os.path.isdir(model.adapter)
    ):
        return ""
    has_own = fetch(dataclasses.replace(model, name=model.adapter, revision="main"), "tokenizer_config.json")
    return model.adapter if has_own else ""


def template_lender(model: Model) -> str:
    """The recipe has Jinja, or the Hub id of a model that lends its template."""
    return model.chat_template if re.fullmatch(r"[\w.-]+/[\w.-]+", model.chat_template) else ""


def _chosen_template(model: Model) -> Any:
    from transformers import AutoTokenizer

    if not (lender := template_lender(model)):
        return model.chat_template
    with hub_errors.explained("model", lender):
        template = AutoTokenizer.from_pretrained(lender, trust_remote_code=False).chat_template
    if not template:
        raise InputError(f"chat_template: {lender} has no chat template", "Name an instruction-tuned model.")
    return template


def fetch(model: Model, name: str) -> str | None:
    """The path of one of the model's files, downloaded if need be, or None if it has no such file."""
    from transformers.utils import cached_file

    with hub_errors.explained("model", model.name):
        path: str | None = cached_file(
            model.name, name, revision=model.revision, _raise_exceptions_for_missing_entries=False
        )
    return path


def weight_files(model: Model) -> list[str]:
    """The model's safetensors files."""
    if single := fetch(model, "model.safetensors"):
        return [single]
    with hub_errors.explained("model", model.name):
        index = fetch(model, "model.safetensors.index.json")
        names = sorted(set(json.loads(Path(index).read_text())["weight_map"].values())) if index else []
    return [path for name in names if (path := fetch(model, name))]
