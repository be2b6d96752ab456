"""Installs what an image lacks, once, into a virtual environment on shared storage that also sees the image's own."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from tutti_trainer.runtime.agent.output import ENV_RELAYED, Output
from tutti_trainer.spec.errors import ExplainedError

_AT_LEAST = re.compile(r"([\w.-]+)(?:(>=|==|<)([\d.]+))?")
# These belong to the image: they were built for its accelerator, or what was built for it depends on them.
_IMAGES_OWN = re.compile(r"(torch|triton|nvidia-|cuda-|numpy|setuptools|sympy|mpmath|networkx)")
_HINT = "Check tutti.packages, tutti.package_index and tutti.ca_config_map, or use an image that has the packages."
# Prints "amd" if AMD's driver is there, and a line such as "550.54.15, 8.0" for each NVIDIA card.
GPU_PROBE = "test -e /dev/kfd && echo amd; timeout 20 nvidia-smi --query-gpu=driver_version,compute_cap --format=csv"
# The last PyTorch whose ordinary build runs on drivers before 580, and on a V100.
_LAST_FOR_CUDA_12 = "torch==2.10.0"
_TORCH_RANGE = re.compile(r"torch([<>][\w.=]+)?")


@contextmanager
def locked(folder: Path, output: Output) -> Iterator[None]:
    """Lets one pod at a time fill a folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                output.pump(0.5)
        yield


def _numbers(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", text)[:3]]


def version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower()


def meets(found: str, requirement: str) -> bool:
    """Anything more than a name with a plain version is left to pip."""
    match = _AT_LEAST.fullmatch(requirement)
    if not match or not found:
        return False
    if match[2] == "==":
        return found == match[3]
    return (_numbers(found) >= _numbers(match[3] or "0")) != (match[2] == "<")


def _is_met(requirement: str) -> bool:
    return meets(version(name_of(requirement)), requirement)


def _exact(requirements: list[str]) -> set[str]:
    """The names of those that ask for one version or one file."""
    return {name_of(r) for r in requirements if "==" in r or "@" in r}


def pinned(requirements: list[str], constraints: str) -> list[str]:
    """Gives plain requirements their tested versions, for an installer that takes no constraints."""
    asked = _exact(requirements)
    pins = {name_of(pin): pin for pin in constraints.splitlines() if ";" not in pin and name_of(pin) not in asked}
    return [pins.get(name_of(r), r) if "==" not in r and _AT_LEAST.fullmatch(r) else r for r in requirements]


def fit_torch(requirements: list[str], probes: list[str]) -> list[str]:
    """For nodes without PyTorch, given what GPU_PROBE printed on each. A build that the user names is left alone.

    Like internal/host/machine, it passes tests/rules/cuda_builds.json.
    """
    torches = [r for r in requirements if name_of(r) == "torch"]
    if not torches or not all(map(_TORCH_RANGE.fullmatch, torches)):
        return requirements
    cards = re.findall(r"(?m)^(\d+)[\d.]*, (\d+\.\d+)", "\n".join(probes))
    if not cards and any(probe.startswith("amd") for probe in probes):
        message = "the nodes have AMD GPUs and no PyTorch, and the ordinary build is for NVIDIA's"
        hint = "Name an image (tutti.image) or an interpreter (tutti.python) that has a PyTorch for ROCm."
        raise ExplainedError("InstallFailed", message, hint)
    if any(int(driver) < 580 or float(capability) < 7.5 for driver, capability in cards):
        return [_LAST_FOR_CUDA_12 if r in torches else r for r in requirements]
    return requirements


def interpreter(root: Path, requirements: list[str], constraints: str, output: Output) -> str:
    """Returns a Python that meets the requirements: this one, if it does."""
    for requirement in requirements:
        # Ray's own images have no PyTorch.
        if re.match(r"torch\b[^-]", requirement) and not _is_met(requirement) and ENV_RELAYED not in os.environ:
            message = f"the image has PyTorch {version('torch') or 'not at all'}, and {requirement} is needed"
            raise ExplainedError("InstallFailed", message, "Name another with tutti.image.")
    if all(map(_is_met, requirements)):
        return sys.executable
    if not version("torch"):
        probe = subprocess.run(["sh", "-c", GPU_PROBE], capture_output=True, errors="replace")
        requirements = fit_torch(requirements, [probe.stdout])
    present = sorted(f"{d.name}=={d.version}" for d in metadata.distributions())
    key = repr([sys.version, sys.executable, platform.machine(), present, requirements, constraints])
    folder = root / "packages" / hashlib.sha256(key.encode()).hexdigest()[:12]
    output.phase("Installing packages")
    with locked(folder, output):
        if not (folder / ".ready").exists():
            _install(folder, requirements, constraints, output)
    return str(folder / "bin" / "python")


def add_on(root: Path, requirements: list[str], failed: Path, output: Output) -> Path | None:
    """Returns a folder for Python's path with just these packages, or None if they are there or cannot be had.

    Their dependencies are left out, since pip would put PyPI's triton over ROCm's, which has another name. `failed`
    spares the other pods from waiting, one after another, for an index that does not answer.
    """
    if all(map(_is_met, requirements)):
        return None
    key = repr([sys.version, platform.machine(), requirements])
    folder = root / "packages" / hashlib.sha256(key.encode()).hexdigest()[:12]
    with locked(folder, output):
        if not (folder / ".ready").exists() and not failed.exists():
            output.phase("Installing packages")
            shutil.rmtree(folder, ignore_errors=True)
            try:
                _pip(sys.executable, ["--no-deps", "--target", str(folder)], requirements, folder, output)
            except ExplainedError as error:
                output.event("notice", message=f"some slower kernels will run, because {error.message}")
                failed.parent.mkdir(parents=True, exist_ok=True)
                failed.touch()
    return folder if (folder / ".ready").exists() else None


def pins_for(requirements: list[str], constraints: str) -> list[str]:
    """Leaves to the image what it was built with. One without PyTorch, such as Ray's, gets the tested release."""
    keeps_torch = bool(version("torch")) and all(_is_met(r) for r in requirements if name_of(r) == "torch")
    asked = _exact(requirements)
    # The pins of what goes with PyTorch hold only for the pinned PyTorch.
    other_torch = keeps_torch or "torch" in asked
    pins = [
        pin
        for pin in constraints.splitlines()
        if name_of(pin) not in asked and not (_IMAGES_OWN.match(pin) and (other_torch or version(name_of(pin))))
    ]
    return [*pins, f"torch=={version('torch')}"] if keeps_torch else pins


def _install(folder: Path, requirements: list[str], constraints: str, output: Output) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    venv.create(folder, symlinks=True)
    # The image's Python may itself be a virtual environment, whose packages --system-site-packages would miss.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "image.pth").write_text(
        "".join(f"import site; site.addsitedir({p!r})\n" for p in site.getsitepackages())
    )
    (folder / "constraints.txt").write_text("\n".join(pins_for(requirements, constraints)))
    _pip(
        str(folder / "bin" / "python"), ["--constraint", str(folder / "constraints.txt")], requirements, folder, output
    )


