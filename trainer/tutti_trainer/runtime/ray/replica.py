"""The actor that stands for a pod: it runs one agent. It is sent by value, so it imports nothing of tutti's."""

import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

# Ray kills a dying actor's children outright, which would leave the ranks behind. So the agent is a grandchild, and is
# asked to stop when the actor's end of a pipe closes.
_SUPERVISOR = """exec 3<&0
"$@" </dev/null 3<&- & agent=$!
[ -z "$TUTTI_PID_FILE" ] || echo $agent >"$TUTTI_PID_FILE"
{ read -r _ <&3; kill $agent; } >/dev/null 2>&1 & watcher=$!
wait $agent; code=$?
kill $watcher 2>/dev/null
[ -z "$TUTTI_PID_FILE" ] || rm -f "$TUTTI_PID_FILE"
exit $code"""
_ENV_MARK = "TUTTI_POD_UID"
_POLL_SECONDS = 0.25
_SHARING_SECONDS = 5


def ping() -> None:
    """A task that any living node can run."""


class Replica:
    def __init__(self, uid: str, node: int) -> None:
        home = Path(os.environ.get("TUTTI_HOME") or Path.home() / ".tutti")
        self._folder = home / "on-ray" / f"{uid}-{node}"
        self._mark, self._unread = os.urandom(8).hex(), b""

    def describe(self, packages: list[str]) -> tuple[str, str, dict[str, str]]:
        """Returns this node's address, the agent's folder, and the versions of the packages that are here."""
        import ray

        versions = {}
        for name in packages:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        return ray.util.get_node_ip_address(), str(self._folder), versions

    def output_of(self, script: str) -> str:
        return subprocess.run(["sh", "-c", script], capture_output=True, errors="replace").stdout

    def touch(self, path: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).touch()

    def sees(self, path: str) -> bool:
        deadline = time.monotonic() + _SHARING_SECONDS
        while time.monotonic() < deadline:
            # Listing, unlike testing for one name, makes an NFS client ask its server.
            with suppress(OSError):
                if Path(path).name in os.listdir(Path(path).parent):
                    return True
            time.sleep(0.2)
        return False

    def unlink(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def start(self, command: list[str], python: str, given: dict[str, str]) -> None:
        import psutil

        (self._folder / "state").mkdir(parents=True, exist_ok=True)
        # Ray's copy of what came with the job is shared by all who sent the same, so nothing is written there.
        for name in ("job", "inputs"):
            (self._folder / name).unlink(missing_ok=True)
            if Path(name).is_dir():
                (self._folder / name).symlink_to(Path(name).absolute())
        env = {"TUTTI_STATE": str(self._folder / "state"), **os.environ, _ENV_MARK: self._mark}
        if python:
            # What is meant for Ray's Python may not fit this one.
            env.pop("PYTHONPATH", None)
        python = shutil.which(python) or python or sys.executable
        env["PATH"] = os.pathsep.join([os.path.dirname(python), env.get("PATH", os.defpath)])
        # Gloo would go by the host's name, which often resolves to loopback.
        for interface, addresses in psutil.net_if_addrs().items():
            if any(address.address == given["TUTTI_POD_IP"] for address in addresses):
                env.setdefault("GLOO_SOCKET_IFNAME", interface)
        self._output, writer = os.pipe()
        self._keeper = subprocess.Popen(
            ["sh", "-c", _SUPERVISOR, "sh", python, *command[1:]],
            cwd=self._folder,
            env=env | given,
            stdin=subprocess.PIPE,
            stdout=writer,
            stderr=writer,
            start_new_session=True,
        )
        os.close(writer)

    def poll(self, stop: bool) -> tuple[list[str], int | None]:
        """Returns the new lines, and the agent's exit code once there are no more."""
        if stop and self._keeper.stdin:
            self._keeper.stdin.close()
        ready = select.select([self._output], [], [], _POLL_SECONDS)[0]
        data = os.read(self._output, 1 << 20) if ready else b""
        *lines, self._unread = (self._unread + data).split(b"\n")
        code = None if data else self._keeper.wait() if ready else self._keeper.poll()
        if code is not None and self._unread:
            lines.append(self._unread)
        return [line.decode(errors="replace") for line in lines], code if code is None or code >= 0 else 128 - code

    def sweep(self, keep_folder: bool) -> None:
        """Ends whatever the agent has left running."""
        import psutil

        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_ENV_MARK) == self._mark:
                    process.kill()
        # A script's own folder is named in internal/target/ray/plan.go.
        if not (keep_folder and (self._folder / "output").exists()) and not any(self._folder.glob("tutti-output/*")):
            shutil.rmtree(self._folder, ignore_errors=True)
