"""Scores and describes rollouts with tools, for training, `tutti eval` and `tutti check` alike."""

import os
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from tutti_trainer.data import preferences
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.rollouts import Player, Rollout, Start
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.evaluation.rewards import Attempt, Rewards, Scores
from tutti_trainer.generation.turns import Completion
from tutti_trainer.runtime.agent.redaction import Redactor
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.context_length import UNLIMITED
from tutti_trainer.spec.errors import InputError

_POLL_SECONDS = 0.1


def score(rewards: Rewards, player: Player, rollouts: list[Rollout], *when: int, models: bool = True) -> Scores:
    """For the player's latest rollouts. No reward applies to one that is lost."""
    attempts = {
        number: Attempt(r.where, r.fields, r.last_answer, r.form, r.messages(), player.environment(number), r.rewards)
        for number, r in enumerate(rollouts)
        if not r.lost
    }
    scores = rewards.score(list(attempts.values()), *when, models=models)
    values = dict(zip(attempts, scores.values, strict=True))
    scores.values = [values.get(number, [None] * len(rewards.names)) for number in range(len(rollouts))]
    return scores


def rehearse(
    rewards: Rewards, player: Player, prompter: Prompter, rows: list[tuple[str, dict[str, Any]]]
) -> list[Rollout]:
    """Resets an environment for each row, answers without a call and scores that, before any weights load."""
    stop = prompter.tokenizer.eos_token_id
    transcriber, ids = Transcriber(prompter, [stop]), [*prompter.encode("I do not know."), stop]
    if listing := next((where for where, fields in rows if preferences.keyed(fields).get("tools")), ""):
        events.notice(f"{listing}: the column tools is not shown to the model, which is offered the recipe's tools")
    starts = [Start(where, fields, [number], [number]) for number, (where, fields) in enumerate(rows)]
    with player.playing(starts, transcriber, UNLIMITED, UNLIMITED) as (turns, played):
        while not turns.finished:
            heartbeat.beat(steady=False)
            for turn in turns.take(_POLL_SECONDS):
                turns.answer(turn, Completion(ids, True, 0))
        rollouts = played()
    if rollouts and all(rollout.lost for rollout in rollouts):
        hint = "reset gets each of the row's columns by name, and get_reward must also work if no tool was called."
        raise InputError(redacted(f"{rollouts[0].where}: {rollouts[0].lost}"), hint)
    score(rewards, player, rollouts, models=False)
    return rollouts


def metrics(rollouts: Sequence[Rollout]) -> dict[str, float]:
    """The first two are TRL's."""
    calls = [result for rollout in rollouts for result in rollout.calls]
    return {
        "tools/call_frequency": len(calls) / len(rollouts),
        "tools/failure_frequency": sum(bool(result.failure) for result in calls) / max(1, len(calls)),
        "tools/cut_frequency": sum(result.cut for result in calls) / max(1, len(calls)),
        "tools/mean_turns": fmean(len(rollout.answers) for rollout in rollouts),
        "tools/malformed_ratio": fmean(rollout.ends_malformed for rollout in rollouts),
        "tools/overflow_ratio": fmean(rollout.overflowed for rollout in rollouts),
        "tools/lost_ratio": fmean(bool(rollout.lost) for rollout in rollouts),
    }


def turns_of(rollout: Rollout) -> list[dict[str, Any]]:
    """For people: what the model wrote, and each call's result."""
    turns = list[dict[str, Any]]()
    for number, answer in enumerate(rollout.answers):
        turns.append({"role": "assistant", "text": answer.written})
        for call, result in rollout.results[number] if number < len(rollout.results) else ():
            turns.append({"role": "tool", "name": call["name"], "text": result.text, "failed": bool(result.failure)})
    return turns


def redacted(text: str) -> str:
    """A tool's error may well quote its key."""
    return Redactor(os.environ)(text)
