"""`tutti selftest`: reports the device, and then each check as it ends."""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tutti_trainer.runtime.agent import gpus, torchrun
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import EXIT_FAILED


def main(request: dict[str, Any]) -> int:
    with tempfile.TemporaryDirectory(prefix="tutti-selftest-") as scratch:
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(
            HF_HUB_OFFLINE="1",
            TUTTI_DATA_CACHE=f"{scratch}/tokens",
            GLOO_SOCKET_IFNAME=loopback,
            NCCL_SOCKET_IFNAME="lo",
        )
        os.environ.setdefault("TRITON_CACHE_DIR", f"{scratch}/triton")
        # Triton must know before it is imported.
        absence = gpus.missing()
        os.environ["TRITON_INTERPRET"] = "1" if absence else "0"
        method = "fork" if torchrun.preload() else "spawn"
        passed = _check_all(
            request.get("gpus", 0), f"{absence.message}. {absence.hint}" if absence else "", method, Path(scratch)
        )
    return 0 if passed else EXIT_FAILED


def _check_all(wanted_gpus: int, absence: str, method: str, folder: Path) -> bool:
    from tutti_trainer.selftest import kernels, machine, order, workload
    from tutti_trainer.selftest.processes import CheckFailedError, CheckSkippedError, Processes
    from tutti_trainer.selftest.runs import Runs

    processes = Processes(method, folder)
    found = processes.call(machine.look)
    events.emit("device", message=found.name)
    processes.call(partial(workload.write, folder))

    def count_gpus() -> str:
        if found.gpus < wanted_gpus:
            raise CheckFailedError(absence or f"PyTorch sees {found.gpus} of {wanted_gpus} GPUs")
        return f"PyTorch sees {found.gpus}"

    checks: dict[str, Callable[[], str]] = {"gpus": count_gpus} if wanted_gpus else {}
    checks |= {
        f"kernel: {name}": partial(processes.call, partial(kernels.check, name, found)) for name in kernels.CHECKS
    }
    checks |= {f"run: {name}": check for name, check in Runs(found, processes, folder).checks.items()}
    states = set()
    for name in order.chosen(list(checks)):
        events.phase(f"Checking {name}")
        try:
            state, detail = "passed", checks[name]()
        except CheckSkippedError as reason:
            state, detail = "skipped", str(reason)
        except CheckFailedError as failure:
            state, detail = "failed", str(failure)
        states.add(state)
        events.emit("check", name=name, state=state, detail=detail)
    return "failed" not in states
