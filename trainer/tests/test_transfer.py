"""Transfers in pods, against a real S3 server."""

import hashlib
import http.server
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, suppress

import pytest

from harness import ROOT, missing
from tutti_trainer.runtime.transfer import credentials, download, fetch, s3, upload
from tutti_trainer.spec.errors import InputError

KEYS = {"AWS_ACCESS_KEY_ID": "test-access-key", "AWS_SECRET_ACCESS_KEY": "test-secret-key"}
MARK = b"a mark in the middle"
BIG = random.Random(0).randbytes(9 << 20) + MARK * 3 + random.Random(1).randbytes(3 << 20)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(autouse=True)
def _quick_and_alone(monkeypatch, tmp_path):
    clean = {k: v for k, v in os.environ.items() if not k.startswith("AWS_") and k != "STORAGE_CONFIG"}
    monkeypatch.setattr(download, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(download, "PIECE", 4 << 20)
    monkeypatch.setattr(os, "environ", {**clean, "HOME": str(tmp_path)})


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    weed = shutil.which("weed", path=f"{ROOT}/.cache/stage-tools/bin:{os.environ['PATH']}")
    if not weed:
        missing("weed is missing: run `make stage-tools`")
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    keys = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    identity = {"name": "test", "actions": ["Admin", "Read", "Write", "List"], "credentials": [keys]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    listeners = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    flags = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -volume.max=1000 "
        "-master.volumeSizeLimitMB=1024 -volume.minFreeSpace=0 -filer.localSocket=filer.sock "
        "-s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock"
    )
    command = [weed, "-logtostderr", "server", *flags.split(), *map("{}={}".format, listeners, ports)]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, env={}, stderr=log) as server:
        yield ports[0]
        server.kill()


