"""Drives llama.cpp's own converter, and gives its file the template, first token and stop tokens of training."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

import conversion
import gguf
import torch

from tutti_trainer.model import hub
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

_TYPES = {"f32": "ALL_F32", "f16": "MOSTLY_F16", "bf16": "MOSTLY_BF16", "q8_0": "MOSTLY_Q8_0"}
_QUESTION = [{"role": "user", "content": "?"}]
_REMEDY = "Export it with --merge, and serve that with transformers or vLLM."


def adds_bos(tokenizer: Any) -> bool:
    """llama.cpp adds a first token if the file says so. It must do that only where training had one."""
    by_itself = tokenizer.bos_token_id is not None and tokenizer("?")["input_ids"][0] == tokenizer.bos_token_id
    return by_itself and (not tokenizer.chat_template or _prompt(tokenizer).startswith(tokenizer.bos_token))


def _prompt(tokenizer: Any, **variables: Any) -> str:
    return str(tokenizer.apply_chat_template(_QUESTION, add_generation_prompt=True, tokenize=False, **variables))


def _template(tokenizer: Any) -> str:
    """llama.cpp turns thinking on unless it is told otherwise, whatever the template's own default is."""
    thinks = _prompt(tokenizer) == _prompt(tokenizer, enable_thinking=True)
    return ("" if thinks else "{% set enable_thinking = false %}") + str(tokenizer.get_chat_template())


def write_vocabulary(tokenizer: Any, base: Model, folder: Path) -> None:
    """The converter reads two things that transformers no longer saves."""
    tokenizer.save_pretrained(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    added = tokenizer.added_tokens_decoder.items()
    settings["added_tokens_decoder"] = {number: {"content": t.content, "special": t.special} for number, t in added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if not (folder / "tokenizer.model").exists() and (pieces := hub.fetch(base, "tokenizer.model")):
        shutil.copyfile(pieces, folder / "tokenizer.model")


def _converter(folder: Path, kind: str, file: Path, name: str) -> Any:
    # The converter would log every tensor.
    logging.disable(logging.WARNING)
    settings = conversion.ModelBase.load_hparams(folder, False)
    architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    try:
        converter = conversion.get_model_class(architecture)
    except NotImplementedError:
        raise InputError(f"llama.cpp cannot convert the architecture {architecture}", _REMEDY) from None
    return converter(folder, gguf.LlamaFileType[_TYPES[kind]], file, model_name=name)


def check_support(folder: Path) -> None:
    """Needs only the config and the tokenizer, so it comes before any weight is read."""
    converter = _converter(folder, "f16", folder / "unused.gguf", "unused")
    try:
        converter.set_vocab()
    except (NotImplementedError, FileNotFoundError) as error:
        raise InputError(f"llama.cpp does not know this model's tokenizer ({error})", _REMEDY) from None


@torch.inference_mode()
def convert(folder: Path, kind: str, file: Path, name: str, tokenizer: Any, stops: list[int]) -> None:
    converter = _converter(folder, kind, file, name)
    own_vocabulary, writer = converter.set_vocab, converter.gguf_writer

    def set_vocab() -> None:
        own_vocabulary()
        writer.add_add_bos_token(adds_bos(tokenizer))
        writer.add_add_eos_token(False)
        # GGUF has three places for a stop token. The converter would fill one, often with the base model's.
        places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for place, token in zip(places, stops, strict=False):
            place(token)
        if tokenizer.chat_template:
            writer.add_chat_template(_template(tokenizer))

    converter.set_vocab = set_vocab
    try:
        converter.write()
    except (NotImplementedError, ValueError, LookupError) as error:
        raise InputError(f"llama.cpp cannot convert these weights: {error}", _REMEDY) from None
