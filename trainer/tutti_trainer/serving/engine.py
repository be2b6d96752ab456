"""OpenAI's routes for the run's models, which transformers runs."""

import asyncio
import dataclasses
import gc
import json
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from tutti_trainer.serving import fields, loaded_adapters, prompts, replies
from tutti_trainer.serving.gate import Gate, RefusedError
from tutti_trainer.serving.loader import Served
from tutti_trainer.serving.replies import Piece, Reply
from tutti_trainer.serving.sampling import Row, Token

_DEFAULT_LIMIT = 1024
_GRACE_SECONDS = 3


class _Answer:
    """One request, from its prompt to its last piece."""

    def __init__(
        self, model: Served, request: fields.Chat | fields.Completion, prompt: prompts.Prompt, *, sampler: bool
    ) -> None:
        self._model, self.reply = model, Reply(model, request, prompt)
        self._arrived: asyncio.Queue[Token | Exception] = asyncio.Queue()
        length, loop = len(prompt.tokens), asyncio.get_running_loop()
        if not 0 < length < model.context:
            raise prompts.too_long(model, length)
        limit, top_logprobs, stops = request.max_tokens, request.logprobs, model.stops
        if isinstance(request, fields.Chat):
            if request.top_logprobs and not request.logprobs:
                raise RefusedError(400, "invalid_value", "`top_logprobs` needs `logprobs: true`.")
            limit = request.max_completion_tokens or limit
            top_logprobs = request.top_logprobs if request.logprobs else None
        else:
            stops = request.stop_token_ids + ([] if request.ignore_eos else stops)
            if not stops or max(stops) >= model.vocabulary.size:
                message = "`stop_token_ids` must be tokens of this model, and `ignore_eos` needs at least one."
                raise RefusedError(400, "invalid_value", message)
        self.has_logprobs = top_logprobs is not None
        chosen = request.model_dump(include={"temperature", "top_p", "top_k", "min_p", "seed"}, exclude_none=True)

        def hand_over(item: Token | Exception) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._arrived.put_nowait, item)

        self.row = Row(
            prompt.tokens,
            min(_DEFAULT_LIMIT if limit is None else max(1, limit), model.context - length),
            stops,
            dataclasses.replace(model.sampling, **chosen),
            hand_over,
            model.adapter,
            prompt.grammar,
            top_logprobs,
            self.reply.scored_prompt,
            model.prompter.processor,
            scores_as_drawn=sampler,
        )

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        self._model.worker.submit(self.row)
        try:
            while not self.reply.whole.finish:
                item = await self._arrived.get()
                if isinstance(item, Exception):
                    raise RefusedError(500, "engine_error", str(item) or type(item).__name__)
                yield self.reply.feed(item)
        finally:
            self.row.has_ended = True

    async def result(self) -> dict[str, Any]:
        async for _ in self.pieces():
            pass
        return self.reply.result()

    async def events(self, connection: Request) -> AsyncIterator[str]:
        for chunk in self.reply.opening_chunks():
            yield _event(chunk)
        try:
            async with _while_connected(connection, [self]), aclosing(self.pieces()) as pieces:
                async for piece in pieces:
                    if news := self.reply.chunk(piece):
                        yield "".join(map(_event, self.reply.closing_chunk(news) if piece.finish else [news]))
        except RefusedError as refusal:
            yield _event(refusal.body())
        yield "data: [DONE]\n\n"


@asynccontextmanager
async def _while_connected(connection: Request, answers: list[_Answer]) -> AsyncIterator[None]:
    """A client that leaves gives up its places, and so does one whose request has failed."""

    def end() -> None:
        for answer in answers:
            if not answer.row.has_ended:
                answer.row.fail(ConnectionError("the client has left"))

    async def watch() -> None:
        while (await connection.receive())["type"] != "http.disconnect":
            pass
        end()

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        end()


def _event(body: dict[str, Any]) -> str:
    return f"data: {json.dumps(body, ensure_ascii=False, separators=(',', ':'))}\n\n"


def _app(models: dict[str, Served], *, sampler: bool) -> FastAPI:
    app, started = FastAPI(openapi_url=None), int(time.time())

    async def respond(
        connection: Request,
        requests: Sequence[fields.Chat | fields.Completion],
        prompt_of: Callable[..., prompts.Prompt],
    ) -> Response:
        """The requests differ only in their prompts."""
        if not (model := models.get(requests[0].model)):
            raise RefusedError(404, "model_not_found", f"Set `model` to {' or '.join(models)}.")
        # A long prompt or a large schema takes a while, in which other answers stream on.
        answers = [
            _Answer(model, request, await asyncio.to_thread(prompt_of, model, request), sampler=sampler)
            for request in requests
        ]
        if answers[0].has_logprobs:
            await asyncio.to_thread(lambda: model.vocabulary.tokens)
        if requests[0].stream:
            return StreamingResponse(answers[0].events(connection), media_type="text/event-stream")
        async with _while_connected(connection, answers):
            return JSONResponse(replies.together(await asyncio.gather(*(answer.result() for answer in answers))))

    @app.exception_handler(RefusedError)
    async def refuse(_: Request, refusal: RefusedError) -> Response:
        return JSONResponse(refusal.body(), refusal.status)

    @app.post("/v1/chat/completions")
    async def chat_completions(connection: Request) -> Response:
        return await respond(connection, [fields.checked(fields.Chat, await connection.json())], prompts.of_chat)

    @app.post("/v1/completions")
    async def completions(connection: Request) -> Response:
        return await respond(connection, fields.completions(await connection.json()), prompts.of_completion)

    @app.get("/v1/models")
    async def list_models() -> Response:
        entries = [{"id": name, "object": "model", "created": started, "owned_by": "tutti"} for name in models]
        return JSONResponse({"object": "list", "data": entries})

    @app.get("/health")
    async def health() -> Response:
        return Response(status_code=200 if all(model.worker.is_alive() for model in models.values()) else 503)

    if sampler:
        loaded_adapters.add_routes(app, models)
    return app


def serve(models: dict[str, Served], listener: socket.socket, on_ready: Callable[[], None], *, sampler: bool) -> None:
    config = uvicorn.Config(
        Gate(_app(models, sampler=sampler)),
        interface="asgi3",
        log_level="warning",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    workers = {model.worker for model in models.values()}
    for worker in workers:
        worker.start()
    # The collector would otherwise stop every stream to walk through the libraries' objects.
    gc.freeze()
    try:
        listener.listen()
        on_ready()
        uvicorn.Server(config).run(sockets=[listener])
    finally:
        for worker in workers:
            worker.close(_GRACE_SECONDS)
