"""How vLLM is started. vLLM needs a GPU, so a stand-in takes its place: nothing here shows that it serves."""

import json
import socket
import subprocess
import urllib.error
import urllib.request

import pytest

import tiny
from harness import ROOT, missing

TOOLS = ROOT / ".cache" / "serve"
STAND_IN = """
import importlib, json, sys, uvicorn

def main():
    flags = dict(argument.split("=", 1) for argument in sys.argv if "=" in argument)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": json.dumps(sys.argv).encode()})

    module, _, name = flags["--middleware"].rpartition(".")
    gate = getattr(importlib.import_module(module), name)(app)
    uvicorn.run(gate, host=flags["--host"], port=int(flags["--port"]), lifespan="off", log_level="error")
"""


def test_vllm_gets_its_arguments_and_the_gate(shop):
    if not (TOOLS / "uvicorn").exists():
        missing("the server's packages are not installed; run `make serve-tools`")
    module = shop.folder / "stand-in" / "vllm" / "entrypoints" / "cli" / "main.py"
    module.parent.mkdir(parents=True)
    module.write_text(STAND_IN)
    folder = tiny.model(shop.folder / "full")
    env = {**shop.env, "PYTHONPATH": f"{shop.folder / 'stand-in'}:{TOOLS}", "TUTTI_API_KEY": "sesame"}
    command = [shop.binary, "serve", folder, "--engine", "vllm", "--port", "0", "--", "--dtype=half"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            request = urllib.request.Request(f"{url}/models", headers={"Authorization": "Bearer sesame"})
            arguments = json.load(urllib.request.urlopen(request))
            assert (arguments[:3], arguments[-1]) == (["vllm", "serve", folder], "--dtype=half")
            assert "sesame" not in str(arguments)
            # vLLM itself leaves this route without a key.
            with pytest.raises(urllib.error.HTTPError, match="401"):
                urllib.request.urlopen(url.replace("/v1", "/invocations"), b"{}")
        finally:
            process.terminate()
    assert process.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.split(":")[2].removesuffix("/v1"))))
