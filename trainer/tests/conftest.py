import functools
import os
import subprocess

import pytest

from tutti_trainer.main import QUIET_ENV

# The libraries read these as they are imported.
os.environ.update(QUIET_ENV, CUDA_VISIBLE_DEVICES="")

import torch

import tiny
from harness import ROOT, Workshop

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def binary():
    path = ROOT / "bin" / "tutti"
    subprocess.run(["go", "build", "-o", path, "./cmd/tutti"], cwd=ROOT, check=True)
    return str(path)


@pytest.fixture
def shop(binary, tmp_path):
    return Workshop(binary, tmp_path)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return functools.cache(lambda architecture: tiny.model(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture
def llama(models):
    return models("llama")
