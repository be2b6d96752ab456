"""Tries a recipe's tools for `tutti preview` and `tutti check`, as a run does before its first step."""

from typing import Any

from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.rollouts import Player
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.evaluation import tool_use
from tutti_trainer.evaluation.rewards import Rewards
from tutti_trainer.model import stops
from tutti_trainer.spec.config import Recipe


def prompts(
    recipe: Recipe, prompter: Prompter, model_config: Any, rows: list[tuple[str, Any]], others: list[tuple[str, Any]]
) -> list[list[int]]:
    """The rows' prompts with the tools, and with what the environment adds. No tool is called.

    Of the `others`, only the choice of an environment is checked.
    """
    sampling, tokenizer = recipe.objective.sampling, prompter.tokenizer
    assert sampling
    assert sampling.toolset
    player, listed = Player(sampling.toolset), stops.listed_in(stops.base_generation_config(recipe.model, model_config))
    ends = [tokenizer.convert_tokens_to_ids(prompter.template.terminator), tokenizer.eos_token_id, *listed]
    Transcriber(prompter, [end for end in ends if end is not None]).check(player.schemas)
    for row in others:
        player.environment_of(*row)
    trusted = recipe.model.trust_remote_code
    rewards = Rewards(sampling.rewards, "cpu", trust_remote_code=trusted, of_environments=player.reward_names)
    return [rollout.prompt for rollout in tool_use.rehearse(rewards, player, prompter, rows)]
