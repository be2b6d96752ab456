"""Cuts text into words that have the same tokens by themselves as in their place, so that each is tokenised once.

A byte-level BPE first takes out its added tokens, and then splits the rest with a regular expression. In those of
GPT-2, Llama 3, Qwen, Mistral's Tekken and gpt-oss, no match goes on from a character that is not whitespace to a
space. So a text can be cut there. Any tokenizer that is not known to be of this kind gets whole texts.
"""

import json
import re
from typing import Any

# From one such place to the next. `\s` must hold all that is whitespace to any release of the tokenizer's library.
_WORD = re.compile(r"[\s\u180e]*[^\s\u180e]+(?:(?! )[\s\u180e]+[^\s\u180e]*)*|[\s\u180e]+")
_CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# The alternatives of those expressions. Each takes a space only at its start, or among other whitespace.
_ALTERNATIVES = {
    *(_LEAD + letters for letters in (r"\p{L}+", r"[\p{L}\p{M}]+", f"{_UPPER}*{_LOWER}+", f"{_UPPER}+{_LOWER}*")),
    *(r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
    *(r"\p{N}", r"\p{N}{1,3}", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"),
}


class Words:
    """For a tokenizer of which `are_independent` holds."""

    def __init__(self, core: Any) -> None:
        # Normalised ones are found later, within what these leave.
        added = [token.content for token in core.get_added_tokens_decoder().values() if not token.normalized]
        self._added = re.compile(f"({'|'.join(map(re.escape, sorted(added, key=len, reverse=True))) or '(?!)'})")

    def of(self, text: str) -> list[str]:
        """Joined, they are the text."""
        parts = self._added.split(text)
        words = _WORD.findall(parts[0])
        for added, following in zip(parts[1::2], parts[2::2], strict=True):
            words.append(added)
            words += _WORD.findall(following)
        return words


def are_independent(core: Any) -> bool:
    if type(core.model).__name__ != "BPE" or core.model.dropout or core.encode_special_tokens:
        return False
    for token in core.get_added_tokens_decoder().values():
        if token.lstrip or token.rstrip or token.single_word or (token.normalized and " " in token.content):
            return False
    splits = _steps(core.pre_tokenizer, "pretokenizers")
    return (
        all(step["type"] == "NFC" for step in _steps(core.normalizer, "normalizers"))
        and all(step["type"] == "Digits" or _is_byte_level(step) or _is_known_split(step) for step in splits)
        and any(step.get("use_regex") or _is_known_split(step) for step in splits)
        and all(_keeps_offsets(step) for step in _steps(core.post_processor, "processors"))
    )


def _steps(stage: Any, listed_under: str) -> list[dict[str, Any]]:
    """A stage of the tokenizer, as tokenizer.json has it."""
    if stage is None:
        return []
    settings = json.loads(stage.__getstate__())
    return list(settings.get(listed_under, [settings]))


def _is_byte_level(step: dict[str, Any]) -> bool:
    return step["type"] == "ByteLevel" and not step["add_prefix_space"]


def _is_known_split(step: dict[str, Any]) -> bool:
    if step["type"] != "Split" or (step["behavior"], step["invert"]) not in (("Isolated", False), ("Removed", True)):
        return False
    pattern = step["pattern"].get("Regex", "").replace(_CONTRACTIONS + "|", "").replace(_CONTRACTIONS + "?", "")
    return pattern.endswith(r"|\s+") and _ALTERNATIVES.issuperset(pattern.split("|"))


def _keeps_offsets(step: dict[str, Any]) -> bool:
    return step["type"] == "TemplateProcessing" or (step["type"] == "ByteLevel" and not step["trim_offsets"])
