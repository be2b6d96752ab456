"""The reward that grpo.yaml names."""

from typing import Any


def only_digits(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
    """The share of digits in each answer. A graded reward tells answers apart before any of them is perfect."""
    answers = [messages[0]["content"].strip() for messages in completions]
    return [sum(map(str.isdigit, answer)) / max(1, len(answer)) for answer in answers]
