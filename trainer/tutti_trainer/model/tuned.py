"""The one loader of a model that answers: its config, tokenizer, stop tokens, and weights as they trained."""

import dataclasses
import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from tutti_trainer.data.chat import templates
from tutti_trainer.data.chat.chat_template import ChatTemplate
from tutti_trainer.data.scored_texts import pad_id
from tutti_trainer.model import (
    adapter,
    base,
    classifier,
    folding,
    hub,
    identity,
    precision,
    quantised,
    stops,
    vocabulary,
)
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

_ADAPTER_CONFIG = "adapter_config.json"


def named(name: str, *, revision: str = "main", trust_remote_code: bool = False) -> Model:
    """A model of which nothing is known but its folder or Hub id."""
    unset: dict[str, Any] = dict.fromkeys(("tokenizer", "attention", "chat_template", "eos_token", "pad_token"), "")
    plain: dict[str, Any] = {"dtype": "auto", "bits": 0, "quant_type": "nf4", "double_quant": False}
    return Model(name=name, revision=revision, trust_remote_code=trust_remote_code, **unset, **plain)


def describe(given: Model, folder: str | None = None, *, any_base: bool = False) -> "TunedModel":
    """The model or adapter in `folder`, whose base is `given`. If `given` has no name, an adapter names its own.

    Without a folder, `given` is the model itself: a folder, or the Hub id of a whole model.
    With `any_base` the user has named the base, and may mean another than the adapter's own.
    """
    if not folder:
        if not Path(given.name, _ADAPTER_CONFIG).exists():
            return TunedModel(given, None)
        folder, given = given.name, dataclasses.replace(given, name="", origin="")
    if Path(folder, _ADAPTER_CONFIG).exists():
        given = given if given.name else _base_named_by(folder, given)
    elif not Path(folder, "config.json").exists():
        raise InputError(f"{folder} holds no model", f"Name a folder with config.json or {_ADAPTER_CONFIG}.")
    return TunedModel(quantised.as_recorded(base_of(given, folder), identity.record_of(folder)), folder, any_base)


def _base_named_by(folder: str, given: Model) -> Model:
    with hub_errors.explained("adapter", folder):
        settings = json.loads(Path(folder, _ADAPTER_CONFIG).read_text(encoding="utf-8-sig"))
    if not (name := settings.get("base_model_name_or_path")):
        raise InputError(f"the adapter in {folder} names no base model", "Give it with --base-model.")
    if (name.startswith(("/", ".")) or "://" in name) and not os.path.exists(name):
        message = f"the adapter's base model, {name}, is not on this machine"
        raise InputError(message, "Give its folder or Hub id with --base-model.")
    return dataclasses.replace(given, name=name, revision=settings.get("revision") or "main")


