"""Sets a GGUF's tokenizer and chat template so that llama.cpp makes the tokens of training."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
from transformers.models.qwen2 import tokenization_qwen2
from transformers.models.qwen3_5 import tokenization_qwen3_5

from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.spec.errors import InputError

_QUESTION = [{"role": "user", "content": "?"}]
_PRE_TOKENIZERS = {tokenization_qwen2.PRETOKENIZE_REGEX: "qwen2", tokenization_qwen3_5.PRETOKENIZE_REGEX: "qwen35"}
_KEYS = gguf.Keys.Tokenizer
# llama.cpp strips the space after special tokens if a model's name has this, as Phi-3's tokenizer does.
_PHI3 = re.compile(r"(phi)-?(3)", re.IGNORECASE)
# llama.cpp gives an empty description to a tool that has none.
_WITHOUT_EMPTY_DESCRIPTIONS = (
    "{% if tools %}{% set as_sent = namespace(tools=[]) %}{% for tool in tools %}"
    "{% set bare = {'name': tool.function.name, 'parameters': tool.function.parameters} %}"
    "{% set as_sent.tools = as_sent.tools + [tool if tool.function.description else"
    " {'type': 'function', 'function': bare}] %}{% endfor %}{% set tools = as_sent.tools %}{% endif %}"
)


# llama.cpp puts a marker in each image's place, and leaves out the blank lines that Gemma 3's processor adds.
_SPACING_IMAGES = (
    "{% set whole_prompt %}TEMPLATE{% endset %}{% for piece in whole_prompt.split('<__media_') %}"
    "{% if loop.first %}{{ piece }}{% else %}{% set sides = piece.split('__>') %}"
    "{{ '\\n\\n<__media_' + sides[0] + '__>\\n\\n' + (sides[1:] | join('__>')) }}{% endif %}{% endfor %}"
)


class GgufTokenizer:
    def __init__(self, tokenizer: Any, stops: list[int], model_type: str) -> None:
        self.tokenizer, self.stops, self._prompter = tokenizer, stops, Prompter(tokenizer)
        self._added: dict[int, Any] = tokenizer.added_tokens_decoder
        self._markers = tuple(token.content for token in self._added.values())
        self.spaces_images = False
        # The token that llama.cpp adds by itself, and takes off what the template writes. For Gemma 4 it always does.
        self.bos: str = tokenizer.bos_token if model_type.startswith("gemma4") else self._prompter.bos
        if tokenizer.chat_template and not self._question().startswith(self.bos):
            self.bos = ""

        # llama.cpp puts SentencePiece's dummy prefix, a space, at the start and after each special token, or nowhere.
        # With `legacy: false`, transformers puts it only at the start. There the template writes it instead.
        at_start, after_special = self._has_dummy_prefix(""), self._has_dummy_prefix(tokenizer.eos_token)
        self._space_prefix = after_special or (at_start and not tokenizer.chat_template)
        self._writes_prefix = at_start and not self._space_prefix

    def _has_dummy_prefix(self, before: str) -> bool:
        tokens = self.tokenizer.convert_ids_to_tokens(self._prompter.encode(before + "a"))
        return "▁" in "".join(tokens[1:] if before else tokens)

    def _question(self, **variables: Any) -> str:
        return self._prompter.chat_text(_QUESTION, variables=variables)

    def spelled(self, text: str) -> str:
        """A prompt of training as the text that gives the same tokens in llama.cpp."""
        if self._space_prefix and self._prompter.dummy_prefix and text.startswith(self.bos + " "):
            return self.bos + text.removeprefix(self.bos + " ")
        return " " + text if self._writes_prefix and not text.startswith((" ", *self._markers)) else text

    def _template(self) -> str:
        question, template = self._question(), str(self.tokenizer.get_chat_template())
        # llama.cpp turns thinking on unless it is told otherwise, whatever the template's own default is.
        thinking = "" if question == self._question(enable_thinking=True) else "{% set enable_thinking = false %}"
        # It also passes today's date, where Llama 3.1 trains with a fixed one.
        date = "{% set date_string = not_given %}" if "date_string" in template else ""
        prefix = "" if self.spelled(question) == question else "{{ ' ' }}"
        tools = _WITHOUT_EMPTY_DESCRIPTIONS if self._shows_empty_descriptions() else ""
        if self.spaces_images:
            template = _SPACING_IMAGES.replace("TEMPLATE", template.removesuffix("\n"))
        return thinking + date + tools + prefix + template

    def _shows_empty_descriptions(self) -> bool:
        """False too for a template that has no tools, or that needs each to have a description."""
        bare = {"name": "find", "parameters": {"type": "object", "properties": {}}}
        try:
            without, empty = (
                self._prompter.chat_text(_QUESTION, [tool]) for tool in (bare, bare | {"description": ""})
            )
        except InputError:
            return False
        return without != empty

    def model_name(self, name: str) -> str:
        """The name to write into the file, by which llama.cpp decides how to tokenise."""
        strips = {token.content for token in self._added.values() if token.rstrip}
        plain = _PHI3.sub(r"\1_\2", name)
        like_phi3 = "</s>" in strips and {"<unk>", "<s>", "<|endoftext|>"} <= set(self._markers)
        return f"{plain} (phi3)" if like_phi3 else plain

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        # Here the converter finds the tokens that tokenizer.model lacks. transformers no longer saves them.
        added = {number: {"content": token.content, "special": token.special} for number, token in self._added.items()}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"added_tokens_decoder": added}))

    def pre_tokenizer(self) -> str | None:
        """llama.cpp's name for how the text is split, for a vocabulary that the converter does not know by its hash."""
        backend = json.loads(self.tokenizer.backend_tokenizer.to_str())
        splitter = backend["pre_tokenizer"] or {}
        *splits, last = splitter.get("pretokenizers") or [splitter]
        if last.get("type") != "ByteLevel" or last["add_prefix_space"] or backend["model"].get("ignore_merges"):
            return None
        if last["use_regex"]:
            return None if splits else "gpt-2"
        return _PRE_TOKENIZERS.get(splits[0].get("pattern", {}).get("Regex")) if len(splits) == 1 else None

    def write(self, writer: Any, rows: int) -> None:
        """Corrects what the converter has given `writer`, for embeddings of that many rows."""
        fields = writer.kv_data[0]
        self._fit(fields, rows)
        self._show_answer_tokens(fields[_KEYS.TOKEN_TYPE].value)
        writer.add_add_bos_token(bool(self.bos))
        writer.add_add_eos_token(False)
        if self.bos:
            writer.add_bos_token_id(self.tokenizer.convert_tokens_to_ids(self.bos))
        if fields[_KEYS.MODEL].value == "llama":
            writer.add_add_space_prefix(self._space_prefix)
        # GGUF has three places for a stop token. The converter would fill one, often with the base model's.
        places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        # The first is also the template's eos_token.
        first = [self.tokenizer.eos_token_id] if "eos_token" in str(self.tokenizer.chat_template) else []
        for place, token in zip(places, dict.fromkeys(first + self.stops), strict=False):
            place(token)
        if self.tokenizer.chat_template:
            writer.add_chat_template(self._template())

    def _show_answer_tokens(self, types: list[int]) -> None:
        """llama.cpp leaves control tokens out of answers. A special token that frames no turn is part of the text."""
        words = self.tokenizer
        framing = {*self.stops, words.bos_token_id, words.pad_token_id, words.unk_token_id}
        for number, token in self._added.items():
            if number < len(types) and number not in framing and token.content not in str(words.chat_template):
                types[number] = gguf.TokenType.USER_DEFINED

    def _fit(self, fields: dict[str, Any], rows: int) -> None:
        """Some converters assume the size that the vocabulary had before it grew, or miss added tokens."""
        tokens, types = fields[_KEYS.LIST].value, fields[_KEYS.TOKEN_TYPE].value
        scores = fields[_KEYS.SCORES].value if _KEYS.SCORES in fields else []
        for number in range(len(tokens), rows):
            name = f"[PAD{number}]"
            tokens.append(name.encode() if isinstance(tokens[0], bytes) else name)
            types.append(gguf.TokenType.UNUSED)
            scores.append(0.0)
        del tokens[rows:], types[rows:], scores[rows:]
        for number, token in self._added.items():
            if number < rows and types[number] == gguf.TokenType.NORMAL:
                types[number] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
