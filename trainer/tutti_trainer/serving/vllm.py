"""vLLM's own command line, run in this process. Go chooses its arguments (internal/serve/vllm.go).

Under KServe this file runs alone, in vLLM's image, so it imports only the standard library.
"""

import http.client
import importlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# The marks with which a template writes a call, and vLLM's parser for them. The first that fits counts.
_TOOL_PARSERS = (
    (("<function=", "<parameter="), "qwen3_coder"),
    (("<arg_key>",), "glm45"),
    (("<tool_call>",), "hermes"),
    (("<|tool_call>",), "gemma4"),
    (("<|tool_call|>",), "granite"),
    (("<|tool_call_start|>",), "lfm2"),
    (("<|channel|>", "<|call|>"), "openai"),
    (("[TOOL_CALLS]",), "mistral"),
    (("<|start_header_id|>", "tool_calls"), "llama3_json"),
    (("tool▁call▁begin", "```json"), "deepseek_v3"),
    (("tool▁call▁begin",), "deepseek_v31"),
)
# vLLM's image is built for CUDA 13.
_LEAST_DRIVER = 580


def serve(arguments: list[str], host: str, port: int, on_ready: Callable[[], None]) -> None:
    # Stdout is for events, and stderr is shown after a failure.
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    threading.Thread(target=_await_health, args=(near, port, on_ready), daemon=True).start()
    run(arguments)


def run(arguments: list[str]) -> None:
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    if needs_forward_compatibility(Path("/")):
        os.environ.setdefault("VLLM_ENABLE_CUDA_COMPATIBILITY", "1")
    command = importlib.import_module("vllm.entrypoints.cli.main")
    sys.argv = ["vllm", "serve", *with_tool_parser(arguments)]
    command.main()


def needs_forward_compatibility(root: Path) -> bool:
    """The image's own CUDA libraries can stand in for an older driver's, on data-centre GPUs."""
    with suppress(OSError):
        driver = re.search(r" (\d{3,})\.\d+", (root / "proc/driver/nvidia/version").read_text())
        return driver is not None and int(driver[1]) < _LEAST_DRIVER and (root / "usr/local/cuda/compat").is_dir()
    return False


def with_tool_parser(arguments: list[str]) -> list[str]:
    """Without both of these flags, a model that was trained on tools returns its calls as text."""
    model, *flags = arguments
    if any(flag.replace("_", "-").startswith("--tool-call-parser") for flag in flags):
        return arguments
    parser = tool_parser(_template(model, flags))
    return [model, "--enable-auto-tool-choice", f"--tool-call-parser={parser}", *flags] if parser else arguments


def tool_parser(template: str) -> str:
    return next((parser for marks, parser in _TOOL_PARSERS if all(mark in template for mark in marks)), "")


def _template(model: str, flags: list[str]) -> str:
    named = dict(flag.split("=", 1) for flag in flags if "=" in flag)
    folder = Path(named.get("--tokenizer", model))
    for file in (Path(named.get("--chat-template", folder / "chat_template.jinja")), folder / "tokenizer_config.json"):
        with suppress(OSError, ValueError):
            text = file.read_text(encoding="utf-8")
            return str(json.loads(text).get("chat_template", "")) if file.suffix == ".json" else text
    return ""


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


if __name__ == "__main__":
    run(sys.argv[1:])
