"""Starts `tutti serve`, and gives the official client for it."""

import itertools
import json
import subprocess
from contextlib import contextmanager

from harness import ROOT

TOOLS = ROOT / ".cache" / "serve"


@contextmanager
def serving(openai, shop, *args, port=0, **env):
    env = {**shop.env, "PYTHONPATH": str(TOOLS), "OMP_NUM_THREADS": "1", "TUTTI_API_KEY": "", **env}
    command = [shop.binary, "serve", *map(str, args), "--port", str(port), "-o", "json"]
    with subprocess.Popen(command, env=env, cwd=shop.folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = itertools.takewhile(lambda line: line != "}\n", process.stdout)
            url = json.loads("".join(lines) + "}")["url"]
            yield process, openai.OpenAI(base_url=url, api_key=env["TUTTI_API_KEY"] or "-", max_retries=0, timeout=60)
        finally:
            process.terminate()
