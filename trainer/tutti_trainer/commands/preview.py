"""`tutti preview`: rows as the model sees them."""

import itertools
from dataclasses import asdict
from typing import Any

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.post_training import GOOD, attached_row
from tutti_trainer.evaluation import rewards
from tutti_trainer.model import hub
from tutti_trainer.spec import config, events


def describe(tokenizer: Any, tokens: Tokens) -> list[dict[str, Any]]:
    """Splits an example into stretches that train or do not, decoded from the ids that training uses."""
    ids = tokens.ids.tolist()
    stretches, end, text = [], 0, ""
    for trained, run in itertools.groupby(tokens.trained.tolist()):
        end += len(list(run))
        # Decoding from the start keeps spaces that a stretch alone would lose.
        longer = tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False)
        if end < len(ids):
            longer = longer.rstrip("\ufffd")
        stretches.append({"text": longer[len(text) :], "trained": trained})
        text = longer
    return stretches


def main(request: dict[str, Any]) -> None:
    recipe = config.parse(request["recipe"])
    model_config = hub.load_config(recipe.model)
    tokenizer = hub.load_tokenizer(recipe.model)
    tally = Tally()
    # Every row is read, so that a bad one shows here and not on the GPUs.
    rows = Pipeline(recipe, tokenizer, model_config).examples(recipe.data.train, recipe.data.max_train_rows, tally)
    shown, prompts = 0, list[tuple[str, dict[str, Any]]]()
    for row in rows:
        for side, tokens in enumerate(row):
            if shown < request["rows"]:
                name = _role(tally.objective, side, tokens)
                events.emit("example", name=name, stretches=describe(tokenizer, tokens), tokens=len(tokens))
            # A pair is shown whole.
            shown += tally.objective == config.SFT or side == len(row) - 1
        if recipe.objective.sampling and len(prompts) < rewards.ROWS_REHEARSED:
            prompts.append(attached_row(row[0]))
    if prompts:
        rewards.Rewards(recipe, "cpu").rehearse(prompts, tokenizer)
    events.emit("data", data=asdict(tally))


def _role(objective: str, side: int, tokens: Tokens) -> str:
    if objective == "kto":
        return "good" if tokens.attached == GOOD else "bad"
    return {config.SFT: "", "grpo": "prompt"}.get(objective, "rejected" if side else "chosen")
