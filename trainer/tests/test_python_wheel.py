"""The wheel, installed in each of the ways that users have, with no tutti and no Go on the PATH."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.cold]


@pytest.fixture(scope="module")
def uv(binary):
    return subprocess.check_output([binary, "env", "--uv"], text=True).strip()


@pytest.fixture(scope="module")
def wheel(uv, binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    command = [uv, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT]
    subprocess.run(command, env=os.environ | {"TUTTI_WHEEL_BINARY": str(binary)}, check=True)
    (built,) = folder.glob("*.whl")
    return built


@pytest.mark.parametrize("flag", ["--target", "--prefix"])
def test_the_package_finds_its_binary_outside_an_environment(flag, uv, wheel, shop):
    place = shop.folder / "with space"
    subprocess.run([uv, "pip", "install", "--quiet", "--python", sys.executable, flag, place, wheel], check=True)
    (marker,) = place.rglob("py.typed")
    env = shop.env | {"PATH": "", "PYTHONPATH": str(marker.parents[1])}
    subprocess.run([sys.executable, "-Sc", "import tutti; assert tutti.ls() == []"], env=env, check=True)


def test_a_notebook_shows_a_run_which_outlives_an_interrupt_and_a_restart(uv, wheel, shop):
    python = shop.folder / "venv/bin/python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, python.parents[1]], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", python, wheel, "ipykernel==6.30.1"], check=True)
    env = shop.env | {"PATH": os.defpath, "PYTHONPATH": "", "HOME": str(shop.folder)}
    subprocess.run([python, "-P", Path(__file__).with_name("notebook_user.py")], env=env, cwd=shop.folder, check=True)
