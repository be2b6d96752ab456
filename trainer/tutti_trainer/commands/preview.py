"""`tutti preview`: rows as the model sees them."""

import itertools
import re
from dataclasses import asdict
from typing import Any

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.post_training import attached_row
from tutti_trainer.data.row_formats import ROW_FORMATS
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation.rewards import ROWS_REHEARSED, Rewards
from tutti_trainer.model import hub
from tutti_trainer.spec import config, events, fast_start
from tutti_trainer.training import hook_check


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
        stretches.append({"text": _shortened(longer[len(text) :], tokenizer, tokens), "trained": trained})
        text = longer
    return stretches


def _shortened(text: str, tokenizer: Any, tokens: Tokens) -> str:
    """An image's token once, with how often it stands there."""
    if not tokens.images:
        return text
    token = tokenizer.convert_ids_to_tokens(int(tokens.ids[tokens.images[0].start]))
    return re.sub(f"(?:{re.escape(token)}){{2,}}", lambda run: f"{token}\u00d7{len(run[0]) // len(token)}", text)


def _images(tokens: Tokens) -> list[dict[str, Any]]:
    return [
        {
            "path": i.source if isinstance(i.source, str) else "",
            "width": i.width,
            "height": i.height,
            "tokens": i.tokens,
        }
        for i in tokens.images
    ]


def _may_need_models(recipe: config.Recipe) -> bool:
    """Rewards, and code that the user or the model brings, may use all of transformers."""
    hooks = (recipe.data.preprocess, recipe.train.loss, recipe.train.callbacks, recipe.scoring.functions)
    return any((*hooks, recipe.objective.sampling, recipe.model.trust_remote_code))


def main(request: dict[str, Any]) -> None:
    recipe = config.parse(request["recipe"])
    if not _may_need_models(recipe):
        fast_start.import_transformers_without_torch()
    model_config = hub.load_config(recipe.model)
    tokenizer = hub.load_tokenizer(recipe.model)
    pipeline, tally = Pipeline(DataSettings.of(recipe), ROW_FORMATS, tokenizer, model_config), Tally()
    row_format, sampling = ROW_FORMATS[pipeline.objective], recipe.objective.sampling
    shown, prompts = 0, list[tuple[str, dict[str, Any]]]()
    # Every row is read, so that a bad one shows here and not on the GPUs.
    for row in hook_check.checked(recipe, pipeline.examples(recipe.data.train, recipe.data.max_train_rows, tally)):
        for position, tokens in enumerate(row):
            if shown < request["rows"]:
                name = row_format.role(position, tokens)
                events.emit(
                    "example",
                    name=name,
                    stretches=describe(tokenizer, tokens),
                    tokens=len(tokens),
                    images=_images(tokens),
                )
            # A pair is shown whole.
            shown += not row_format.one_answer_per_example or position == len(row) - 1
        if sampling and len(prompts) < ROWS_REHEARSED:
            prompts.append(attached_row(row[0]))
    if sampling and prompts:
        Rewards(sampling.rewards, "cpu", trust_remote_code=recipe.model.trust_remote_code).rehearse(prompts, tokenizer)
    events.emit("data", data=asdict(tally))
