"""Has a model answer with a run's tools, for `tutti eval` and `tutti predict`: training's loop, with greedy turns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.rollouts import Player, Rollout, Start
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.evaluation import tool_use
from tutti_trainer.evaluation.answerer import LocalModel
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.evaluation.rank_pool import RankPool
from tutti_trainer.evaluation.rewards import Rewards
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.turn_decoding import TurnDecoder
from tutti_trainer.model.tuned import TunedModel
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Sampling


@dataclass(frozen=True)
class Played(Answer):
    """A rollout's last turn. `rewards` are the run's, by their names in a report."""

    rollout: Rollout = field(default_factory=lambda: Rollout("", {}))
    rewards: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class _Playing:
    """A task of the rank pool. Rewards are taken on the rank that has the environment."""

    settings: Sampling
    limit: int
    # Its tokenizer makes the prompts, for its base model too.
    prompted_as: TunedModel
    scored: bool
    trust_remote_code: bool

    def __call__(self, decoder: Decoder, starts: list[Start]) -> Iterator[tuple[int, Played]]:
        toolset, device = self.settings.toolset, decoder.runner.device
        assert toolset
        player, transcriber = Player(toolset), Transcriber(Prompter(self.prompted_as.tokenizer), decoder.stops)
        transcriber.check(player.schemas)
        rewards, trusted, own = None, self.trust_remote_code, player.reward_names
        if self.scored:
            rewards = Rewards(self.settings.rewards, device, trust_remote_code=trusted, of_environments=own)
        for first in range(0, len(starts), toolset.max_concurrent):
            some = starts[first : first + toolset.max_concurrent]
            with player.playing(some, transcriber, self.limit, decoder.positions) as (turns, played):
                TurnDecoder(decoder, turns).run()
            rollouts = played()
            values = tool_use.score(rewards, player, rollouts).values if rewards else []
            for number, rollout in enumerate(rollouts):
                named = rewards.by_name(values[number]) if rewards else {}
                yield first + number, Played(**vars(rollout.last_answer), rollout=rollout, rewards=named)
        player.close()


def _as_in_training(question: Question) -> dict[str, Any]:
    """There a row has been through JSON."""
    return dict(json.loads(json.dumps({**question.fields, "prompt": question.given}, default=str)))


class ToolUser(LocalModel):
    """It has the tools of the run `lead`. No answer is kept for later, since a tool may answer otherwise then."""

    def __init__(
        self, candidate: Candidate, pool: RankPool, lead: Candidate, *, scored: bool, base: bool = False
    ) -> None:
        super().__init__(candidate, pool, base=base)
        self._lead, self._scored = lead.recipe, scored

    def answer(self, questions: list[Question], limit: int, earlier: int = 0, total: int = 0) -> list[Answer]:
        # The general questions come of no row, and are asked without tools.
        if not any(question.given for question in questions):
            return super().answer(questions, limit, earlier, total)
        lead, seed, trusted = self._lead, self._lead.train.seed, self._lead.model.trust_remote_code
        assert lead.objective.sampling
        task = _Playing(lead.objective.sampling, limit, self.candidate.model, self._scored, trusted)
        starts = [
            Start(asked.where, _as_in_training(asked), [seed, 0, number], [seed, 0, number, 0])
            for number, asked in enumerate(questions, earlier)
        ]
        played: dict[int, Played] = {}
        for number, answer in self._map(task, starts):
            played[number] = answer
            events.phase(f"Asking {self.name}: {earlier + len(played):,} of {total or len(starts):,}")
        self._notice_failures([answer.rollout for answer in played.values()])
        return [played[number] for number in range(len(starts))]

    def _notice_failures(self, rollouts: list[Rollout]) -> None:
        calls = [result.failure for rollout in rollouts for result in rollout.calls]
        kinds = {"calls have failed": calls, "rollouts have no reward": [rollout.lost for rollout in rollouts]}
        for what, failures in kinds.items():
            if failed := list(filter(None, failures)):
                first = tool_use.redacted(failed[0])
                events.notice(f"{self.name}: {len(failed)} of {len(failures)} {what}, the first thus: {first:.300}")