def _index_flags(python: str) -> list[str]:
    ask = [python, "-m", "pip", "config", "get", "global.index-url"]
    url = os.environ.get("PIP_INDEX_URL") or subprocess.run(ask, capture_output=True, errors="replace").stdout
    index = urlsplit(url.strip())
    if (index.hostname or "").endswith(".redhat.com"):
        # Red Hat's images point pip to an index that has only the versions of their own release.
        return ["--extra-index-url=https://pypi.org/simple"]
    # pip would pass over an index without TLS, and then blame the requirements.
    return ["--trusted-host=" + index.netloc.rpartition("@")[2]] if index.scheme == "http" else []


def _pip(python: str, flags: list[str], requirements: list[str], folder: Path, output: Output) -> None:
    """Leaves `folder` marked as ready, or removes it."""
    command = [python, "-m", "pip", "install", "--no-cache-dir", "--no-input", "--retries=2"]
    command += ["--disable-pip-version-check", *_index_flags(python), *flags, "--", *requirements]
    lines: list[str] = []
    reader, writer = os.pipe()
    output.read(reader, lambda _, line: lines.append(line))
    with subprocess.Popen(command, stdout=writer, stderr=writer) as pip:
        os.close(writer)
        try:
            output.drain(reader, float("inf"))
        except BaseException:
            pip.kill()
            raise
    if pip.returncode:
        shutil.rmtree(folder, ignore_errors=True)
        # When pip itself crashes, its last line says more than "ERROR: Exception:".
        errors = [line for line in lines if line.startswith("ERROR") and not line.rstrip().endswith("Exception:")]
        last = errors or lines or ["it printed nothing"]
        raise ExplainedError("InstallFailed", f"pip cannot install {' '.join(requirements)}: {last[-1]}", _HINT)
    (folder / ".ready").touch()
