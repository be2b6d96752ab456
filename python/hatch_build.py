"""Puts the binary into the wheel, as a script. GOOS and GOARCH choose the platform, as they do for Go."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# `make dist` names a binary that it has built already.
_ENV_BUILT = "TUTTI_WHEEL_BINARY"
# The binary is static, so one wheel serves glibc and musl. Go 1.26 needs macOS 12.
_PLATFORMS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


class BinaryHook(BuildHookInterface):  # type: ignore[misc, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise SystemExit("Building tutti needs Go 1.21 or later on the PATH. A release's wheel needs none.")
        platform = "/".join(self._go("env", "GOOS", "GOARCH").split())
        if platform not in _PLATFORMS:
            raise SystemExit(f"tutti does not run on {platform}, only on {', '.join(_PLATFORMS)}.")
        self._scratch = tempfile.TemporaryDirectory()
        binary = os.environ.get(_ENV_BUILT)
        if not binary:
            binary = str(Path(self._scratch.name, "tutti"))
            self._go("build", "-buildvcs=auto", "-ldflags=-s -w", "-o", binary, "./cmd/tutti")
        build_data["shared_scripts"] = {os.path.abspath(binary): "tutti"}
        build_data.update(pure_python=False, tag=f"py3-none-{_PLATFORMS[platform]}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _go(self, *arguments: str) -> str:
        return subprocess.check_output(
            ["go", *arguments], cwd=self.root, env=os.environ | {"CGO_ENABLED": "0"}, text=True
        )
