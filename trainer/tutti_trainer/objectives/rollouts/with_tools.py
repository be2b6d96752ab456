"""A round whose completions are rollouts with tools. A rank plays whole groups, since it keeps their environments."""

import collections
from collections.abc import Callable

from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.post_training import attached_row
from tutti_trainer.environments.rollouts import Player, Rollout, Start
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.evaluation import tool_use
from tutti_trainer.evaluation.rewards import Rewards, Scores
from tutti_trainer.objectives.objective import Context
from tutti_trainer.objectives.rollouts.sampler import Sampler
from tutti_trainer.spec.config import Sampling
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import BetweenStepsError

# A run stops once so many rounds in a row, with at least so many calls among them, have failed too often.
_FAILING_ROUNDS, _FAILING_CALLS = 3, 16

# Gives all ranks' scores. It fetches this rank's rollouts itself, so that a mistake in one is raised on all ranks.
Score = Callable[[Callable[[], list[Rollout]]], Scores]


class ToolRounds:
    def __init__(self, settings: Sampling, context: Context) -> None:
        assert settings.toolset
        self._toolset, self._limit = settings.toolset, settings.max_tokens
        self._world, self._seed = context.world, context.train.seed
        self._positions = longest_context(context.model_config)
        self._prompter = Prompter(context.tokenizer, context.data.chat_template)
        self.player = Player(settings.toolset)
        self._failures, self._failing_rounds = collections.Counter[str](), 0
        for split in filter(None, (context.data.train, context.data.eval)) if "" not in self.player.offers else ():
            for example in split.examples:
                self.player.environment_of(*attached_row(split.store[example]))

    def rehearse(self, rewards: Rewards, prompts: list[Tokens]) -> int:
        """Gives about how many tokens the tools and the environment add to a prompt."""
        rows = list(map(attached_row, prompts))
        played = tool_use.rehearse(rewards, self.player, self._prompter, rows)
        return max(0, *(len(rollout.prompt) - len(prompt) for rollout, prompt in zip(played, prompts, strict=True)))

    def attach(self, stops: list[int]) -> None:
        self._transcriber = Transcriber(self._prompter, stops)
        self._transcriber.check(self.player.schemas)

    def play(
        self, prompts: list[Tokens], size: int, step: int, sampler: Sampler, score: Score
    ) -> tuple[list[Rollout], Scores]:
        """As many groups at a time as max_concurrent_rollouts allows. Every rank gets all rollouts."""
        world, rollouts, scores = self._world, list[Rollout](), Scores()
        at_once = max(1, self._toolset.max_concurrent // size) * world.size
        for first in range(0, len(prompts), at_once):
            groups = range(first, min(first + at_once, len(prompts)))
            starts = [
                Start(*attached_row(prompts[group]), [self._seed, step, group], [self._seed, step, group, number])
                for group in groups[
                    len(groups) * world.rank // world.size : len(groups) * (world.rank + 1) // world.size
                ]
                for number in range(size)
            ]
            with self.player.playing(starts, self._transcriber, self._limit, self._positions) as (turns, played):
                sampler.converse(turns)
            scores.extend(score(played))
            rollouts += [rollout for share in world.gather(played()) for rollout in share]
        return rollouts, scores

    def watch(self, rollouts: list[Rollout], step: int) -> str:
        """Raises if nearly everything has failed for some rounds. Gives the round's commonest failure, if most fail."""
        calls = [result for rollout in rollouts for result in rollout.calls]
        failures = [result.failure for result in calls if result.failure]
        lost, most = [rollout.lost for rollout in rollouts if rollout.lost], self._toolset.max_failures
        what, failed, tried = "calls of tools", failures, len(calls)
        if len(lost) > most * len(rollouts):
            what, failed, tried = "rollouts", lost, len(rollouts)
        if len(failed) <= most * tried:
            if tried:
                self._failures, self._failing_rounds = collections.Counter(), 0
            return ""
        self._failures.update(failed)
        self._failing_rounds += 1
        why = tool_use.redacted(self._failures.most_common(1)[0][0])
        said = f"{len(failed)} of {tried} {what} have failed, most often thus: {why:.400}"
        if self._failing_rounds >= _FAILING_ROUNDS and self._failures.total() >= _FAILING_CALLS:
            message = f"step {step}: as in the {self._failing_rounds - 1} rounds before, {said}"
            raise BetweenStepsError(message, "Mend the tool and `tutti resume`, or set tutti.max_tool_failures: 1.")
        return said if self._failing_rounds == 1 else ""
