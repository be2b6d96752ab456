"""Prompts that the server must refuse, and cheaply."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tiny
from serving import serving
from test_serve import post

pytestmark = pytest.mark.cpu


def peak_bytes(process):
    (engine,) = [child for child in psutil.Process(process.pid).children() if "serve" in child.cmdline()]
    return int(Path(f"/proc/{engine.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def answer_to(client, prompt, path):
    request = {"prompt": prompt} if path == "completions" else {"messages": [{"role": "user", "content": prompt}]}
    return post(client, path, {"model": "m", "max_tokens": 1, **request})


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak in /proc")
def test_huge_prompts_and_half_characters_get_a_400(openai, shop, llama):
    huge, paths = tiny.sentence(random.Random(0), 1_000_000)[:4_000_000], ["completions", "chat/completions"]
    with serving(openai, shop, llama, "--name=m") as (process, client):
        assert [answer_to(client, "a\N{GRINNING FACE}", path)[0] for path in paths] == [200, 200]
        before = peak_bytes(process)
        with ThreadPoolExecutor(4) as clients:
            answers = list(clients.map(lambda path: answer_to(client, huge, path), paths * 2))
        assert all(status == 400 and "this model reads" in message for status, message in answers)
        assert peak_bytes(process) - before < 400 << 20
        for status, message in (answer_to(client, "a\ud83d", path) for path in paths):
            assert (status, r"\ud83d" in message) == (400, True)
