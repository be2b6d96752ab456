"""A sequence classifier as a reward: a whole model, or the adapter of a reward run."""

from functools import cached_property
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.evaluation.classifiers import scores_of
from tutti_trainer.model import classifier, identity, precision, tuned
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.errors import InputError


class RewardModel:
    """Its weights load when it is first asked."""

    def __init__(self, name: str, device: torch.device, *, trust_remote_code: bool) -> None:
        self._name, self._device, self._options = name, device, {"trust_remote_code": trust_remote_code}
        self._tuned = tuned.describe(tuned.named(name, trust_remote_code=trust_remote_code))
        with hub_errors.explained("reward model", name):
            # A whole model may be an encoder, which tutti's own loader does not take.
            is_adapter = self._tuned.is_adapter
            config = self._tuned.config if is_adapter else AutoConfig.from_pretrained(name, **self._options)
            self._tokenizer = (
                self._tuned.tokenizer if is_adapter else AutoTokenizer.from_pretrained(name, **self._options)
            )
        # transformers would give any other model a random head, and so random rewards.
        if config.num_labels != 1 or not classifier.is_classifier(config):
            raise InputError(f"reward model {name} is not a sequence classifier with one output", "Name one that is.")
        record = identity.record_of(name)
        self._as_trained = record.get("data", {}).get("objective") == "reward"
        self._adds_bos = self._as_trained and record["recipe"]["data"]["add_bos"]

    @cached_property
    def _model(self) -> Any:
        dtype = precision.for_answering()[0] if self._device.type == "cuda" else torch.float32
        if self._tuned.is_adapter:
            return self._tuned.load(dtype, self._device)
        with hub_errors.explained("reward model", self._name):
            model = AutoModelForSequenceClassification.from_pretrained(self._name, dtype=dtype, **self._options)
        return model.to(self._device).eval()

    def _text(self, prompt: Any, completion: Any) -> str:
        if not isinstance(prompt, str):
            return str(self._tokenizer.apply_chat_template(prompt + completion, tokenize=False))
        # TRL gives plain text no start or end token here, although its reward trainer does.
        start = Prompter(self._tokenizer).start(prompt) if self._adds_bos else ""
        return str(start + prompt + completion + (self._tokenizer.eos_token if self._as_trained else ""))

    def __call__(self, prompts: list[Any], completions: list[Any], **_: Any) -> list[float]:
        texts = self._tokenizer(list(map(self._text, prompts, completions)), add_special_tokens=False)["input_ids"]
        return [reward for (reward,) in scores_of(self._model, texts)]
