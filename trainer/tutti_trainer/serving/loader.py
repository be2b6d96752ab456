"""Gives transformers' server a model as tutti loads it: adapter merged, with the template and stops of training."""

import copy
import dataclasses
import json
from pathlib import Path
from typing import Any

import jinja2
import transformers
from transformers import GenerationConfig
from transformers.cli.serving.model_manager import ModelLoader
from transformers.cli.serving.utils import get_response_template

from tutti_trainer.data import templates
from tutti_trainer.data.chat_template import ChatTemplate
from tutti_trainer.model import hub, precision, tuned
from tutti_trainer.model.stops import base_generation_config
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Model
from tutti_trainer.protocol.errors import InputError

_SAMPLING = ("do_sample", "temperature", "top_k", "top_p")


class Loader(ModelLoader):
    """It is copied into the model's own process. With no `folder` it loads the base model."""

    def __init__(self, base: Model, folder: str | None, spare_template: Any = None) -> None:
        super().__init__()
        self._base, self._folder = base, folder
        self._own = tuned.in_folder(base, folder) if folder else base
        self.is_adapter = bool(folder and Path(folder, "adapter_config.json").exists())
        self._config = hub.load_config(base if self.is_adapter else self._own)
        has_tokenizer = not self.is_adapter or Path(self._own.name, "tokenizer_config.json").exists()
        self._words = self._own if has_tokenizer else base
        template = hub.load_tokenizer(self._words).chat_template
        # A result's template has the recipe's system prompt and variables already. The base gets them for comparison.
        self.template = (template if folder else templates.with_defaults(template, base)) or spare_template
        self._parser_fits = not self.template or _parser_fits(self._tokenizer(), self._config)
        self._generation = self._generation_config()

    def _generation_config(self) -> Any:
        """The sampling defaults without penalties, which would bend a taught answer, and every known stop token."""
        tokenizer = self.load_processor("")
        has_own = not self.is_adapter or Path(self._own.name, "generation_config.json").exists()
        saved = base_generation_config(self._own if has_own else self._base, self._config)
        own = saved.eos_token_id if isinstance(saved.eos_token_id, list) else [saved.eos_token_id]
        stops = [*own, tokenizer.eos_token_id, _end_of_turn(tokenizer)]
        stops = [token for token in dict.fromkeys(stops) if token is not None]
        sampling = {name: getattr(saved, name) for name in _SAMPLING} if saved.do_sample else {"do_sample": False}
        return GenerationConfig(eos_token_id=stops, pad_token_id=stops[0], use_cache=True, **sampling)

    def load_config(self, model_id: str) -> tuple[Any, Any]:
        config = copy.copy(self._config)
        if not self._parser_fits:
            # Where the tokenizer has no parser, the server picks one by this.
            config.model_type = ""
        return config, self._generation

    def _tokenizer(self) -> Any:
        tokenizer = hub.load_tokenizer(self._words)
        tokenizer.chat_template = self.template
        return tokenizer

    def load_processor(self, model_id: str) -> Any:
        tokenizer = self._tokenizer()
        if not self._parser_fits:
            tokenizer.response_template = None
        # These would be given to the model, and GPT-2 adds them to its input.
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
        return tokenizer

    def load_model_and_processor(self, model_id: str, on_progress: Any = None) -> tuple[Any, Any]:
        transformers.logging.set_verbosity_error()
        model = tuned.load(self._base, self._folder, *precision.for_answering()).eval()
        model.generation_config = self._generation
        return model, self.load_processor(model_id)


def _parser_fits(tokenizer: Any, config: Any) -> bool:
    """The parser of a family's answers looks for that family's marks, and without them answers with the prompt too."""
    parser, question = get_response_template(tokenizer, config), "a probing question"
    if parser is None:
        return True
    try:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return question not in str(tokenizer.parse_response("an answer", parser, prefix=prompt))
    except (jinja2.TemplateError, ValueError):
        return True


def _end_of_turn(tokenizer: Any) -> int | None:
    """Other trainers save a template, but not the token that ends its answers."""
    try:
        return tokenizer.get_vocab().get(ChatTemplate(tokenizer).terminator) if tokenizer.chat_template else None
    except InputError:
        return None


def loaders(request: dict[str, Any]) -> dict[str, Loader]:
    """By the name that clients ask for: the tuned model, and after it the base model if that is known."""
    name, folder = request["name"], request["folder"]
    if not any(Path(folder, file).exists() for file in ("config.json", "adapter_config.json")):
        raise InputError(f"{folder} holds no model", "Name a folder with config.json or adapter_config.json.")
    base = Model(**request["base"])
    adapter = Path(folder, "adapter_config.json")
    if not base.name and adapter.exists():
        settings = json.loads(adapter.read_text(encoding="utf-8-sig"))
        revision = settings.get("revision") or "main"
        base = dataclasses.replace(base, name=settings["base_model_name_or_path"], revision=revision)
    found = {name: Loader(base, folder)}
    if not found[name].template:
        events.notice("the model has no chat template, so only /v1/completions works")
    if base.name:
        try:
            found[f"{name}-base"] = Loader(base, None, found[name].template)
        except InputError as error:
            events.notice(f"the base model is not served: {error.message}")
    return found
