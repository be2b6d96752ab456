"""A Hugging Face Hub on loopback, with as much of its API as its real clients need."""

import base64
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


class Uploads(Handler):
    """Takes commits as the Hub does, with large files through Git LFS. Each repository is {commit: files}."""

    commit = ""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlparse(self.path).path)
        if not path.startswith("/lfs/") and self.headers.get("Authorization") != f"Bearer {self.server.token}":
            return self.reply(401, {"error": "Invalid credentials"})
        for pattern, answer in (
            ("/api/repos/create", self.create),
            ("/api/validate-yaml", lambda: self.reply(200, {})),
            (r"/api/models/([^/]+/[^/]+)", self.about),
            (
                r"/api/models/[^/]+/[^/]+/auth-check/write",
                lambda: self.reply(200 if self.server.may_write else 403, {}),
            ),
            (r"/api/models/([^/]+/[^/]+)/tree/(\w+)", self.tree),
            (r"/api/models/[^/]+/[^/]+/preupload/main", self.modes),
            (r"/[^/]+/[^/]+\.git/info/lfs/objects/batch", self.batch),
            (r"/lfs/(\w+)", self.store),
            (r"/api/models/([^/]+/[^/]+)/commit/main", self.take_commit),
        ):
            if match := re.fullmatch(pattern, path):
                return answer(*match.groups())
        self.reply(404, {})

    do_POST = do_PUT = do_GET

    def create(self):
        if not self.server.may_write:
            return self.reply(403, {"error": "You don't have the rights to create a model under this namespace"})
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or 'me'}/{asked['name']}"
        status = 409 if name in self.server.repos else 200
        self.server.repos.setdefault(name, {COMMIT: {".gitattributes": b""}})
        self.server.private.setdefault(name, bool(asked.get("private")) or asked.get("visibility") == "private")
        self.reply(status, {"url": f"http://{self.headers['Host']}/{name}"})

    def about(self, name):
        self.reply(200, {"id": name, "sha": list(self.server.repos[name])[-1], "private": self.server.private[name]})

    def tree(self, name, commit):
        entries = []
        for path, content in self.server.repos[name][commit].items():
            blob = hashlib.new(self.server.object_format, b"blob %d\0" % len(content) + content).hexdigest()
            large = {"lfs": {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 1}}
            entries.append({**entry(path, content), "oid": blob, **(large if is_large(path) else {})})
        self.reply(200, entries)

    def modes(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = [{"path": p, "uploadMode": "lfs" if is_large(p) else "regular", "shouldIgnore": False} for p in paths]
        self.reply(200, {"files": modes})

    def batch(self):
        objects = json.loads(self.body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self.server.blobs:
                wanted["actions"] = {"upload": {"href": f"http://{self.headers['Host']}/lfs/{wanted['oid']}"}}
        self.reply(200, {"transfer": "basic", "objects": objects})

    def store(self, oid):
        self.server.blobs[oid] = self.server.tamper(self.body)
        self.server.uploads.append(oid)
        self.reply(200, {})

    def take_commit(self, name):
        if self.server.refuses_commits:
            return self.reply(400, {"error": "the connection was cut"})
        history = self.server.repos[name]
        files = dict(list(history.values())[-1])
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header" and value.get("parentCommit") not in (None, list(history)[-1]):
                return self.reply(412, {"error": "A commit has happened since. Please refresh and try again."})
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind != "header":
                large = kind == "lfsFile"
                files[value["path"]] = self.server.blobs[value["oid"]] if large else base64.b64decode(value["content"])
        commit = f"{len(history):040}"
        history[commit] = files
        self.reply(200, {"commitOid": commit, "commitUrl": f"http://{self.headers['Host']}/{name}/commit/{commit}"})


def is_large(path):
    return path.endswith((".safetensors", ".gguf"))


@contextmanager
def taking_uploads(token):
    with ThreadingHTTPServer(("127.0.0.1", 0), Uploads) as server:
        server.repos, server.private, server.blobs, server.uploads = {}, {}, {}, []
        server.may_write, server.object_format = True, "sha1"
        server.token, server.refuses_commits, server.tamper = token, False, lambda content: content
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def serve(repos, token):
    """`repos` maps ids to {file name: bytes}. Those whose id ends in "gated" need the token. ID@COMMIT is a past."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.token = repos, token
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