@dataclasses.dataclass(frozen=True)
class TunedModel:
    """Made by `describe`. It reads files only when asked, and can be compared and sent to other ranks."""

    # At the commit that trained, and quantised as it was then. It has no name if a whole model's base is unknown.
    base: Model
    # None for the base model itself.
    folder: str | None
    any_base: bool = False
    # Of a base model: the result that it is compared with.
    result: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TunedModel, (self.base, self.folder, self.any_base, self.result)

    @property
    def is_adapter(self) -> bool:
        return self.folder is not None and Path(self.folder, _ADAPTER_CONFIG).exists()

    def untuned(self) -> "TunedModel | None":
        """The model as training began with it, quantised likewise, or None if that is unknown."""
        if not self.folder or self.base.name in ("", self.folder):
            return None
        return TunedModel(self.base, None, self.any_base, self.folder)

    def source_of(self, file: str) -> Model:
        """Where one of the model's files is. Other trainers leave some of an adapter's with its base."""
        if not self.folder or (self.is_adapter and not Path(self.folder, file).exists()):
            return self.base
        return in_folder(self.base, self.folder)

    @property
    def stored(self) -> Model:
        """Where the whole weights are: an adapter's base, or else the model itself."""
        return in_folder(self.base, self.folder) if self.folder and not self.is_adapter else self.base

    @cached_property
    def is_classifier(self) -> bool:
        """Whether it scores texts with a head, as a reward model does too, and writes none."""
        if self.is_adapter and classifier.is_adapter_of_one(str(self.folder)):
            return True
        return classifier.is_classifier(hub.load_config(self.stored))

    def for_writing(self) -> "TunedModel":
        """Itself, for a command that needs a language model."""
        if self.is_classifier:
            message = f"{self.folder or self.base.name} is a classifier or a reward model, and writes no answers"
            raise InputError(message, "Use `tutti predict`, or transformers' AutoModelForSequenceClassification.")
        return self

    def stored_config(self) -> Any:
        """A new copy each time, since loading changes it. A classifier's adapter adds its head."""
        config = hub.load_config(self.stored)
        if self.is_adapter and self.is_classifier:
            classifier.configure(config, classifier.labels_of_adapter(str(self.folder)), pad_id(self.tokenizer))
        return config

    @cached_property
    def config(self) -> Any:
        """As it is stored, but with a row for each new token."""
        config = self.stored_config()
        text = config.get_text_config()
        may_grow = self.is_adapter or not self.folder
        # Gemma 3's own tokenizer is longer than its embeddings.
        if may_grow and len(self.tokenizer) > text.vocab_size and self._has_new_tokens():
            text.vocab_size = len(self.tokenizer)
        return config

    def _has_new_tokens(self) -> bool:
        bare = named(self.base.name, revision=self.base.revision, trust_remote_code=self.base.trust_remote_code)
        with suppress(InputError):
            return len(self.tokenizer) > len(hub.load_tokenizer(bare))
        return True

    @cached_property
    def tokenizer(self) -> Any:
        """With the chat template that the model is to be prompted by, or None for that."""
        source = self.source_of("tokenizer_config.json")
        tokenizer = hub.load_tokenizer(source)
        if source is self.base:
            # A result's template has the recipe's system prompt and variables already.
            tokenizer.chat_template = templates.with_defaults(tokenizer.chat_template, self.base)
        if self.result:
            trained = TunedModel(self.base, self.result).tokenizer
            template = tokenizer.chat_template or trained.chat_template
            if len(trained) > len(tokenizer) and tokenizer.get_vocab().items() <= trained.get_vocab().items():
                tokenizer = trained
            tokenizer.chat_template = template
        return tokenizer

    @cached_property
    def generation(self) -> Any:
        """The saved GenerationConfig, whose `eos_token_id` lists every token that ends an answer."""
        tokenizer = self.tokenizer
        saved = stops.base_generation_config(self.source_of("generation_config.json"), self.config)
        ends = [*stops.listed_in(saved), tokenizer.eos_token_id]
        # Other trainers save a template, but not the token that ends its answers.
        with suppress(InputError):
            if tokenizer.chat_template:
                ends.append(tokenizer.get_vocab().get(ChatTemplate(tokenizer).terminator))
        return stops.stopping_at(saved, ends, tokenizer)

    @property
    def stops(self) -> list[int]:
        return list(self.generation.eos_token_id)

    def load(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Any:
        """A transformers model, by default in this machine's format for answering.

        An adapter is merged in, unless the base stays quantised: merging would then quantise the sum anew.
        """
        model = self.load_unmerged(dtype, device)
        if not self.is_adapter:
            return model
        return (model.get_base_model() if base.is_quantised(model.config) else folding.fold_all(model)).eval()

    def load_unmerged(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Any:
        """For an adapter it is peft's wrapper."""
        return self.add_what_trained(self.load_stored(dtype, device))

    def add_what_trained(self, model: Any) -> Any:
        """Gives the stored weights their adapter and their rows for new tokens, in place."""
        if self.folder and self.is_adapter:
            self.check_base()
            model = adapter.load(model, self.folder, trainable=False)
        elif not self.folder:
            if self.result:
                vocabulary.grow_base(model, self.result)
            # Other trainers' results, and a run without a result yet, do not list their new tokens.
            vocabulary.grow(model, self.config.get_text_config().vocab_size)
        return model.eval()

    def load_stored(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Any:
        """Without an adapter, and without rows for new tokens."""
        usual_dtype, usual_device = precision.for_answering()
        return self.with_stops(self._read_weights(dtype or usual_dtype, device or usual_device))

    def with_stops(self, model: Any) -> Any:
        # Without the saved penalties, which would bend a taught answer.
        ends = {"eos_token_id": self.stops, "pad_token_id": self.generation.pad_token_id}
        model.generation_config = transformers.GenerationConfig(**ends)
        return model

    def _read_weights(self, dtype: torch.dtype, device: torch.device) -> Any:
        spec, config = self.stored, self.stored_config()
        method = quantised.stored_method(config)
        if method == "bitsandbytes" or (spec.bits and not method):
            return quantised.load(spec, config, dtype, device)
        return base.load(base.unquantised(spec), config, dtype, device, dtype)

    def check_base(self) -> None:
        """For an adapter, once its base's files are here."""
        folder, name = str(self.folder), self.base.origin or self.base.name
        if not self.any_base:
            identity.check_base_of(folder, self.base)
        elif not identity.is_base_of(folder, self.base):
            events.notice(f"the weights of {name} are not those that the adapter was trained on")

    def on_unquantised_base(self) -> "TunedModel":
        """The same adapter on weights that it has not trained on, for a user who asks for that."""
        if method := quantised.stored_method(self.config):
            message = f"--unquantized-base: {self.base.origin or self.base.name} is itself stored in {method}"
            raise InputError(message, "Leave the flag out.")
        return dataclasses.replace(self, base=base.unquantised(self.base))


def in_folder(original: Model, folder: str) -> Model:
    unset: dict[str, Any] = {"tokenizer": "", "chat_template": "", "bits": 0, "learn_markers": False}
    return dataclasses.replace(original, name=folder, revision="main", **unset)


def base_of(original: Model, folder: str) -> Model:
    """The base model at the commit that the result in `folder` was trained on, wherever its branch is now."""
    if hub.template_lender(original) and Path(folder, "tokenizer_config.json").exists():
        # The lender may have changed or be out of reach, and its markers decided the ids of new tokens.
        original = dataclasses.replace(original, tokenizer=folder, chat_template="")
    then = identity.recorded_base(folder)
    pinned = then.get("name") == original.name and then.get("commit")
    return dataclasses.replace(original, revision=pinned) if pinned else original
