"""Loads the models of a server as tutti trained them: with their adapter, template and stop tokens."""

import os
import re
from contextlib import suppress
from typing import Any

import transformers

from tutti_trainer.data.chat import answer
from tutti_trainer.data.chat.chat_template import special_tokens
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.images.sources import Access
from tutti_trainer.generation.sampling import TOP_K, Sampling
from tutti_trainer.model import tuned
from tutti_trainer.model.tuned_images import processor_of
from tutti_trainer.serving import shared_base
from tutti_trainer.serving.gate import IMAGE_URLS_VARIABLE
from tutti_trainer.serving.grammar import Vocabulary
from tutti_trainer.serving.worker import Worker
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import InputError

# The base model is loaded for its first request, and gives its memory back after this long without one.
_BASE_IDLE_SECONDS = 600


class Served:
    """All of a model but its weights, which `worker` has."""

    def __init__(self, model: tuned.TunedModel, worker: Worker, adapter: str | None = None) -> None:
        self.worker, self.adapter = worker, adapter
        config = model.config
        self.context = longest_context(config)
        self.tokenizer = tokenizer = model.tokenizer
        self.prompter = Prompter(
            tokenizer, processor=processor_of(model, Access(web=bool(os.environ.get(IMAGE_URLS_VARIABLE))))
        )
        template = None
        with suppress(InputError):
            template = self.prompter.template if tokenizer.chat_template else None

        saved, self.stops = model.generation, model.stops
        # Without its penalties, which would bend a taught answer.
        self.sampling = Sampling(0, TOP_K, 1)
        if saved.do_sample:
            top_k = TOP_K if saved.top_k is None else saved.top_k
            self.sampling = Sampling(1 if saved.temperature is None else saved.temperature, top_k, saved.top_p or 1)
        self.vocabulary = Vocabulary(tokenizer, config.get_text_config().vocab_size, self.stops)
        self.specials = re.compile("|".join(map(re.escape, special_tokens(tokenizer))))
        self.form = answer.form_of(template, tokenizer, self.stops)


def load(request: dict[str, Any]) -> dict[str, Served]:
    """By the name that clients ask for: the tuned models, and after them the base model if that is known."""
    transformers.logging.set_verbosity_error()
    name, given, any_base = request["name"], Model(**request["base"]), request.get("any_base", False)
    first = tuned.describe(given, request["folder"], any_base=any_base).for_writing()
    if request.get("sampler"):
        worker = Worker(lambda: shared_base.awaiting_adapters(first.load_stored()))
        worker.preload()
        return {name: Served(first, worker)}
    untuned = first.untuned()
    if others := request.get("others"):
        described = {name: first} | {
            o["name"]: tuned.describe(given, o["folder"], any_base=any_base).for_writing() for o in others
        }
        # peft takes no dot in an adapter's name.
        adapters = {f"adapter{number}": model for number, model in enumerate(described.values())}
        worker = Worker(lambda: shared_base.load(adapters))
        models = {own: Served(described[own], worker, key) for own, key in zip(described, adapters, strict=True)}
    else:
        # Merged, which is faster than an adapter beside the weights.
        worker = Worker(first.load)
        models = {name: Served(first, worker)}
    if not first.tokenizer.chat_template:
        events.notice("the model has no chat template, so only /v1/completions works")
    if untuned:
        try:
            models[f"{name}-base"] = Served(untuned, worker if others else Worker(untuned.load, _BASE_IDLE_SECONDS))
        except InputError as error:
            events.notice(f"the base model is not served: {error.message}")
    worker.preload()
    return models
