"""A Hugging Face Hub on loopback, with as much of its API as its real clients need."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT, LATER_COMMIT = "1" * 40, "2" * 40
ROUTE = re.compile(
    r"/(?P<api>api/)?(?:models/|datasets/)?(?P<repo>[^/]+/[^/]+)(?:/(?P<verb>[^/]+))?(?:/[^/]+)?/?(?P<path>.*)"
)


def entry(path, content):
    return {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        headers.update(Content_Length=len(body), X_Repo_Commit=self.commit, ETag=f'"{hashlib.sha1(body).hexdigest()}"')
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        posted = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        route = ROUTE.fullmatch(unquote(urlparse(self.path).path))
        repo, verb, path = route.group("repo", "verb", "path") if route else ("", "", "")
        files, self.commit = self.server.repos.get(repo), COMMIT
        if earlier := self.server.repos.get(f"{repo}@{COMMIT}"):
            files, self.commit = (earlier, COMMIT) if COMMIT in self.path else (files, LATER_COMMIT)
        if files is None:
            self.reply(404, {}, X_Error_Code="RepoNotFound")
        elif repo.endswith("gated") and self.headers.get("Authorization") != f"Bearer {self.server.token}":
            self.reply(401, {}, X_Error_Code="GatedRepo")
        elif verb == "resolve" and path in files:
            self.reply(200, files[path])
        elif verb == "tree" and not path:
            self.reply(200, [entry(name, content) for name, content in files.items()])
        elif verb == "paths-info":
            self.reply(200, [entry(name, content) for name, content in files.items() if name in posted])
        elif route["api"] and verb in (None, "revision"):
            self.reply(200, {"id": repo, "sha": self.commit, "siblings": [{"rfilename": name} for name in files]})
        else:
            self.reply(404, {}, X_Error_Code="EntryNotFound")

    do_HEAD = do_POST = do_GET


@contextmanager
def serve(repos, token):
    """`repos` maps ids to {file name: bytes}. Those whose id ends in "gated" need the token. ID@COMMIT is a past."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.token = repos, token
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
