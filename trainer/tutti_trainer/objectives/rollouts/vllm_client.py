"""Samples from one adapter through vLLM's routes, and waits out a server that is busy, down or restarting."""

import http.client
import json
import math
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from tutti_trainer.generation.turns import Completion, Turn
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Sampling
from tutti_trainer.spec.errors import InputError, StoppedError

Json = dict[str, Any]

KEY_VARIABLES = ("TUTTI_API_KEY", "VLLM_API_KEY")
HOW_TO_START = "Start it with `tutti serve BASE_MODEL --sampler`."
_DEFAULT_PATIENCE_SECONDS, _RETRY_SECONDS, _QUICK_SECONDS = 240, 0.5, 10
_MOST_RELOADS, _LARGEST_REPLY = 8, 256 << 20
# What vLLM reports in place of minus infinity.
_NO_LOG_PROB = -9999


class Client:
    """For one version of the weights. Its name begins with `run`, as do those that the same run may have left."""

    def __init__(self, settings: Sampling, stops: list[int], run: str, folder: Path) -> None:
        assert settings.server
        self._settings, self._stops, self._run, self._folder = settings, stops, run, folder
        self._url, self._patience = settings.server.url, settings.server.timeout or _DEFAULT_PATIENCE_SECONDS
        self._key = next(filter(None, map(os.environ.get, KEY_VARIABLES)), "")
        self._loading, self._loads, self._closed = threading.Lock(), 0, threading.Event()
        self._sockets, self._last_heard, self._announced = set[socket.socket](), time.monotonic(), False
        self.is_retrying = False

    def complete(self, turn: Turn, *, narrowed: bool = True) -> Completion:
        """From any thread. Unless `narrowed`, the draws are among all tokens."""
        request, loads = self._request(turn, narrowed), 0
        for _ in range(_MOST_RELOADS):
            loads = self._load(loads)
            status, reply = self._call("POST", "/v1/completions", request)
            # A server that has restarted has forgotten the adapter. One that is stopping gives what it has so far.
            if status != 404 and not self._was_aborted(status, reply):
                return self._completion(turn, self._accepted(status, reply, "a completion"))
        raise self._error(f"has lost the adapter or aborted a completion {_MOST_RELOADS} times in a row")

    def watch(self, *, waiting: bool) -> None:
        """A long answer takes what it takes, but a server that is frozen or cut off fails no request."""
        if not waiting:
            self._last_heard = time.monotonic()
        elif time.monotonic() - self._last_heard > self._patience and not self.is_retrying:
            try:
                self._send("GET", "/health", None, min(self._patience, _QUICK_SECONDS))
            except (OSError, http.client.HTTPException) as error:
                raise self._unreachable(str(error)) from None

    def close(self) -> None:
        """Ends the requests that are under way, which frees their places at the server too."""
        self._closed.set()
        for open_socket in list(self._sockets):
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def unload(self, name: str) -> None:
        """One that stays behind is found by the next version's client."""
        with suppress(OSError, http.client.HTTPException):
            self._send("POST", "/v1/unload_lora_adapter", {"lora_name": name}, min(self._patience, _QUICK_SECONDS))

    def _request(self, turn: Turn, narrowed: bool) -> Json:
        """It names every setting, since vLLM takes the missing ones from the model's generation_config.json."""
        settings = self._settings
        return {
            "model": self._folder.name,
            "prompt": turn.tokens,
            "max_tokens": turn.limit,
            "temperature": settings.temperature,
            "top_p": settings.top_p if narrowed else 1,
            "top_k": settings.top_k if narrowed else 0,
            "min_p": settings.min_p if narrowed else 0,
            "repetition_penalty": 1,
            "seed": int(np.random.SeedSequence(turn.seed).generate_state(1)[0]),
            "stop_token_ids": self._stops,
            "ignore_eos": True,
            "logprobs": 0,
            "return_token_ids": True,
        }

    def _load(self, seen: int) -> int:
        """Unless another thread has done so since the caller's last request. Gives the number of loads."""
        name = self._folder.name
        with self._loading:
            if self._loads == seen:
                listed = self._models()
                for other in listed:
                    if other.startswith(self._run) and other != name:
                        self.unload(other)
                if name not in listed:
                    body = {"lora_name": name, "lora_path": str(self._folder)}
                    status, reply = self._call("POST", "/v1/load_lora_adapter", body, final=500)
                    # Another rank may have been faster.
                    if status != 200 and name not in self._models():
                        hint = f"It must see {self._folder.parent} under that path, and allow the adapter's rank."
                        self._accepted(status, reply, "the adapter", f"{hint} {HOW_TO_START}")
                self._check_temperature_counts()
                self._loads += 1
            return self._loads

    def _models(self) -> list[str]:
        reply = self._accepted(*self._call("GET", "/v1/models", None), "to list its models")
        try:
            return [str(model["id"]) for model in reply["data"]]
        except (LookupError, TypeError):
            raise self._error("does not list its models as vLLM does") from None

    def _check_temperature_counts(self) -> None:
        """Drawn among one token, that token is certain, unless the server reports the model's own distribution."""
        if self._settings.temperature == 1:
            return
        turn = Turn(0, self._stops[:1], 1, [0])
        status, reply = self._call("POST", "/v1/completions", self._request(turn, False) | {"top_k": 1})
        if status == 200 and not self._was_aborted(status, reply) and self._completion(turn, reply).entropy > 1e-3:
            # Tokens that tie for the first place share it.
            ties = math.exp(self._completion(turn, reply).entropy)
            if abs(ties - round(ties)) > 1e-3:
                message = f"reports log-probabilities that ignore temperature {self._settings.temperature:g}"
                raise self._error(message, "Start vLLM with --logprobs-mode processed_logprobs.")

    @staticmethod
    def _was_aborted(status: int, reply: Any) -> bool:
        with suppress(LookupError, TypeError):
            return status == 200 and reply["choices"][0]["finish_reason"] == "abort"
        return False

    def _completion(self, turn: Turn, reply: Any) -> Completion:
        try:
            (choice,) = reply["choices"]
            ids, read = [int(token) for token in choice["token_ids"]], choice["prompt_token_ids"]
            given = [math.nan if value is None else float(value) for value in choice["logprobs"]["token_logprobs"]]
        except (LookupError, TypeError, ValueError):
            raise self._error("gives no token ids with log-probabilities") from None
        if read != turn.tokens:
            raise self._error("has read other tokens than the prompt's")
        if not 0 < len(ids) == len(given) <= turn.limit:
            raise self._error(f"gave {len(ids)} tokens and {len(given)} log-probabilities for at most {turn.limit}")
        log_probs = [value if _NO_LOG_PROB < value < math.inf else math.nan for value in given]
        # The sampled tokens' surprise is an unbiased estimate of the entropy.
        return Completion(ids, ids[-1] in self._stops, -float(np.nansum(log_probs)), log_probs)

    def _call(self, method: str, route: str, body: Json | None, *, final: int = 0) -> tuple[int, Any]:
        """Tries until the server answers. `final` is a server error that another try would not mend."""
        deadline = math.inf
        while not self._closed.is_set():
            try:
                status, reply = self._send(method, route, body, None)
                if status == final or (status < 500 and status != 429):
                    self.is_retrying = False
                    return status, reply
                problem = f"{status} {self._said(reply)}"
            except (OSError, http.client.HTTPException) as error:
                status, problem = 0, str(error) or type(error).__name__
            if status != 429 and not self._closed.is_set():
                deadline, self.is_retrying = min(deadline, time.monotonic() + self._patience), True
                if time.monotonic() > deadline:
                    raise self._unreachable(problem)
                if not self._announced:
                    self._announced = True
                    events.notice(f"waiting up to {self._patience:g} s for the sampling server: {problem}")
            self._closed.wait(_RETRY_SECONDS)
        raise StoppedError

    def _send(self, method: str, route: str, body: Json | None, timeout: float | None) -> tuple[int, Any]:
        """Through no proxy and no redirection, so the key goes only to the server that the recipe names."""
        address = urlsplit(self._url)
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        connection = kind(address.netloc, timeout=_QUICK_SECONDS)
        connection.connect()
        self._sockets.add(own := connection.sock)
        try:
            if timeout is None and self._closed.is_set():
                raise StoppedError
            own.settimeout(timeout)
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._key or '-'}"}
            connection.request(method, address.path + route, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read(_LARGEST_REPLY).decode(errors="replace")
            if response.length:
                raise http.client.HTTPException("its reply was cut short")
        finally:
            self._sockets.discard(own)
            connection.close()
        self._last_heard = time.monotonic()
        with suppress(ValueError):
            return response.status, json.loads(text)
        return response.status, text

    def _accepted(self, status: int, reply: Any, what: str, hint: str = HOW_TO_START) -> Any:
        if status in (401, 403):
            raise self._error("refuses the key", f"Give the run the server's key in {KEY_VARIABLES[0]}.")
        if status != 200:
            raise self._error(f"refuses {what}: {status} {self._said(reply)}", hint)
        return reply

    def _said(self, reply: Any) -> str:
        with suppress(LookupError, TypeError):
            reply = reply["error"]["message"]
        text = " ".join(str(reply).split())
        return (text.replace(self._key, "***") if self._key else text)[:400]

    def _unreachable(self, problem: str) -> InputError:
        hint = f"{HOW_TO_START} Then `tutti resume`. vllm_server_timeout sets the wait."
        return self._error(f"has not answered for {self._patience:g} s: {problem}", hint)

    def _error(self, what: str, hint: str = HOW_TO_START) -> InputError:
        return InputError(f"the sampling server at {self._url} {what}", hint)
