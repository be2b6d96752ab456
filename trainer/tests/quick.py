"""The plugin behind `make test-quick`. A test skips itself at the moment when it would take seconds.

So a new test needs no mark, unless it computes for long in its own process without training: that one is `heavy`.
"""

import os
import sys
from pathlib import Path

import pytest

from harness import Workshop

# Any other program may be a server, or a Python that imports PyTorch.
_QUICK_PROGRAMS = {"go", "ldconfig", "uname"}


def _skip_at_a_process(event, details):
    if event != "subprocess.Popen" or "PYTEST_CURRENT_TEST" not in os.environ:
        return
    program, arguments = Path(os.fsdecode(details[0])).name, details[1]
    if program not in _QUICK_PROGRAMS and "--dry-run" not in arguments:
        pytest.skip(f"starts {program}")


def pytest_sessionstart():
    sys.addaudithook(_skip_at_a_process)
    Workshop.train = lambda *_, **__: pytest.skip("trains")
