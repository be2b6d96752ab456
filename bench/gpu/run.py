#!/usr/bin/env python3
"""Usage: run all [FLAGS] | run selftest [FLAGS] | run bench [FLAGS]

The entry point of the GPU bundle. Start it with the Python that has PyTorch; it needs no network.
"""

import json
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent


def check_machine() -> None:
    built = json.loads((BUNDLE / "bundle.json").read_text())
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if python != built["python"]:
        sys.exit(f"this bundle is for Python {built['python']}; make another with GPU_PYTHON={python}")
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit(f"{sys.executable} has no PyTorch; start this script with the Python that has it")
    # Importing PyTorch would take seconds.
    cuda = runpy.run_path(str(Path(torch.origin).with_name("version.py")))["cuda"]
    if cuda and cuda.split(".")[0] != built["cuda"].split(".")[0]:
        print(f"QLoRA will fail: this bundle is for CUDA {built['cuda']}, and PyTorch for {cuda}", file=sys.stderr)


def main() -> None:
    commands = {
        "selftest": [f"{BUNDLE}/bin/tutti", "selftest"],
        "bench": [sys.executable, f"{BUNDLE}/bench/gpu/benchmark.py", f"--unsloth={BUNDLE}/unsloth/site-packages"],
    }
    commands["all"] = [*commands["bench"], "--unproven"]
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    check_machine()
    own = {"TUTTI_PYTHON": sys.executable, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    own["PYTHONPATH"] = f"{BUNDLE}/trainer/site-packages{os.pathsep}{BUNDLE}/bench/trainer"
    command = commands[sys.argv[1]] + sys.argv[2:]
    os.execve(command[0], command, os.environ | own)


if __name__ == "__main__":
    main()
