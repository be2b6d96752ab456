"""The rewards that TRL's recipes name, with TRL's signature."""

from typing import Any

_OPENS, _CLOSES = "<think>", "</think>"
# TRL's command line fixes these.
_LONGEST, _RAMP = 1280, 256


def text_of(completion: Any) -> str:
    return completion if isinstance(completion, str) else str(completion[0]["content"])


def _is_right(answer: str, solution: Any) -> float | None:
    """None if the solution itself cannot be read."""
    import math_verify
    from latex2sympy2_extended import NormalizationConfig

    if not (wanted := math_verify.parse(str(solution))):
        return None
    marked_answer = math_verify.LatexExtractionConfig(
        try_extract_without_anchor=False, boxed_match_priority=0, normalization_config=NormalizationConfig(units=True)
    )
    return float(math_verify.verify(wanted, math_verify.parse(answer, [marked_answer], extraction_mode="first_match")))


def accuracy_reward(completions: list[Any], solution: list[Any], **_: Any) -> list[float | None]:
    return [_is_right(text, wanted) for text, wanted in zip(map(text_of, completions), solution, strict=True)]


def reasoning_accuracy_reward(completions: list[Any], solution: list[Any], **_: Any) -> list[float | None]:
    """A thought that never ends earns nothing."""
    pairs = zip(map(text_of, completions), solution, strict=True)
    return [_is_right(text.rpartition(_CLOSES)[2], wanted) if _CLOSES in text else 0.0 for text, wanted in pairs]


def think_format_reward(completions: list[Any], **_: Any) -> list[float]:
    texts = map(text_of, completions)
    return [float(text.startswith(_OPENS) and text.count(_OPENS) == 1 and _CLOSES in text) for text in texts]


def soft_overlong_punishment_reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [max(-1.0, min(0.0, (_LONGEST - _RAMP - len(ids)) / _RAMP)) for ids in completion_ids]
