"""Drives llama.cpp's own converter, and gives its file the template, first token and stop tokens of training."""

import copy
import dataclasses
import json
import logging
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import conversion
import gguf
import torch

from tutti_trainer.data.image_families.family import Family
from tutti_trainer.data.images.processor import JOINT_FILE, OWN_FILE
from tutti_trainer.model import architectures, base, hub, precision
from tutti_trainer.model.tuned import TunedModel
from tutti_trainer.shipping import gguf_config, merging
from tutti_trainer.shipping.gguf_tokenizer import GgufTokenizer
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError

_TYPES = {"f32": "ALL_F32", "f16": "MOSTLY_F16", "bf16": "MOSTLY_BF16", "q8_0": "MOSTLY_Q8_0"}
_REMEDY = "Export it with --merge, and serve that with transformers or vLLM."
_LATER = f"{_REMEDY} Or set TUTTI_LLAMA_CPP to a built checkout of a llama.cpp that knows it."
# transformers now saves these without the level `vision_model`, which the converter expects.
_FLATTENED_TOWERS = ("siglip_vision_model", "clip_vision_model")
_read_settings = conversion.ModelBase.load_hparams
# Qwen's layers for speculative decoding never train, and a full result has none.
conversion.ModelBase.no_mtp = True


class Conversion:
    """Converts one model. `scratch` is an empty folder, in which the converter's input is put together."""

    def __init__(self, model: TunedModel, scratch: Path, *, unquantised_base: bool = False) -> None:
        self.model = model.on_unquantised_base() if unquantised_base else model
        self._scratch, self._unquantised_base = scratch, unquantised_base
        self.words = GgufTokenizer(model.tokenizer, model.stops, model.config.model_type)
        self.sampling = _sampling(model.generation)

    def write(self, file: Path, kind: str, name: str, *, with_projector: bool = False) -> str:
        """Returns llama.cpp's name for the architecture."""
        self.words.spaces_images = with_projector and self.model.config.model_type == "gemma3"
        self._check_support()
        if architectures.is_multimodal(self.model.config) and not with_projector:
            events.notice("the GGUF has the text model, and not the parts that read images or sound")
        self._gather_weights()
        # The converter copies these into the file, where a base model's repetition penalty would alter answers.
        sampling = self.sampling if self.model.generation.do_sample else {}
        (self._scratch / "generation_config.json").write_text(json.dumps(sampling))
        events.phase("Converting to GGUF")
        return self._convert(file, kind, self.words.model_name(name))

    @torch.inference_mode()
    def write_projector(self, file: Path, kind: str, name: str, family: Family) -> None:
        """After `write`. This is the second file, with the tower too."""
        events.phase("Converting the vision tower")
        (self._scratch / JOINT_FILE).unlink(missing_ok=True)
        settings = _read_settings(self._scratch, False)
        of_images = gguf_config.of_images(family.image_processor.to_dict(), settings)
        (self._scratch / OWN_FILE).write_text(json.dumps(of_images))
        conversion.ModelBase.load_hparams = staticmethod(lambda *_, **__: copy.deepcopy(settings))
        try:
            architecture = conversion.get_model_architecture(settings, conversion.ModelType.MMPROJ)
            make = conversion.get_model_class(architecture, mmproj=True)
            converter = make(self._scratch, gguf.LlamaFileType[_TYPES[kind]], file, model_name=name)
            if settings["vision_config"].get("model_type") in _FLATTENED_TOWERS:
                renamed = ((_as_published(own), get) for own, get in converter.model_tensors.items())
                converter.model_tensors = {own: get for own, get in renamed if ".vision_model.head." not in own}
            converter.write()
        except (NotImplementedError, ValueError, LookupError, AssertionError) as error:
            raise InputError(f"llama.cpp cannot convert this model's vision tower: {error!r}", _LATER) from None

    def _check_support(self) -> None:
        """Needs only the config and the tokenizer, so it comes before any weight is read."""
        config = copy.deepcopy(self.model.config)
        if not config.architectures:
            skeleton = base.skeleton(self.model.stored, config, precision.stored_dtype(config))
            config.architectures = [type(skeleton).__name__]
        config.save_pretrained(self._scratch)
        self._save_tokenizer()
        converter = self._converter(self._scratch / "unused.gguf", "f16", "unused")
        try:
            self._read_vocabulary(converter, converter.set_vocab)
        except (NotImplementedError, FileNotFoundError, TypeError, ValueError) as error:
            raise InputError(f"llama.cpp does not know this model's tokenizer ({error})", _LATER) from None

    def _read_vocabulary(self, converter: Any, set_vocab: Callable[[], None]) -> None:
        # The converter fails on tokens that have no embedding. They are cut off afterwards.
        converter.hparams["vocab_size"] = max(converter.hparams.get("vocab_size") or 0, len(self.model.tokenizer))
        set_vocab()

    def _save_tokenizer(self) -> None:
        self.words.save(self._scratch)
        # Results of earlier releases and of other trainers lack this file.
        origin = self.model.base
        if origin.tokenizer:
            origin = dataclasses.replace(origin, name=origin.tokenizer, revision="main")
        own = self.model.source_of("tokenizer_config.json")
        for source in (own, origin) if _is_sentencepiece(self.model.tokenizer) else ():
            if source.name and (pieces := hub.fetch(source, "tokenizer.model")):
                shutil.copyfile(pieces, self._scratch / "tokenizer.model")
                break

    def _gather_weights(self) -> None:
        model = self.model
        if model.folder and model.is_adapter:
            events.phase("Merging the adapter")
            merging.merge(model.base, model.folder, self._scratch, unquantised_base=self._unquantised_base)
            self._save_tokenizer()
            return
        for file in Path(model.stored.name).resolve().glob("model*.safetensors*"):
            (self._scratch / file.name).symlink_to(file)

    def _converter(self, file: Path, kind: str, name: str) -> Any:
        # The converter would log every tensor.
        logging.disable(logging.WARNING)
        if not self.model.base.trust_remote_code:
            # Nemotron's converter would run the code that these name, without asking.
            for path in (self._scratch / "config.json", self._scratch / "tokenizer_config.json"):
                path.write_text(json.dumps({k: v for k, v in json.loads(path.read_bytes()).items() if k != "auto_map"}))
        settings = _read_settings(self._scratch, False)
        gguf_config.restate(settings)
        # Some converters read the config again by themselves.
        conversion.ModelBase.load_hparams = staticmethod(lambda *_, **__: copy.deepcopy(settings))
        architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
        try:
            make = conversion.get_model_class(architecture)
        except NotImplementedError:
            raise InputError(f"llama.cpp cannot convert the architecture {architecture}", _LATER) from None
        converter = make(self._scratch, gguf.LlamaFileType[_TYPES[kind]], file, model_name=name, hparams=settings)
        # Mistral 3's hands everything to an inner converter.
        converter = getattr(converter, "impl", converter)
        if converter.model_arch == gguf.MODEL_ARCH.PHI3 and not (self._scratch / "tokenizer.model").exists():
            # It would know Phi-4's tokenizer by a class name that transformers no longer saves.
            converter.set_vocab = converter._set_vocab_gpt2
        if converter.model_arch == gguf.MODEL_ARCH.QWEN3VLMOE:
            _take_either_layout_of_experts(converter, settings["text_config"])
        by_hash = converter.get_vocab_base_pre

        def pre_tokenizer(tokenizer: Any) -> str:
            try:
                return str(by_hash(tokenizer))
            except NotImplementedError:
                if known := self.words.pre_tokenizer():
                    return known
                raise

        converter.get_vocab_base_pre = pre_tokenizer
        return converter

    @torch.inference_mode()
    def _convert(self, file: Path, kind: str, name: str) -> str:
        converter = self._converter(file, kind, name)
        own_vocabulary, writer = converter.set_vocab, converter.gguf_writer
        untied = _read_settings(self._scratch, False).get("tie_word_embeddings") is False

        # The converter calls this once it has listed the tensors, and before it writes any.
        def set_vocab() -> None:
            tensors = writer.tensors[0]
            if untied and "output.weight" not in tensors:
                raise InputError(
                    f"llama.cpp has no output head of its own for a {writer.arch} model, and this one's is no longer "
                    "its embeddings, so the GGUF would not answer as it does",
                    f"{_REMEDY} Or train again, without lm_head and embed_tokens among the adapter's modules.",
                )
            self._read_vocabulary(converter, own_vocabulary)
            self.words.write(writer, tensors["token_embd.weight"].shape[0])

        converter.set_vocab = set_vocab
        try:
            converter.write()
        except (NotImplementedError, ValueError, LookupError, AssertionError) as error:
            raise InputError(f"llama.cpp cannot convert these weights: {error!r}", _LATER) from None
        return str(writer.arch)


