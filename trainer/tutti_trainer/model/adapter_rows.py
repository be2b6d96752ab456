"""Lets an adapter train the rows of new tokens, in the form that peft itself loads: trainable_token_indices."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from peft.tuners.tuners_utils import check_target_module_exists

from tutti_trainer.model import vocabulary
from tutti_trainer.model.vocabulary import NewToken
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError


def add_to_new(model: Any, config: Any, tokens: Sequence[NewToken]) -> None:
    """peft can do one thing in a table: train it in full, adapt it with LoRA, or train some of its rows."""
    if not tokens:
        return
    tables = vocabulary.tables(model)
    in_full = _in_full(tables, config)
    if adapted := [name for name in tables if name not in in_full and check_target_module_exists(config, name)]:
        events.notice(f"{' and '.join(adapted)}: the rows of the new tokens train there, in place of LoRA")
        config.exclude_modules = "|".join(filter(None, [config.exclude_modules, *map(re.escape, adapted)]))
    tied = _tied(tables)
    if tied & in_full and (others := sorted(tied - in_full)):
        events.notice(f"{others[0]} trains in full too: it has new tokens, and is tied to one of lora_modules_to_save")
        config.modules_to_save = [*config.modules_to_save, *others]
        in_full |= tied
    ids = [token.id for token in tokens]
    config.trainable_token_indices = {name: ids for name in _with_own_rows(tables) if name not in in_full} or None


def add_to_earlier(
    model: Any, config: Any, saved: dict[str, torch.Tensor], tokens: Sequence[NewToken], folder: str
) -> None:
    """Extends the config and the tensors of an adapter that goes on training. Its own rows keep their values."""
    tables, earlier = vocabulary.tables(model), vocabulary.trained_rows(config, model)
    if any(not key.endswith(vocabulary.STORED_ROWS) for key in vocabulary.tensors_in_tables(saved, model)):
        # Rows that it only stores would be missing from the next result.
        frozen = len(_in_full(tables, config)) < len(tables)
        if further := [token.text for token in tokens if token.added or (frozen and token.reset)]:
            message = f"the adapter in {folder} holds whole embeddings or a head, and so cannot take {further[0]}"
            raise InputError(message, "Make a model of it with `tutti export --merge`, and train that.")
        return
    if not tokens:
        return
    config.trainable_token_indices = {}
    for name in _with_own_rows(tables):
        old, key = earlier.get(name, []), f"base_model.model.{name}{vocabulary.STORED_ROWS}"
        further_ids = sorted({token.id for token in tokens} - set(old))
        first_values = tables[name].weight.detach()[further_ids].float().cpu()
        saved[key] = torch.cat([saved[key].float(), first_values]) if key in saved else first_values
        config.trainable_token_indices[name] = old + further_ids


def _in_full(tables: dict[str, Any], config: Any) -> set[str]:
    return {name for name in tables if name.endswith(tuple(config.modules_to_save or ()))}


def _tied(tables: dict[str, Any]) -> set[str]:
    first, last = next(iter(tables)), list(tables)[-1]
    # A classifier's only table is its embeddings.
    return {first, last} if first != last and tables[last].weight is tables[first].weight else set()


def _with_own_rows(tables: dict[str, Any]) -> list[str]:
    """peft gives a tied head the rows of the embeddings."""
    return list(tables)[:-1] if _tied(tables) else list(tables)
