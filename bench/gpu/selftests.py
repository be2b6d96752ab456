"""Runs `tutti selftest` in shares at once, since its checks are small and their time goes to starting processes."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import workload

_MOST_SHARES, _CORES_EACH = 4, 3


class Selftests:
    """Starts them. Each ends by itself after `seconds`, and reports the checks that it has made."""

    def __init__(self, out: Path, seconds: float, cleanup: ExitStack) -> None:
        count = max(1, min(_MOST_SHARES, (os.cpu_count() or 1) // _CORES_EACH))
        command = [workload.TUTTI, "selftest", "-o", "json", "--timeout", f"{seconds:.0f}s"]
        self._out, self._processes = out, []
        log = cleanup.enter_context((out / "selftest.log").open("a"))
        for number in range(1, count + 1):
            env = os.environ | {"TUTTI_SELFTEST_SHARE": f"{number}/{count}"}
            process = cleanup.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log))
            cleanup.callback(process.terminate)
            self._processes.append(process)

    def finish(self) -> list[str]:
        """Waits for them, writes selftest.json, and gives a line for each failure."""
        checks: list[dict[str, Any]] = []
        for process in self._processes:
            silent = {"name": "selftest", "state": "failed", "detail": "it gave no report; see selftest.log"}
            report = process.communicate()[0]
            checks += json.loads(report)["checks"] if report else [silent]
        (self._out / "selftest.json").write_text(json.dumps({"checks": checks}, indent=1))
        lines = [f"{check['state']}: {check['name']}: {check['detail']}" for check in checks]
        print(*lines, sep="\n", flush=True)
        return [line for line in lines if line.startswith("failed")]