def _as_published(name: str) -> str:
    return re.sub(r"^vision_tower\.(?!vision_model\.)", "vision_tower.vision_model.", name)


def _is_sentencepiece(tokenizer: Any) -> bool:
    return any(token.startswith("▁") for token in tokenizer.tokenize("a b"))


def _sampling(generation: Any) -> dict[str, float]:
    if not generation.do_sample:
        return {"temperature": 0}
    given = {name: getattr(generation, name) for name in ("temperature", "top_k", "top_p")}
    return {name: value for name, value in given.items() if value is not None}


def _take_either_layout_of_experts(converter: Any, text: dict[str, Any]) -> None:
    """The converter expects Qwen3-VL's experts transposed, as published, and transformers does not save them so."""
    hidden, inner, convert = text["hidden_size"], text["moe_intermediate_size"], converter.modify_tensors
    as_saved = {"gate_up_proj": (2 * inner, hidden), "down_proj": (hidden, inner)}

    def modify_tensors(tensor: torch.Tensor, name: str, layer: int | None) -> Any:
        is_as_saved = tuple(tensor.shape[1:]) == as_saved.get(name.removesuffix(".weight").rpartition(".experts.")[2])
        return convert(tensor.permute(0, 2, 1) if is_as_saved else tensor, name, layer)

    converter.modify_tensors = modify_tensors
