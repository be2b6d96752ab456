"""Copies into a result the files of its base model that transformers does not save, and that other programs need."""

import dataclasses
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tutti_trainer.data.images import processor
from tutti_trainer.model import architectures, hub
from tutti_trainer.spec.config import Model

# llama.cpp's converter and Ollama read a SentencePiece or tiktoken vocabulary from these, and not from tokenizer.json.
_VOCABULARY_ENDINGS = (".model", ".tiktoken")
# Without these, servers refuse a multimodal model. Loading them would take the libraries for images.
PROCESSORS = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


def copy(base: Model, config: Any, tokenizer: Any, folder: Path) -> list[str]:
    """For after the config and the tokenizer are saved. Returns the names of the files that it has written."""
    words = dataclasses.replace(base, name=base.tokenizer, revision="main") if base.tokenizer else base
    vocabularies = {"tokenizer.model", *tokenizer.vocab_files_names.values()}
    names = [name for name in sorted(vocabularies) if name.endswith(_VOCABULARY_ENDINGS) and _copy(words, name, folder)]
    if architectures.is_multimodal(config) or base.trust_remote_code:
        names += _copy_processor(base, config, folder)
    names += _copy_code(words, ["tokenizer_config.json"], folder)
    # An adapter has no config.json, so one beside it is the user's.
    own = [] if (folder / "adapter_config.json").exists() else ["config.json"]
    return names + _copy_code(base, [*own, *PROCESSORS], folder)


def _copy(source: Model, name: str, folder: Path) -> bool:
    path = hub.fetch(source, name)
    if path and Path(path).absolute() != (folder / name).absolute():
        shutil.copyfile(path, folder / name)
    return path is not None


def _copy_processor(base: Model, config: Any, folder: Path) -> Iterator[str]:
    with_limit = processor.files_of(base, config)
    for name in PROCESSORS:
        if not (folder / name).exists() and (path := hub.fetch(base, name)):
            settings = with_limit.get(name) or json.loads(Path(path).read_text(encoding="utf-8"))
            # The processor's template would override the one that the model was trained with.
            settings.pop("chat_template", None)
            (folder / name).write_text(json.dumps(settings, indent=2))
            yield name


def _copy_code(source: Model, configs: list[str], folder: Path) -> list[str]:
    """The modules that the configs' `auto_map` names, and what those import. Nothing here runs them."""
    from transformers.dynamic_module_utils import get_relative_imports

    maps = [json.loads((folder / name).read_bytes()).get("auto_map") for name in configs if (folder / name).exists()]
    # A class of another repository is written OWNER/NAME--MODULE.CLASS, and is loaded from there.
    waiting, copied = re.findall(r'"(\w+)\.\w+"', json.dumps(maps)), []
    while waiting:
        module = waiting.pop()
        if module.isidentifier() and f"{module}.py" not in copied and _copy(source, f"{module}.py", folder):
            copied.append(f"{module}.py")
            waiting += get_relative_imports(folder / copied[-1])
    return copied
