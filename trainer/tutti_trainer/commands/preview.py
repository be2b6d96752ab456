"""`tutti preview`: rows as the model sees them."""

import itertools
import re
from dataclasses import asdict
from typing import Any

import numpy as np

from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.post_training import attached_row
from tutti_trainer.data.row_formats import ROW_FORMATS
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation.rewards import ROWS_REHEARSED, Rewards
from tutti_trainer.model import hub
from tutti_trainer.spec import config, events, fast_start
from tutti_trainer.training import hook_check

# Each of these rows takes a process.
_MOST_WITH_TOOLS = 32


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


def _show(tokenizer: Any, name: str, tokens: Tokens) -> None:
    events.emit("example", name=name, stretches=describe(tokenizer, tokens), tokens=len(tokens), images=_images(tokens))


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
    teacher, used = recipe.objective.teacher, set[int]()
    shown, prompts = 0, list[tuple[str, dict[str, Any]]]()
    has_tools = bool(sampling and sampling.toolset)
    # The first row with each value of the column environment.
    choices: dict[str, tuple[str, dict[str, Any]]] = {}
    # Every row is read, so that a bad one shows here and not on the GPUs.
    for row in hook_check.checked(recipe, pipeline.examples(recipe.data.train, recipe.data.max_train_rows, tally)):
        for position, tokens in enumerate(row):
            if shown < request["rows"] and not has_tools:
                _show(tokenizer, row_format.role(position, tokens), tokens)
            # A pair is shown whole.
            shown += not row_format.one_answer_per_example or position == len(row) - 1
        if teacher:
            used.update(row[0].ids.tolist())
        elif sampling and len(prompts) < max(ROWS_REHEARSED, has_tools * min(request["rows"], _MOST_WITH_TOOLS)):
            prompts.append(attached_row(row[0]))
        if has_tools:
            where, fields = attached_row(row[0])
            choices.setdefault(repr(fields.get("environment")), (where, {"environment": fields.get("environment")}))
    if has_tools and prompts:
        # It imports transformers' settings of generation, which other recipes are spared.
        from tutti_trainer.training import tool_check

        prompter = Prompter(tokenizer, pipeline.serving_template())
        for ids in tool_check.prompts(recipe, prompter, model_config, prompts, [*choices.values()])[: request["rows"]]:
            _show(tokenizer, "prompt", Tokens(np.array(ids, np.int32), np.zeros(len(ids), np.bool_)))
    elif sampling and prompts:
        Rewards(sampling.rewards, "cpu", trust_remote_code=recipe.model.trust_remote_code).rehearse(prompts, tokenizer)
    if teacher and teacher.name:
        from tutti_trainer.model.teacher import checked_config

        checked_config(teacher, tokenizer, used)
    events.emit("data", data=asdict(tally))