@pytest.fixture
def bucket(seaweed):
    os.environ.update(KEYS, AWS_S3_ENDPOINT=f"http://127.0.0.1:{seaweed}")
    made, deadline = s3.Bucket(f"s3://b{uuid.uuid4().hex}"), time.monotonic() + 120
    while True:
        with suppress(Exception):
            made.client.create_bucket(Bucket=made.name)
        try:
            made.client.put_object(Bucket=made.name, Key="ready", Body=b"ready")
            return made
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def held(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def inodes(folder):
    return {p.name: p.stat().st_ino for p in folder.rglob("*") if p.is_file()}


def test_a_folder_goes_there_and_back_and_only_changes_are_fetched_again(bucket, tmp_path):
    files = {"big.bin": BIG, "empty": b"", "a/b c+é.txt": b"deep", ".complete": b"done"}
    uri, to = f"s3://{bucket.name}/model", tmp_path / "to"
    upload(write(tmp_path / "from", {**files, "unnamed": b""}), list(files), uri)
    bucket.client.put_object(Bucket=bucket.name, Key="model-2/neighbour", Body=b"x")
    fetch(uri, to)
    assert held(to) == files

    before = inodes(to)
    os.utime(to / "big.bin", (0, 0))
    bucket.client.put_object(Bucket=bucket.name, Key="model/.complete", Body=b"DONE")
    fetch(uri + "/", to)
    assert [name for name, inode in inodes(to).items() if inode != before[name]] == [".complete"]
    fetch(uri + "/.complete", tmp_path / "one" / "file")
    assert held(tmp_path / "one") == {"file": b"DONE"}


def test_a_listing_of_several_pages(bucket):
    names = {f"{n}.json" for n in range(1010)}
    download.each(names, lambda name: bucket.client.put_object(Bucket=bucket.name, Key=f"p/{name}", Body=b""))
    assert {remote.name for remote in s3.Bucket(f"s3://{bucket.name}/p").find()} == names


def test_the_last_file_stays_away_when_another_fails(bucket, tmp_path):
    too_long = "/".join(["d" * 200] * 6)
    with pytest.raises((InputError, OSError)):
        upload(write(tmp_path, {too_long: b"x", "marker": b""}), [too_long, "marker"], f"s3://{bucket.name}")
    assert [remote.name for remote in bucket.find()] == ["ready"]


@pytest.fixture
def meddler(seaweed):
    """Relays to the server, and passes the first two answers that have MARK through `fault`."""
    listener, faults = socket.create_server(("127.0.0.1", 0)), []

    def relay(source, target):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                if MARK in data and faults and not (data := faults.pop()(data)):
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", seaweed))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=relay, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", faults


@pytest.mark.parametrize("fault", [lambda _: b"", lambda data: data.replace(MARK, MARK.upper())], ids=["cut", "damage"])
def test_faults_on_the_way_are_mended(bucket, meddler, fault, tmp_path):
    os.environ["AWS_S3_ENDPOINT"], faults = meddler
    faults += [fault]
    upload(write(tmp_path / "from", {"big": BIG}), ["big"], f"s3://{bucket.name}/m")
    assert not faults
    faults += [fault, fault]
    fetch(f"s3://{bucket.name}/m", tmp_path / "to")
    assert not faults
    assert held(tmp_path / "to") == {"big": BIG}


def test_mistakes_are_named(bucket, tmp_path):
    to, uri = tmp_path / "to", f"s3://{bucket.name}/ready"
    with pytest.raises(InputError, match="no bucket absent"):
        upload(write(tmp_path, {"f": b""}), ["f"], "s3://absent/x")
    for wrong, says in [("s3://absent/x", "no bucket absent"), (uri[:-1], "no object"), ("gs://b/k", "gs://")]:
        with pytest.raises(InputError, match=says):
            fetch(wrong, to)
    os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    with pytest.raises(InputError, match="refuses these keys"):
        fetch(uri, to)
    for name in KEYS:
        del os.environ[name]
    with pytest.raises(InputError, match="without keys"):
        fetch(uri, to)
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    assert not to.exists()

    config = dict(zip(("access_key_id", "secret_access_key"), KEYS.values(), strict=True))
    os.environ["STORAGE_CONFIG"] = json.dumps({**config, "endpoint_url": bucket.endpoint, "bucket": bucket.name})
    fetch("s3:///ready", to)
    assert to.read_bytes() == b"ready"
    os.environ["STORAGE_CONFIG"] = "{hush"
    with pytest.raises(InputError, match=r"^STORAGE_CONFIG is not a JSON object$"):
        credentials.settings()


@pytest.mark.parametrize("name", ["../evil", "a/../../evil", "link/evil", ".", "a\0b"])
def test_keys_never_lead_outside(tmp_path, name):
    (tmp_path / "to").mkdir()
    (tmp_path / "to" / "link").symlink_to(tmp_path)
    fields = {"size": 1, "version": "", "modified": None, "ranged": False, "checksum": lambda: None}
    remotes = [download.Remote(name=n, shown=n, read=lambda *_: iter([b"x"]), **fields) for n in ("fine", name)]
    with pytest.raises(InputError, match="outside"):
        download.save_all(remotes, tmp_path / "to")
    assert not any(files for _, _, files in os.walk(tmp_path))


class Site(http.server.BaseHTTPRequestHandler):
    """Cuts off the first whole answer for each path."""

    def do_GET(self):
        if self.path.startswith("/private"):
            return self.send_error(403)
        if self.path.startswith("/limited"):
            self.send_response(429)
            self.send_header(*(("RateLimit", '"api";r=0;t=55') if "hub" in self.path else ("Retry-After", "86400")))
            return self.end_headers()
        ranged, body = self.path == "/ranges", BIG
        self.send_response(206 if ranged else 200)
        if ranged:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = BIG[first : last + 1]
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(BIG)}")
            self.send_header("ETag", '"v1"')
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.headers["Range"] != "bytes=0-0" and self.path not in self.server.cut:
            self.server.cut.add(self.path)
            body = body[: 2 << 20]
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_the_web(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.cut, site = set(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch(f"{site}/ranges", tmp_path / "ranges")
        fetch(f"{site}/plain#sha256={hashlib.sha256(BIG).hexdigest()}", tmp_path / "plain")
        before = inodes(tmp_path)
        fetch(f"{site}/ranges", tmp_path / "ranges")
        with pytest.raises(OSError, match="wrong checksum"):
            fetch(f"{site}/plain#sha256={'0' * 64}", tmp_path / "wrong")
        with pytest.raises(InputError, match=r"/private answered 403"):
            fetch(f"{site}/private?signature=hush", tmp_path / "private")
        server.shutdown()
    assert held(tmp_path) == {"ranges": BIG, "plain": BIG}
    assert inodes(tmp_path) == before
    assert len(server.cut) == 2


def test_a_rate_limit_is_waited_out_unless_it_is_too_long(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(download.time, "sleep", pauses.append)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for path in ("limited-hub", "limited-for-a-day"):
            with pytest.raises(OSError, match="429"):
                fetch(f"http://127.0.0.1:{server.server_port}/{path}", tmp_path / "file")
        server.shutdown()
    assert pauses == [55] * (download.TRIES - 1)


@pytest.mark.parametrize(("given", "disabled"), [(None, "true"), ("false", "false")])
def test_an_instance_profile_is_only_used_on_request(monkeypatch, given, disabled):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", given or "")
    if not given:
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    # Without boto3, nothing can ask a metadata address.
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InputError, match="boto3"):
        credentials.connect({})
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == disabled


def test_importing_is_light():
    code = "import sys, tutti_trainer.runtime.transfer; sys.exit(bool({'torch', 'boto3'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "trainer", check=True)
