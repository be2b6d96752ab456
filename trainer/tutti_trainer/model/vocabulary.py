"""Gives new tokens their rows in a model's embeddings and head. data/chat/new_tokens.py adds them to the tokenizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tutti_trainer.model import architectures, classifier, identity
from tutti_trainer.spec.errors import InputError

EMBEDDINGS, HEAD = "embeddings", "head"
# The field of a result's record, and of a checkpoint's `trained_with`, that lists a run's NewTokens.
RECORDED = "new_tokens"
# What follows a module's name in the name of its trained rows, in peft's files.
STORED_ROWS = ".token_adapter.trainable_tokens_delta"
_PEFT_PREFIX = "base_model.model."
_ROWS_AT_ONCE = 4096

# Takes a tensor's name, its first row and a count, and gives those rows of the base model.
ReadRows = Callable[[str, int, int], torch.Tensor]
# For each tensor's name, the values of some of its rows.
Rows = dict[str, dict[int, torch.Tensor]]


@dataclass(frozen=True)
class NewToken:
    """A token whose rows train. In the parts that `reset` names, they start at the mean of those of its `pieces`."""

    id: int
    text: str
    # Whether this run has added it to the tokenizer.
    added: bool
    pieces: list[int]
    reset: list[str]


def tables(model: Any) -> dict[str, Any]:
    """The modules with a row for each token, by name: the embeddings, any that each layer has (Gemma), and the head."""
    per_layer = getattr(architectures.text_model(model), "embed_tokens_per_layer", None)
    names = {module: name for name, module in model.named_modules()}
    found = (model.get_input_embeddings(), per_layer, head_of(model))
    return {names[module]: _unwrapped(module) for module in found if module is not None}


def head_of(model: Any) -> Any:
    """None for a classifier, whose head has no row for each token."""
    return None if classifier.is_classifier(model.config) else model.get_output_embeddings()


def _unwrapped(module: Any) -> Any:
    """Without what an adapter has put around it."""
    module = getattr(module, "original_module", module)
    return module.get_base_layer() if hasattr(module, "get_base_layer") else module


def size(model: Any) -> int:
    return len(_unwrapped(model.get_input_embeddings()).weight)


def can_change(model: Any) -> bool:
    """Whether every table is a plain matrix of the same tokens. In Gemma 3n some lack the last ones."""
    weights = [getattr(table, "weight", None) for table in tables(model).values()]
    plain = all(type(w) is nn.Parameter and w.is_floating_point() and len(w) == size(model) for w in weights)
    return plain and isinstance(_unwrapped(head_of(model)), nn.Linear | None)


def require_changeable(model: Any) -> None:
    if not can_change(model):
        message = "this model cannot take new tokens: its embeddings or head are quantised, or of different sizes"
        raise InputError(message, "Keep to the tokens and the chat template that it has.")


@torch.no_grad()
def grow(model: Any, rows: int, *, loaded: bool = True) -> None:
    """In place, so that tied tables stay tied. A model with enough rows is left alone.

    Further rows are the mean of the others, as in transformers: such a token is less likely than the average one.
    """
    if rows <= (before := size(model)):
        return
    require_changeable(model)
    for table in tables(model).values():
        for weight in table.parameters(recurse=False):
            if len(weight) == before:
                larger = weight.new_empty(rows, *weight.shape[1:])
                if loaded:
                    larger[:before] = weight
                    fill_further(larger, before)
                weight.data = larger
        setattr(table, "num_embeddings" if isinstance(table, nn.Embedding) else "out_features", rows)
    for holder in (model.config.get_text_config(), model.config, model, model.base_model):
        for name in ("vocab_size", "vocab_size_per_layer_input"):
            if vars(holder).get(name) == before:
                setattr(holder, name, rows)


def fill_further(weight: torch.Tensor, before: int) -> None:
    """Gives the rows from `before` on the mean of the others."""
    weight[before:] = sum(part.float().sum(0) for part in weight[:before].split(_ROWS_AT_ONCE)) / before


def needed_by(settings: Any, saved: dict[str, torch.Tensor], model: Any) -> int:
    """The rows of the model that an adapter was trained on, from its config and its tensors."""
    needed = [size(model), *(max(ids, default=0) + 1 for ids in trained_rows(settings, model).values())]
    for key, tensor in tensors_in_tables(saved, model).items():
        if (axis := _token_axis(key)) is not None:
            needed.append(tensor.shape[axis])
    return max(needed)


def padded(saved: dict[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    """An adapter's tensors for all of the model's rows. Other trainers cut off the spare ones as they resize."""
    longer = {}
    for key, tensor in tensors_in_tables(saved, model).items():
        if (axis := _token_axis(key)) is not None and (missing := size(model) - tensor.shape[axis]) > 0:
            mean = tensor.float().mean(axis, keepdim=True).to(tensor.dtype)
            longer[key] = torch.cat([tensor, mean.repeat_interleave(missing, axis)], axis)
    return saved | longer


def _token_axis(key: str) -> int | None:
    """Along which a tensor that an adapter has in a table goes through the whole vocabulary, if it does."""
    if key.endswith(("lora_A.weight", "lora_embedding_B", "lora_magnitude_vector", STORED_ROWS)):
        return None
    return 1 if key.endswith("lora_embedding_A") else 0


def trained_rows(settings: Any, model: Any) -> dict[str, list[int]]:
    """An adapter's trainable_token_indices by the tables' names. peft also takes a name's end, or a list alone."""
    given, names = settings.trainable_token_indices or {}, list(tables(model))
    if not isinstance(given, dict):
        return {names[0]: list(given)}
    return {name: list(ids) for end, ids in given.items() for name in names if name.endswith(end)}


