"""vLLM's routes with which a GRPO run puts each version of its adapter on the served model, and takes it off."""

import asyncio
import copy
import itertools
from pathlib import Path
from typing import Any

import peft
import torch
from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse, Response
from safetensors import SafetensorError

from tutti_trainer.model import adapter, plain_lora
from tutti_trainer.serving.gate import LOAD_ROUTE, UNLOAD_ROUTE, RefusedError
from tutti_trainer.serving.loader import Served
from tutti_trainer.spec.errors import InputError

_MOST_ADAPTERS, _LONGEST_NAME = 16, 200
_FILES = ("adapter_config.json", "adapter_model.safetensors")


def add_routes(app: FastAPI, models: dict[str, Served]) -> None:
    """`models` has the base model, and gains and loses the adapters."""
    (base,), keys, one_at_a_time = models.values(), (f"adapter{n}" for n in itertools.count()), asyncio.Lock()

    @app.post(LOAD_ROUTE)
    async def load(connection: Request) -> Response:
        name, folder = _texts(await connection.json(), "lora_name", "lora_path")
        async with one_at_a_time:
            if name in models:
                raise RefusedError(400, "invalid_value", f"{name} is loaded already. Give each version a new name.")
            if len(models) > _MOST_ADAPTERS:
                raise RefusedError(400, "invalid_value", f"{_MOST_ADAPTERS} adapters are loaded already. Unload one.")
            served = copy.copy(base)
            served.adapter = key = next(keys)
            try:
                await asyncio.wrap_future(base.worker.between_steps(lambda model: _add(model, key, folder)))
            except InputError as error:
                raise RefusedError(400, "invalid_value", f"{error.message}.") from None
            models[name] = served
        return PlainTextResponse(f"{name} is loaded.")

    @app.post(UNLOAD_ROUTE)
    async def unload(connection: Request) -> Response:
        (name,) = _texts(await connection.json(), "lora_name")
        async with one_at_a_time:
            if not (key := models.get(name, base).adapter):
                raise RefusedError(404, "model_not_found", f"No adapter is loaded as {name}.")
            del models[name]
            await asyncio.wrap_future(base.worker.between_steps(lambda model: model.delete_adapter(key)))
        return PlainTextResponse(f"{name} is unloaded.")


def _texts(body: dict[str, Any], *names: str) -> list[str]:
    for name, value in body.items():
        if name not in names and value:
            raise RefusedError(400, "unsupported_parameter", f"This engine does not support `{name:.100}`.")
    for name in names:
        if not (isinstance(body.get(name), str) and body[name]):
            raise RefusedError(400, "invalid_value", f"`{name}` is missing, or is not text.")
    if len(body["lora_name"]) > _LONGEST_NAME:
        raise RefusedError(400, "invalid_value", f"`lora_name` may have {_LONGEST_NAME} characters.")
    return [body[name] for name in names]


def _add(wrapper: peft.PeftModel, key: str, folder: str) -> None:
    """From a folder only: peft would take any other name for a repository on the Hub."""
    try:
        if not all(Path(folder, file).is_file() for file in _FILES):
            raise InputError(f"the server sees no {' and '.join(_FILES)} in {folder:.400}")
        config, saved = adapter.read_for(wrapper.get_base_model(), folder)
    except (OSError, LookupError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"the adapter in {folder:.400} cannot be read: {error!s:.200}") from None
    if obstacle := plain_lora.obstacle(config, saved):
        raise InputError(f"only plain LoRA loads into a running server, and the adapter in {folder} {obstacle}")
    try:
        with torch.no_grad():
            adapter.apply(wrapper, config, saved, folder, trainable=False, name=key)
    except InputError:
        if key in wrapper.peft_config:
            wrapper.delete_adapter(key)
        raise
    finally:
        wrapper.eval()
