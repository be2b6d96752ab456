"""Publishes a digest of the run's events in a ConfigMap, where `tutti status` finds it even when no pod is left."""

import json
import os
import ssl
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from tutti_trainer.runtime.coordination.store import Notes

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EVERY_SECONDS = 1.0
_NOTABLE = ("notice", "data", "restart")
_NOTABLE_KEPT = 60
_LATEST = ("start", "progress", "phase", "checkpoint", "output", "result", "done", "verdict")


def patch(path: str, body: dict[str, Any]) -> None:
    """Merges `body` into an object. {} in `path` stands for the pod's namespace."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    request = urllib.request.Request(
        server + path.format((_ACCOUNT / "namespace").read_text()),
        json.dumps(body).encode(),
        {"Authorization": "Bearer " + (_ACCOUNT / "token").read_text(), "Content-Type": "application/merge-patch+json"},
        method="PATCH",
    )
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"))
    urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(request, timeout=5).close()


def request_lock() -> threading.Lock:
    """A lock that forks wait for. A fork in the middle of a request would inherit the C library's locks."""
    lock = threading.Lock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


class Reporter:
    def __init__(self, config_map: str, state: Path, pod: str) -> None:
        """Without a ConfigMap, the digest is only kept in `state`, from where clients fetch it."""
        self._config_map, self._notes = config_map, Notes(state)
        earlier = self._notes.read("digest") or {}
        self._events: list[dict[str, Any]] = [e for e in earlier.get("events", []) if e["event"] != "verdict"]
        # While the first pod is the only one, its log has all of the run's events.
        self._first_pod = earlier.get("first_pod") or pod
        self._sent: list[dict[str, Any]] | None = None
        self._warned = False
        self._sending = request_lock()
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def add(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        if kind not in _NOTABLE + _LATEST:
            return
        event = {key: value[:4000] if isinstance(value, str) else value for key, value in event.items()}
        events = [e for e in self._events if not _replaces(event, e)]
        notable = [e for e in events if e["event"] in _NOTABLE]
        if len(notable) >= _NOTABLE_KEPT:
            events.remove(notable[0])
        self._events = [*events, event]

    def _keep_sending(self) -> None:
        while True:
            self._send()
            time.sleep(_EVERY_SECONDS)

    def _send(self) -> bool:
        with self._sending:
            if (events := self._events) is self._sent:
                return True
            with suppress(OSError):
                self._notes.write("digest", {"events": events, "first_pod": self._first_pod})
            data = {"events": "\n".join(map(json.dumps, events)), "first_pod": self._first_pod}
            try:
                if self._config_map:
                    patch("/api/v1/namespaces/{}/configmaps/" + self._config_map, {"data": data})
            except (OSError, KeyError) as error:
                if not self._warned:
                    os.write(sys.stderr.fileno(), f"cannot report progress to the cluster: {error}\n".encode())
                self._warned = True
                return False
            self._sent = events
            return True

    def flush(self) -> None:
        any(self._send() for _ in range(3))


def _replaces(new: dict[str, Any], old: dict[str, Any]) -> bool:
    if new["event"] != old["event"] or new["event"] == "restart":
        return False
    return new["event"] != "notice" or bool(new["message"] == old["message"])
