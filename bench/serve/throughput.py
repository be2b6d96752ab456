"""Measures `tutti serve` beside the bare engine, `transformers serve`, on one model folder.

Both servers stay up, and take turns, so that a change in the machine's load hits both.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[2]
FLOOR = 0.95
# Eight clients together get at least this many times the rate of one.
BATCHING_GAIN = 3
TOPICS = ["the sea", "a fox", "winter", "a clock", "Paris", "bread", "the moon", "a violin"]


def ask(url: str, model: str, topic: str, tokens: int) -> int:
    body = {
        "model": model,
        "messages": [{"role": "user", "content": f"Write a long story about {topic}."}],
        "max_tokens": tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    request = urllib.request.Request(
        url + "/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
    return int(chunks[-1]["usage"]["completion_tokens"])


def speed(url: str, model: str, clients: int, tokens: int) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        total = sum(pool.map(lambda topic: ask(url, model, topic, tokens), TOPICS[:clients]))
    return total / (time.perf_counter() - started)


@contextmanager
def server(command: list[str], home: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {**os.environ, "TUTTI_PYTHON": sys.executable, "TUTTI_HOME": home, "TUTTI_API_KEY": ""}
    env.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", CUDA_VISIBLE_DEVICES="")
    with tempfile.TemporaryFile("w+") as log:
        address = ["--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen([*command, *address], env=env, stdout=log, stderr=log)
        try:
            while process.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.3)
            else:
                log.seek(0)
                sys.exit(log.read())
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    parser.add_argument("--tokens", type=int, default=64, help="tokens to an answer")
    parser.add_argument("--rounds", type=int, default=3, help="for eight clients; one client gets three times as many")
    parser.add_argument("--also", action="append", default=[], metavar="NAME=URL", help="a server that already runs")
    args = parser.parse_args()
    folder = args.model
    if not os.path.isdir(folder):
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.txt", "*.jinja", "model*.safetensors"])

    bare = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder, "--dtype", "float32"]
    ours = [str(ROOT / "bin" / "tutti"), "serve", folder, "--name", "bench"]
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        servers = {
            "tutti serve": (stack.enter_context(server(ours, home)), "bench"),
            "transformers serve": (stack.enter_context(server(bare, home)), folder),
            **{name: (url, "bench") for name, _, url in (entry.partition("=") for entry in args.also)},
        }
        for url, model in servers.values():
            speed(url, model, 1, 4)
        print(f"{'tokens/s':<22}{'clients':>8}{'median':>8}  range")
        ratios, own = [], {}
        for clients in (1, 8):
            rates: dict[str, list[float]] = {name: [] for name in servers}
            for _ in range(args.rounds * (3 if clients == 1 else 1)):
                for name, (url, model) in servers.items():
                    rates[name].append(speed(url, model, clients, args.tokens))
            for name, values in rates.items():
                print(f"{name:<22}{clients:>8}{statistics.median(values):>8.1f}  {min(values):.1f}-{max(values):.1f}")
            own[clients] = statistics.median(rates["tutti serve"])
            ratios.append(own[clients] / statistics.median(rates["transformers serve"]))
            print(f"{'ratio':<22}{clients:>8}{ratios[-1]:>8.2f}", flush=True)
    print(f"eight clients get {own[8] / own[1]:.2f} times the rate of one")
    if own[8] < BATCHING_GAIN * own[1]:
        sys.exit(f"that is below {BATCHING_GAIN}")
    if min(ratios) < FLOOR:
        sys.exit(f"tutti serve is below {FLOOR} of the bare engine")


if __name__ == "__main__":
    main()
