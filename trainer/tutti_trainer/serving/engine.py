"""transformers' server, with only the OpenAI routes and only the run's models."""

import asyncio
import json
import socket
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

import jinja2
import transformers
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.completion import CompletionHandler
from transformers.cli.serving.model_manager import EngineClient, ModelManager
from transformers.cli.serving.utils import CancelOnDisconnect, GenerationState, freeze_garbage_collector

from tutti_trainer.protocol.errors import InputError
from tutti_trainer.serving import fields, stop_text
from tutti_trainer.serving.gate import Gate, RefusedError
from tutti_trainer.serving.loader import Loader

# The base model is loaded for its first request, and gives its memory back after this long without one.
_BASE_IDLE_SECONDS = 600
_GRACE_SECONDS = 3


class _Engine(EngineClient):
    def _fit(self, inputs: dict[str, Any], settings: dict[str, Any]) -> None:
        """In place, because the handler compares the answer's length with these settings."""
        if settings["temperature"]:
            # Otherwise a temperature counts only for a model whose own default is to sample.
            settings["do_sample"] = True
        settings["stop_strings"] = settings.get("stop_strings") or None
        if context := self.generation_state.context_length(self.model_config):
            length = inputs["input_ids"].shape[-1]
            if length >= context:
                message = f"The prompt has {length} tokens, and this model reads {context}, answer included."
                raise RefusedError(400, "context_length_exceeded", message)
            settings["max_new_tokens"] = min(settings["max_new_tokens"], context - length)

    async def generate_non_streaming(self, inputs: dict[str, Any], settings: dict[str, Any]) -> Any:
        self._fit(inputs, settings)
        return await super().generate_non_streaming(inputs, settings)

    def generate_streaming(self, inputs: dict[str, Any], settings: dict[str, Any], **options: Any) -> Any:
        self._fit(inputs, settings)
        queue, streamer = super().generate_streaming(inputs, settings, **options)
        return (_Cutting(queue, settings["stop_strings"]) if settings["stop_strings"] else queue), streamer


class _Cutting:
    """A stream's queue without its stop string. The handler reads it item by item, since it always seems empty."""

    def __init__(self, queue: asyncio.Queue[Any], stops: list[str]) -> None:
        self._queue, self._holdback, self._ended = queue, stop_text.Holdback(stops), False

    def empty(self) -> bool:
        return True

    async def get(self) -> Any:
        if self._ended:
            return None
        item = await self._queue.get()
        if item is None:
            self._ended = True
            return self._holdback.rest() or None
        return self._holdback.feed(item) if type(item) is str else item


class _NoLengthCheck:
    def _check_prompt_length(self, engine: Any, inputs: Any) -> None:
        """`_Engine` does it, with OpenAI's error code."""


class _Chat(_NoLengthCheck, ChatCompletionHandler): ...


class _Completion(_NoLengthCheck, CompletionHandler): ...


class _Models(ModelManager):
    def get_engine(self, model: str) -> Any:
        return self.engines[model]


async def _answer(handler: Any, body: dict[str, Any], prefix: str) -> Response:
    try:
        response = await handler.handle_request(body, f"{prefix}-{uuid.uuid4().hex}")
    except jinja2.TemplateError as error:
        raise RefusedError(400, "invalid_value", f"The chat template refuses these messages: {error}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise RefusedError(400, "invalid_value", f"The engine cannot use this request: {error}") from None
    except RuntimeError as error:
        raise RefusedError(500, "engine_error", str(error)) from None
    if isinstance(response, StreamingResponse):
        response.body_iterator = _with_last_line(response.body_iterator)
    elif body["stop"]:
        result = json.loads(response.body)
        choice = result["choices"][0]
        holder, key = (choice["message"], "content") if "message" in choice else (choice, "text")
        holder[key], stopped = stop_text.cut(holder.get(key) or "", body["stop"])
        choice["finish_reason"] = "stop" if stopped else choice["finish_reason"]
        return JSONResponse(result)
    return response


async def _with_last_line(chunks: Any) -> AsyncIterator[str]:
    try:
        async for chunk in chunks:
            yield chunk
        yield "data: [DONE]\n\n"
    finally:
        await chunks.aclose()


def _app(models: _Models, state: GenerationState) -> FastAPI:
    app, started = FastAPI(openapi_url=None), int(time.time())
    app.add_middleware(CancelOnDisconnect)
    chat, completion = _Chat(models, state), _Completion(models, state)

    @app.exception_handler(RefusedError)
    async def refuse(_: Request, refusal: RefusedError) -> Response:
        return JSONResponse(refusal.body(), refusal.status)

    @app.post("/v1/chat/completions")
    async def chat_completions(request: Request) -> Response:
        body = fields.checked(fields.Chat, await request.json())
        if not models.get_engine(body["model"]).processor.chat_template:
            raise RefusedError(400, "no_chat_template", "This model has no chat template. Use /v1/completions.")
        return await _answer(chat, body, "chatcmpl")

    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        return await _answer(completion, fields.checked(fields.Completion, await request.json()), "cmpl")

    @app.get("/v1/models")
    async def list_models() -> Response:
        entries = [{"id": name, "object": "model", "created": started, "owned_by": "tutti"} for name in models.engines]
        return JSONResponse({"object": "list", "data": entries})

    @app.get("/health")
    async def health() -> Response:
        return Response(status_code=503 if models.is_dead else 200)

    return app


def load(loaders: dict[str, Loader]) -> _Models:
    """Starts the first model's process."""
    models = _Models(generation_state=GenerationState())
    for name, loader in loaders.items():
        idle = _BASE_IDLE_SECONDS if models.engines else -1
        models.engines[name] = _Engine(name, loader, models.generation_state, timeout=idle)
    try:
        next(iter(models.engines.values())).start()
    except RuntimeError as error:
        # Only its text crosses from that process.
        raise InputError(str(error).removeprefix("InputError: ")) from None
    return models


def serve(models: _Models, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    transformers.logging.set_verbosity_error()

    async def stop_if_dead() -> None:
        server.should_exit = server.should_exit or models.is_dead

    config = uvicorn.Config(
        Gate(_app(models, models.generation_state)),
        interface="asgi3",
        log_level="warning",
        callback_notify=stop_if_dead,
        timeout_notify=1,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    freeze_garbage_collector()
    listener.listen()
    on_ready()
    try:
        server.run(sockets=[listener])
    finally:
        models.shutdown()
    if reason := next((engine.fatal_error for engine in models.engines.values() if engine.is_dead), None):
        raise InputError(reason, "If the machine ran out of memory, serve on a larger one.")
