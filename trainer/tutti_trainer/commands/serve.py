"""`tutti serve`, on this machine and in a pod alike (internal/model/serve/request.go)."""

import importlib.util
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from tutti_trainer.serving import gate
from tutti_trainer.spec import events, fast_start
from tutti_trainer.spec.errors import InputError

_PACKAGES = {"transformers": ("torch", "transformers", "peft", "fastapi", "uvicorn"), "vllm": ("vllm",)}


def main(request: dict[str, Any]) -> None:
    host, port = request["host"], request["port"]
    if not gate.is_loopback(host) and not os.environ.get(gate.KEY_VARIABLE):
        raise InputError(f"serving on {host} needs an API key", f"Set {gate.KEY_VARIABLE}.")
    if missing := [name for name in _PACKAGES[request["engine"]] if not importlib.util.find_spec(name)]:
        raise InputError(f"{sys.executable} lacks {', '.join(missing)}", "Install that, or unset TUTTI_PYTHON.")
    # As a container's first process it would otherwise ignore this signal.
    signal.signal(signal.SIGTERM, _stop)
    if request["attached"]:
        threading.Thread(target=_stop_with_parent, daemon=True).start()

    for folder, uri in request.get("fetch", {}).items():
        from tutti_trainer.runtime import transfer

        transfer.fetch(uri, Path(folder))

    # In a run's pod, the trainer's container may still be fetching it.
    while request.get("await_base") and os.path.isabs(base := request["base"]["name"]) and not os.path.exists(base):
        time.sleep(1)

    os.environ[gate.IMAGE_URLS_VARIABLE] = "1" if request.get("image_urls") else ""
    os.environ[gate.SAMPLER_VARIABLE] = "1" if request.get("sampler") else ""

    def ready() -> None:
        events.emit("ready", message=os.environ[gate.MODELS_VARIABLE])

    if request["engine"] == "vllm":
        from tutti_trainer.serving import vllm

        _check_bases(request)
        if request.get("sampler"):
            os.environ["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "1"
        os.environ[gate.MODELS_VARIABLE] = ",".join(request["models"])
        return vllm.serve(request["arguments"], host, port, ready)

    listener = _bind(host, port)
    with fast_start.importing():
        from tutti_trainer.serving import engine, loader

    models = loader.load(request)
    os.environ[gate.MODELS_VARIABLE] = ",".join(models)
    engine.serve(models, listener, ready, sampler=bool(request.get("sampler")))


def _check_bases(request: dict[str, Any]) -> None:
    """For vLLM, which loads the weights itself. A base on the Hub is pinned to its commit instead."""
    if request.get("any_base") or not os.path.isdir(request["base"]["name"]):
        return
    from tutti_trainer.model import identity
    from tutti_trainer.spec.config import Model

    for folder in (request["folder"], *(other["folder"] for other in request.get("others", []))):
        if Path(folder, "adapter_config.json").exists():
            identity.check_base_of(folder, Model(**request["base"]))


def _bind(host: str, port: int) -> socket.socket:
    """Connections are refused until the model is loaded and the socket listens."""
    # Naming the protocol makes asyncio send each token at once (TCP_NODELAY).
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}", "Choose another --port.") from None
    return listener


def _stop(*_: Any) -> None:
    raise KeyboardInterrupt


def _stop_with_parent() -> None:
    """Stdin closes however tutti ends, so no server outlives it."""
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