def tensors_in_tables(saved: dict[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    """Those of an adapter's tensors that belong to the embeddings or the head."""
    prefixes = tuple(name.removeprefix(_PEFT_PREFIX) + "." for name in tables(model))
    return {key: tensor for key, tensor in saved.items() if key.removeprefix(_PEFT_PREFIX).startswith(prefixes)}


def rows_in(model: Any) -> ReadRows:
    return lambda name, first, count: model.get_parameter(name).detach()[first : first + count]


@torch.no_grad()
def start(model: Any, tokens: Sequence[NewToken], read: ReadRows, *, loaded: bool = True) -> Rows:
    """Grows the base model, and gives the tokens their first values, which it returns.

    With the mean of its pieces' rows in the head, a token's odds are the geometric mean of theirs. So it is never the
    likeliest token, and the others keep nearly all of their probability.
    """
    if not tokens:
        return {}
    require_changeable(model)
    before, found, values = size(model), tables(model), Rows()
    head = head_of(model)
    for name, table in found.items():
        part, name = HEAD if head and table.weight is head.weight else EMBEDDINGS, f"{name}.weight"
        sources = {token.id: token.pieces if part in token.reset else [token.id] for token in tokens}
        rows = {number: read(name, number, 1)[0].float() for number in set().union(*sources.values())}
        values[name] = {number: torch.stack([rows[n] for n in pieces]).mean(0) for number, pieces in sources.items()}
    needed = max(token.id for token in tokens) + 1
    if head and head.bias is not None:
        # peft stores no bias with a token's rows, so it must be what growing gives whoever loads the adapter.
        name = f"{list(found)[-1]}.bias"
        values[name] = dict.fromkeys(range(before, needed), read(name, 0, before).float().mean())
    grow(model, needed, loaded=loaded)
    for name, rows in values.items():
        for number, value in rows.items():
            model.get_parameter(name)[number] = value
    return values


def recorded(record: dict[str, Any]) -> list[NewToken]:
    return [NewToken(**token) for token in record.get(RECORDED, [])]


def grow_base(model: Any, result: str) -> None:
    """Makes a base model what it was when the run began, if the result has a record."""
    start(model, recorded(identity.record_of(result)), rows_in(model))
