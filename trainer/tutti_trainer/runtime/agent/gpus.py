"""Says why PyTorch sees no GPU."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tutti_trainer.spec.errors import ExplainedError

# CUDA does not survive a fork, so it is started in a process of its own.
_PROBE = """
import json, torch
error, count = "", 0
try:
    torch.cuda.init()
    # A build without code for this card fails only at its first kernel.
    torch.ones(1, device="cuda").add_(1).item()
    count = torch.cuda.device_count()
except Exception as failure:
    error = str(failure) or type(failure).__name__
build = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else ""
print("\\n" + json.dumps({"error": error, "torch": torch.__version__, "build": build, "count": count}))
"""
_PROBE_SECONDS = 600
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# dxg is the device under WSL.
_DEVICE_FILES = {"CUDA": ("nvidia[0-9]*", "dxg"), "ROCm": ("kfd", "dxg")}
_OTHER_BUILD = "Name an image (tutti.image) or an interpreter (TUTTI_PYTHON; on Ray, tutti.python) whose PyTorch is"


@dataclass(frozen=True)
class Probe:
    """What PyTorch said. `error` is empty if a GPU works, and `build` if PyTorch is for CPUs only."""

    error: str
    torch: str
    build: str
    count: int = 0


def missing(least: int = 1) -> ExplainedError | None:
    """Returns the cause and the remedy if this Python cannot use that many GPUs."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE], capture_output=True, errors="replace", timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return _error(f"the driver did not answer in {_PROBE_SECONDS} s", "Check the node with nvidia-smi or amd-smi.")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        cause = f"PyTorch ended with code {done.returncode} as it looked for one: {last_line}"
        return _error(cause, "Check that PyTorch is whole, and that it fits the node's driver.")
    probe = Probe(**json.loads(done.stdout.splitlines()[-1]))
    if probe.error:
        return _error(*explain(probe, os.environ, Path("/dev")))
    if probe.count < least:
        hint = f"Check the node with nvidia-smi or amd-smi, and that none of {', '.join(_VISIBILITY)} hides any."
        return ExplainedError("NoGPU", f"the job asked for {least} GPUs on this node and sees {probe.count}", hint)
    return None


def _error(cause: str, remedy: str) -> ExplainedError:
    message = f"the job asked for GPUs and sees none: {cause}"
    return ExplainedError("NoGPU", message, f"{remedy} To train on the CPU, use --gpus 0.")


def explain(probe: Probe, env: Mapping[str, str], dev: Path) -> tuple[str, str]:
    """Returns a cause and its remedy. The causes that would hide the others come first."""
    if not probe.build:
        return f"PyTorch {probe.torch} is a build for CPUs only", f"{_OTHER_BUILD} built for CUDA or ROCm."
    chosen = {name: env[name] for name in _VISIBILITY if name in env}
    for name, value in chosen.items():
        if not value.strip() or value.startswith("-"):
            return f"{name} is {value!r}, which hides them all", f"Unset {name}."
    present = [build for build, files in _DEVICE_FILES.items() if any(any(dev.glob(file)) for file in files)]
    if not present:
        return (
            f"{dev} has no GPU device, so this machine has none, or this container was not given one",
            "Check the driver with nvidia-smi or amd-smi. In a pod, check the device plugin and runtimeClassName "
            "(tutti.pod_template); under Docker, add --gpus all.",
        )
    if probe.build not in present:
        cause = f"PyTorch {probe.torch} is built for {probe.build}, and the device here needs {present[0]}"
        return cause, f"{_OTHER_BUILD} built for {present[0]}."
    if probe.build == "ROCm" and (dev / "kfd").exists() and not os.access(dev / "kfd", os.R_OK | os.W_OK):
        group = (dev / "kfd").stat().st_gid
        return (
            f"this user may not open {dev / 'kfd'}, which belongs to the group {group}",
            f"Join that group. In a pod, put {group} in securityContext.supplementalGroups (tutti.pod_template).",
        )
    said = " ".join(probe.error.split())[:300]
    if "too old" in said or "insufficient" in said or "Error 803" in said or "Error 804" in said:
        cause = f"the driver is too old for PyTorch {probe.torch}, or does not match it: {said}"
        return cause, f"Update the driver. Or: {_OTHER_BUILD} built for the {probe.build} version that it supports."
    if "no kernel image" in said:
        return f"PyTorch {probe.torch} has no code for this GPU: {said}", f"{_OTHER_BUILD} built for it."
    settings = "".join(f", with {name}={value}" for name, value in chosen.items())
    remedy = "Check that nvidia-smi or amd-smi works there"
    return f"PyTorch {probe.torch} says{settings}: {said}", remedy + (", and lists those devices." if chosen else ".")
