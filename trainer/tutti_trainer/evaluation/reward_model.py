"""A sequence classifier as a reward."""

from functools import cached_property
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from tutti_trainer.model import precision
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.errors import InputError

_ROWS_AT_ONCE = 8


class RewardModel:
    """Its weights load when it is first asked."""

    def __init__(self, name: str, device: torch.device, *, trust_remote_code: bool) -> None:
        self._name, self._device, self._options = name, device, {"trust_remote_code": trust_remote_code}
        with hub_errors.explained("reward model", name):
            config = AutoConfig.from_pretrained(name, **self._options)
            self._tokenizer = AutoTokenizer.from_pretrained(name, **self._options)
        # transformers would give any other model a random head, and so random rewards.
        if config.num_labels != 1 or not any("SequenceClassification" in kind for kind in config.architectures or []):
            raise InputError(f"reward model {name} is not a sequence classifier with one output", "Name one that is.")

    @cached_property
    def _model(self) -> Any:
        dtype = precision.for_answering()[0] if self._device.type == "cuda" else torch.float32
        with hub_errors.explained("reward model", self._name):
            model = AutoModelForSequenceClassification.from_pretrained(self._name, dtype=dtype, **self._options)
        return model.to(self._device).eval()

    def _text(self, prompt: Any, completion: Any) -> str:
        if isinstance(prompt, str):
            return str(prompt + completion)
        return str(self._tokenizer.apply_chat_template(prompt + completion, tokenize=False))

    @torch.no_grad()
    def __call__(self, prompts: list[Any], completions: list[Any], **_: Any) -> list[float]:
        texts, scores = list(map(self._text, prompts, completions)), list[float]()
        # The classifier finds a text's last token by the pad token that its own config names.
        pad = self._model.config.get_text_config().pad_token_id
        size = _ROWS_AT_ONCE if pad is not None and pad == self._tokenizer.pad_token_id else 1
        for start in range(0, len(texts), size):
            heartbeat.beat(steady=False)
            options = {"padding": size > 1, "padding_side": "right", "add_special_tokens": False}
            inputs = self._tokenizer(texts[start : start + size], return_tensors="pt", **options)
            scores += self._model(**inputs.to(self._device)).logits[:, 0].float().tolist()
        return scores
