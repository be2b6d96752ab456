"""ASGI middleware before either engine: the API key, the model's name, and limits.

It imports only the standard library, because vLLM's image loads this one file with --middleware. For the same reason
its settings are variables.
"""

import hmac
import ipaddress
import json
import os
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

KEY_VARIABLE = "TUTTI_API_KEY"
MODELS_VARIABLE = "TUTTI_MODELS"
# Set where the engine would drop a request's tools without a word.
NO_TOOLS_VARIABLE = "TUTTI_NO_TOOLS"
NO_TOOLS = "This model's chat template has no place for `tools`, so it would never see them."
# JSON, by route: the fields that a request gets unless it has them. Under `system` is a chat's system message.
DEFAULTS_VARIABLE = "TUTTI_DEFAULTS"
# Set if the engine may fetch images from web addresses.
IMAGE_URLS_VARIABLE = "TUTTI_ALLOW_IMAGE_URLS"
# Set if GRPO runs may load adapters. The engine then knows the models' names, and this gate does not.
SAMPLER_VARIABLE = "TUTTI_SAMPLER"
LOAD_ROUTE, UNLOAD_ROUTE = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
# The first is without the images.
LARGEST_BODY, LARGEST_WITH_IMAGES = 4 << 20, 32 << 20
MOST_IMAGES = 32
_TOO_LARGE = f"A request may have {LARGEST_BODY >> 20} MiB, and with its images {LARGEST_WITH_IMAGES >> 20} MiB."
MOST_REQUESTS = 256

# Engines have more routes. Some load other models, and some skip the engine's own check of the key.
_ROUTES = {"/v1/models": "GET", "/v1/chat/completions": "POST", "/v1/completions": "POST", "/metrics": "GET"}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class RefusedError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def body(self) -> Message:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "code": self.code}}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app
        self._key = os.environ.get(KEY_VARIABLE, "").encode()
        self._models = os.environ[MODELS_VARIABLE].split(",")
        self._defaults: dict[str, Message] = json.loads(os.environ.get(DEFAULTS_VARIABLE, "{}"))
        self._samples = bool(self._key and os.environ.get(SAMPLER_VARIABLE))
        self._routes = _ROUTES | dict.fromkeys((LOAD_ROUTE, UNLOAD_ROUTE) if self._samples else (), "POST")
        self._open = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http" or (scope["method"], scope["path"]) == ("GET", "/health"):
            return await self._app(scope, receive, send)
        self._open += 1
        body = b""
        try:
            try:
                self._admit(scope)
                if scope["method"] == "POST":
                    body = await _read(receive)
                    request = self._check(body, scope["path"])
                    if defaults := self._defaults.get(scope["path"]):
                        body = json.dumps(_with_defaults(request, defaults)).encode()
                    receive = _replay(body, receive)
            except RefusedError as refusal:
                return await _answer(send, refusal)
            await self._app({**scope, "headers": self._headers(scope, body)}, receive, send)
        finally:
            self._open -= 1

    def _admit(self, scope: Message) -> None:
        headers = dict(scope["headers"])
        if self._key:
            # A Kubernetes API server, as a proxy, keeps Authorization for itself.
            offered = headers.get(b"x-api-key") or headers.get(b"authorization", b"").partition(b" ")[2].strip()
            if not hmac.compare_digest(offered, self._key):
                raise RefusedError(401, "invalid_api_key", "Send the API key as `Authorization: Bearer KEY`.")
        elif not _from_this_machine(headers):
            message = f"Without an API key this server answers only localhost. Start it with {KEY_VARIABLE} set."
            raise RefusedError(403, "key_required", message)
        if self._routes.get(scope["path"]) != scope["method"]:
            message = "The routes are GET /v1/models, POST /v1/chat/completions and POST /v1/completions."
            raise RefusedError(404, "unknown_route", message)
        if self._open > MOST_REQUESTS:
            raise RefusedError(429, "busy", f"{MOST_REQUESTS} requests are waiting already. Try again later.")

    def _check(self, body: bytes, route: str) -> Message:
        try:
            request = json.loads(body)
            # JSON can spell half of a surrogate pair, which no tokenizer takes.
            json.dumps(request, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = ascii(error.object[error.start])[1:-1]
            message = f"The body has {half}, which is half of a character. Do not cut text within a surrogate pair."
            raise RefusedError(400, "invalid_value", message) from None
        except (ValueError, RecursionError) as error:
            raise RefusedError(400, "invalid_json", f"The body is not JSON: {error}") from None
        if not isinstance(request, dict):
            raise RefusedError(400, "invalid_json", "The body must be a JSON object.")
        # An engine answers a request that names no model with the base model.
        name = request.get("model")
        if route in _ROUTES and name not in self._models and not (self._samples and name and isinstance(name, str)):
            status = 404 if name else 400
            raise RefusedError(status, "model_not_found", f"Set `model` to {' or '.join(self._models)}.")
        if request.get("tools") and request.get("tool_choice") != "none" and os.environ.get(NO_TOOLS_VARIABLE):
            raise RefusedError(400, "unsupported_parameter", NO_TOOLS)
        if len(body) - sum(map(len, _image_urls(request))) > LARGEST_BODY:
            raise RefusedError(413, "request_too_large", _TOO_LARGE)
        return request

    def _headers(self, scope: Message, body: bytes) -> list[tuple[bytes, bytes]]:
        """The engine may check the key again, and `curl -d` calls its JSON a form."""
        own = {b"content-type": b"application/json", b"authorization": b"Bearer " + self._key}
        if body and b"content-length" in dict(scope["headers"]):
            own[b"content-length"] = str(len(body)).encode()
        return [*((name, value) for name, value in scope["headers"] if name not in own), *own.items()]


def _image_urls(request: Message) -> list[str]:
    """Checked here, since vLLM would fetch whatever address a part has."""
    messages = request.get("messages")
    contents = [one.get("content") for one in messages if isinstance(one, dict)] if isinstance(messages, list) else []
    parts = [part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict)]
    if other := next((key for part in parts for key in ("video_url", "audio_url") if key in part), ""):
        raise RefusedError(400, "invalid_value", f"This server takes text and images, and no `{other}`.")
    given = [part["image_url"] for part in parts if part.get("image_url")]
    urls = [str(one.get("url") if isinstance(one, dict) else one) for one in given]
    if len(urls) > MOST_IMAGES:
        raise RefusedError(400, "invalid_value", f"A request may have {MOST_IMAGES} images; this has {len(urls)}.")
    for url in urls:
        is_web = url.startswith(("http://", "https://"))
        if not (url.startswith("data:") or (is_web and os.environ.get(IMAGE_URLS_VARIABLE))):
            why = " This server fetches web addresses only with --allow-image-urls." if is_web else ""
            raise RefusedError(400, "invalid_value", f"Send `image_url.url` as data:image/png;base64,...{why}")
    return urls


