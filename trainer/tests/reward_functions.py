"""Rewards for the tests' recipes. A row's `fault` makes `faulty` go wrong."""

import asyncio
import os
import time


def letters(completions, **_):
    return [text.count("e") - len(text) / 10 for text in completions]


def wanted_word(completions, word, **_):
    return [None if own is None else float(own in text) for text, own in zip(completions, word, strict=True)]


def low_tokens(completion_ids, **_):
    return [sum(token < 192 for token in ids) / len(ids) for ids in completion_ids]


def constant(completions, **_):
    return [0.1] * len(completions)


async def awaited(prompts, completions, trainer_state, log_metric, **_):
    await asyncio.sleep(0)
    log_metric("seen_step", trainer_state.global_step)
    assert {(prompt[-1]["role"], own[0]["role"]) for prompt, own in zip(prompts, completions, strict=True)} == {
        ("user", "assistant")
    }
    return [len(own[0]["content"]) for own in completions]


def faulty(completions, fault, completion_ids, **_):
    if "raise" in fault:
        raise KeyError("planted")
    values = [float(own) if own == "nan" else sum(ids) for own, ids in zip(fault, completion_ids, strict=True)]
    return values[1:] if "short" in fault else values


def slow(completion_ids, trainer_state, **_):
    """From the third step it takes as long as the file TEST_SLOW_WHILE exists."""
    while trainer_state.global_step >= 2 and os.path.exists(os.environ.get("TEST_SLOW_WHILE", "")):
        time.sleep(0.1)
    return low_tokens(completion_ids)
