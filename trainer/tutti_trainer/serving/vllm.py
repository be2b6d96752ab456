"""vLLM's own command line, run in this process. Go chooses its arguments (internal/serve/vllm.go)."""

import http.client
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable


def serve(arguments: list[str], host: str, port: int, on_ready: Callable[[], None]) -> None:
    # Stdout is for events, and stderr is shown after a failure.
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    command = importlib.import_module("vllm.entrypoints.cli.main")
    near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    threading.Thread(target=_await_health, args=(near, port, on_ready), daemon=True).start()
    sys.argv = ["vllm", "serve", *arguments]
    command.main()


def _await_health(host: str, port: int, on_ready: Callable[[], None]) -> None:
    while True:
        connection = http.client.HTTPConnection(host, port, timeout=5)
        try:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return on_ready()
        except (OSError, http.client.HTTPException):
            pass
        finally:
            connection.close()
        time.sleep(0.5)
