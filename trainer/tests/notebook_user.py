"""Drives a real kernel as a user at a notebook does. test_python_wheel.py runs it where the wheel is installed."""

import queue
import time
from pathlib import Path

from jupyter_client.manager import start_new_kernel

CELLS = [
    "import pathlib, time, tutti\n%config InteractiveShell.xmode = 'Plain'\nGATE = pathlib.Path('gate').absolute()",
    "from dataclasses import dataclass\n@dataclass\nclass Settings:\n    rate: float = 0.5",
    """
def train(settings):
    step = 0
    while not GATE.exists():
        step += 1
        tutti.log(step=step, total_steps=100_000, loss=settings.rate / step)
        time.sleep(0.2)
""",
    "run = tutti.run(train, args=[Settings()], name='slow')",
]


def shown(cell, until=None):
    """Runs a cell and returns its outputs. It is interrupted once one of them has the text `until`."""
    sent, outputs, deadline = client.execute(cell), "", time.monotonic() + 600
    while True:
        assert time.monotonic() < deadline, outputs
        try:
            message = client.get_iopub_msg(timeout=1)
        except queue.Empty:
            continue
        content = message["content"]
        if message["parent_header"].get("msg_id") != sent or message["msg_type"] == "execute_input":
            continue
        if content.get("execution_state") == "idle":
            client.get_shell_msg(timeout=60)
            return outputs
        outputs += f"{message['msg_type']} {content}\n"
        if until and until in outputs:
            until = None
            kernel.interrupt_kernel()


kernel, client = start_new_kernel(startup_timeout=300)
try:
    for cell in CELLS:
        assert "'ename'" not in (outputs := shown(cell)), outputs
    outputs = shown("run.wait()", until="<polyline")
    assert all(part in outputs for part in ("update_display_data", "<progress", "'KeyboardInterrupt'")), outputs
    assert "'Running'" in (outputs := shown("run.status().state")), outputs

    kernel.restart_kernel()
    client.wait_for_ready(timeout=300)
    assert "'Running'" in (outputs := shown("import tutti; run = tutti.get('slow'); run.status().state")), outputs
    Path("gate").touch()
    assert "slow succeeded" in (outputs := shown("run.wait()")), outputs
    assert ">0.25</td>" in (outputs := shown("run.metrics()")), outputs
finally:
    Path("gate").touch()
    kernel.shutdown_kernel(now=True)
