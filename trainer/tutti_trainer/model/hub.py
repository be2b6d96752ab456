"""Fetches a model's small files, and turns the Hub's refusals into plain words."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tutti_trainer.protocol.config import Model
from tutti_trainer.protocol.errors import InputError


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _explain(kind: str, name: str, error: Exception) -> InputError | None:
    # Matching on names spares importing each library whose errors may turn up.
    names = {base.__name__ for cause in _causes(error) for base in type(cause).__mro__}
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in _causes(error)}
    text = str(error)
    if "trust_remote_code" in text:
        return InputError(f"{kind} {name} brings its own Python code", "Read it, then set trust_remote_code: true.")
    if "GatedRepoError" in names or "gated" in text:
        page = f"https://huggingface.co/{'datasets/' if kind == 'data set' else ''}{name}"
        return InputError(f"{kind} {name} is gated", f"Accept its terms at {page}, then export HF_TOKEN.")
    if "RevisionNotFoundError" in names:
        return InputError(f"{kind} {name} has no such revision", "Check model_revision.")
    if names & {"RepositoryNotFoundError", "DatasetNotFoundError"} or statuses & {401, 403, 404}:
        hint = "Check the spelling. If it is private or gated, export an HF_TOKEN that may read it."
        return InputError(f"{kind} {name} was not found on the Hugging Face Hub, or you may not read it", hint)
    if names & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "ConnectionError", "TransportError"}:
        hint = "Check the name, the network, HF_ENDPOINT and HF_HUB_OFFLINE, or name a local folder."
        return InputError(f"{kind} {name} is not cached, and the Hugging Face Hub did not provide it", hint)
    if isinstance(error, OSError | ValueError) or "SafetensorError" in names:
        hint = "Check that the folder is whole." if os.path.isdir(name) else ""
        return InputError(f"{kind} {name} cannot be loaded: {text.strip().partition(chr(10))[0]}", hint)
    return None


@contextmanager
def explained(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise _explain(kind, name, error) or error from None


def options(model: Model) -> dict[str, Any]:
    # An explicit False keeps transformers from asking on stdin.
    return {"revision": model.revision, "trust_remote_code": model.trust_remote_code}


def load_config(model: Model) -> Any:
    from transformers import AutoConfig

    with explained("model", model.name):
        config = AutoConfig.from_pretrained(model.name, **options(model))
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL

    if config.model_type not in CAUSAL and "AutoModelForCausalLM" not in getattr(config, "auto_map", {}):
        raise InputError(f"model {model.name} is a {config.model_type}, not a causal language model", "Choose another.")
    return config


def load_tokenizer(model: Model) -> Any:
    from transformers import AutoTokenizer

    name = model.tokenizer or model.name
    with explained("model", name):
        own_revision = {"revision": "main"} if model.tokenizer else {}
        tokenizer = AutoTokenizer.from_pretrained(name, **{**options(model), **own_revision})
    # transformers invents an empty tokenizer for a folder that has none.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"model {name} has no usable tokenizer.json", "Name another with tokenizer_name_or_path.")
    for key, token in (("eos_token", model.eos_token), ("pad_token", model.pad_token)):
        if token:
            if token not in tokenizer.get_vocab():
                raise InputError(f"{key} {token!r} is not in the vocabulary", "Name a token that the model has.")
            setattr(tokenizer, key, token)
    if tokenizer.eos_token is None:
        raise InputError(f"model {name} has no end-of-sequence token", "Name one with eos_token.")
    if model.chat_template:
        tokenizer.chat_template = model.chat_template
    return tokenizer


def weight_files(model: Model) -> list[str]:
    """The model's safetensors files, downloaded if need be."""
    from transformers.utils import cached_file

    def fetch(name: str) -> Any:
        return cached_file(model.name, name, revision=model.revision, _raise_exceptions_for_missing_entries=False)

    with explained("model", model.name):
        if single := fetch("model.safetensors"):
            return [single]
        index = fetch("model.safetensors.index.json")
        names = sorted(set(json.loads(Path(index).read_text())["weight_map"].values())) if index else []
        return [path for name in names if (path := fetch(name))]
