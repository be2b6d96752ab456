"""Plays rollouts whose turns are given, and makes a model that calls tools without having been taught."""

import json
from pathlib import Path

import transformers

import families
import tiny
import tool_functions
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.rollouts import Player, Start
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.generation.turns import Completion
from tutti_trainer.spec.config import Function, Toolset

WORDS = tiny.tokenizer(template=families.template("qwen2_5"))
END = WORDS.eos_token_id


def own(name):
    return f"{tool_functions.__file__}:{name}"


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def player(*tools, environment=None, **limits):
    limits = {"max_iterations": 0, "timeout": 120, "max_result": 100, "max_failures": 0.9, "max_concurrent": 8} | limits
    named = {name: Function(file=tool_functions.__file__, name=name) for name in (*tools, environment)}
    return Player(
        Toolset(tools=[named[name] for name in tools], environment=environment and named[environment], **limits)
    )


def play(player, *scripts, rows=None, limit=10**6, positions=10**6):
    """Each script has the texts of a rollout's turns, after which it says "end"."""
    rows = rows or [{}] * len(scripts)
    starts = [Start(f"row {n}", {"prompt": "cat", **row}, [n // 2], [n]) for n, row in enumerate(rows)]
    with player.playing(starts, Transcriber(Prompter(WORDS), [END]), limit, positions) as (turns, played):
        while not turns.finished:
            for turn in turns.take(1):
                ids = [*WORDS.encode([*scripts[turn.rollout], "end"][turn.seed[-1]]), END][: turn.limit]
                turns.answer(turn, Completion(ids, ids[-1] == END, 0))
        return played()


def told(rollout):
    return [result.text for result in rollout.calls]


def calling_model(folder, family="llama"):
    """A sixth of its tokens are whole calls of `double`, and another sixth end a turn."""
    words = tiny.tokenizer(template=Path(families.CASES, "writes-tools.jinja").read_text())
    words.add_tokens([f'<call>double {{"n": {n}}}</call>' for n in range(96)])
    words.add_tokens([f"<|stop{n}|>" for n in range(96)], special_tokens=True)
    tiny.model(folder, family, words=words, vocab_size=len(words))
    stops = [words.eos_token_id, *range(len(words) - 96, len(words))]
    transformers.GenerationConfig(eos_token_id=stops).save_pretrained(folder)
    return str(folder)
