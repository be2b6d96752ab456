"""Which PyTorch a Ray node gets when its image has none, and from which index packages come."""

import json
import os
import sys
from pathlib import Path

import pytest

from tutti_trainer.runtime.agent import packages
from tutti_trainer.runtime.agent.output import ENV_RELAYED, Output
from tutti_trainer.runtime.agent.spec import Place, Spec
from tutti_trainer.spec.errors import ExplainedError

CASES = json.loads((Path(__file__).parent / "rules" / "cuda_builds.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_a_ray_pod_installs_the_pytorch_that_its_driver_runs(case, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{case['listing']}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv(ENV_RELAYED, "1")
    monkeypatch.setattr(packages, "version", lambda _: "")
    asked = []
    monkeypatch.setattr(
        packages, "_pip", lambda _, flags, names, *__: asked.extend([*names, Path(flags[1]).read_text()])
    )
    packages.interpreter(tmp_path, ["torch>=2.8"], "torch==2.16.0\ntriton==3.9.0", Output(Spec(), Place()))
    assert asked == (["torch==2.10.0", ""] if case["cuda12"] else ["torch>=2.8", "torch==2.16.0\ntriton==3.9.0"])


def test_an_amd_node_is_refused_a_build_for_cuda_but_not_the_users_own():
    with pytest.raises(ExplainedError, match="AMD"):
        packages.fit_torch(["torch>=2.8", "peft"], ["amd\n"])
    for requirements in (["peft"], ["torch>=2.8", "torch==2.11.0+rocm7.2"], ["torch>=2.8", "torch @ https://a/b.whl"]):
        assert packages.fit_torch(requirements, ["amd\n"]) == requirements
        assert packages.pinned(requirements, "torch==2.16.0") == requirements
    # A processor's own graphics, beside NVIDIA's cards.
    assert packages.fit_torch(["torch>=2.8"], ["amd\n580.65.06, 9.0\n"]) == ["torch>=2.8"]


@pytest.mark.parametrize(
    ("own", "adds_pypi"), [("", True), ("https://mirror.example.com/simple", False)], ids=["image", "mirror"]
)
def test_pypi_is_added_to_the_index_of_red_hats_images(own, adds_pypi, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho https://console.redhat.com/api/pypi/public-rhai/rhoai/3.5/cuda13.0-ubi9/simple/")
    python.chmod(0o755)
    monkeypatch.setenv("PIP_INDEX_URL", own)
    assert any("pypi.org" in flag for flag in packages._index_flags(str(python))) == adds_pypi
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert not packages._index_flags(sys.executable)