def _with_defaults(request: Message, defaults: Message) -> Message:
    messages, fields = request.get("messages"), dict(defaults)
    system = fields.pop("system", "")
    if isinstance(messages, list) and messages and all(isinstance(message, dict) for message in messages):
        if system and messages[0].get("role") not in ("system", "developer"):
            messages = [{"role": "system", "content": system}, *messages]
        request = request | {"messages": list(map(_with_parts_joined, messages))}
    return request | {name: value for name, value in fields.items() if request.get(name) is None}


def _with_parts_joined(message: Message) -> Message:
    """As in training. vLLM would put a newline between them."""
    parts = message.get("content")
    if not isinstance(parts, list) or not parts:
        return message
    texts = [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]
    return message | {"content": "".join(texts)} if len(texts) == len(parts) else message


def _from_this_machine(headers: dict[bytes, bytes]) -> bool:
    """Any web page can make a browser call a loopback port; these headers give it away."""
    try:
        addresses = [b"//" + headers.get(b"host", b""), headers.get(b"origin", b"//localhost")]
        return all(is_loopback(urlsplit(address.decode()).hostname) for address in addresses)
    except ValueError:
        return False


async def _read(receive: Receive) -> bytes:
    body, limit = bytearray(), LARGEST_BODY
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > limit and b"data:image" in body:
            limit = LARGEST_WITH_IMAGES
        if len(body) > limit:
            raise RefusedError(413, "request_too_large", _TOO_LARGE)
        if not message.get("more_body"):
            return bytes(body)


def _replay(body: bytes, receive: Receive) -> Receive:
    """Later calls reach the connection, through which the engine learns that the client has left."""
    unread = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed


async def _answer(send: Send, refusal: RefusedError) -> None:
    body = json.dumps(refusal.body()).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", str(len(body)).encode())]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
