"""Takes vLLM's place, which needs a GPU. It loads the middleware as vLLM does, and answers with what it was given."""

import asyncio
import importlib
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def main():
    flags = dict(argument.split("=", 1) for argument in sys.argv if "=" in argument)
    given = {"arguments": sys.argv, "adapter": os.listdir(flags["--lora-modules"].partition("=")[2])}

    async def app(scope, receive, send):
        await send({"status": 200})
        await send({"body": json.dumps(given).encode()})

    module, _, name = flags["--middleware"].rpartition(".")
    gate = getattr(importlib.import_module(module), name)(app)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = [(key.lower().encode(), value.encode()) for key, value in self.headers.items()]
            asyncio.run(gate({"type": "http", "method": "GET", "path": self.path, "headers": headers}, None, self.send))

        async def send(self, message):
            if "status" in message:
                self.send_response(message["status"])
                self.end_headers()
            self.wfile.write(message.get("body", b""))

    ThreadingHTTPServer((flags["--host"], int(flags["--port"])), Handler).serve_forever()
