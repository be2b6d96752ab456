"""What the agent does for a job that asked for GPUs, on a machine where it finds none."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

import tiny
from harness import ROOT
from tutti_trainer.commands import prepare
from tutti_trainer.runtime.agent import gpus, output, spec

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)."


@pytest.mark.parametrize(
    ("build", "error", "env", "files", "cause"),
    [
        ("", "not compiled", {"CUDA_VISIBLE_DEVICES": ""}, ["nvidia0"], "for CPUs only"),
        ("CUDA", "none", {"CUDA_VISIBLE_DEVICES": ""}, ["nvidia0"], "CUDA_VISIBLE_DEVICES is '', which hides"),
        ("ROCm", "none", {"HIP_VISIBLE_DEVICES": "-1"}, ["kfd"], "HIP_VISIBLE_DEVICES is '-1', which hides"),
        ("CUDA", "no driver", {"CUDA_VISIBLE_DEVICES": "0"}, ["nvidiactl"], "has no GPU device"),
        ("CUDA", "no driver", {}, ["kfd"], "built for CUDA, and the device here needs ROCm"),
        ("CUDA", TOO_OLD, {}, ["nvidia3"], "the driver is too old for PyTorch 2.11"),
        ("CUDA", "none", {"CUDA_VISIBLE_DEVICES": "7"}, ["nvidia0"], "with CUDA_VISIBLE_DEVICES=7: none"),
    ],
)
def test_the_cause_of_a_missing_gpu(tmp_path, build, error, env, files, cause):
    for name in files:
        (tmp_path / name).touch()
    assert cause in gpus.explain(gpus.Probe(error, "2.11", build), env, tmp_path)[0]


def test_a_recipe_that_sees_no_gpu_fails_for_good_and_trains_nothing(shop, llama):
    shop.env["CUDA_VISIBLE_DEVICES"] = ""
    done = shop.tutti("run", shop.recipe_file(llama, tiny.pairs(4)), "--gpus=1", "--name=blind", code=1)
    status = shop.json("status", "blind")
    assert (status["state"], status["failure"]["reason"]) == ("Failed", "NoGPU")
    assert (status["restarts"], status["step"]) == (0, 0)
    assert "--gpus 0" in done.stderr
    assert "runs on the CPU" not in done.stderr


def test_the_pod_without_gpus_leaves_the_tokens_for_those_with(shop, llama, monkeypatch, capfd):
    rows = shop.rows(tiny.pairs(4))
    (shop.folder / "recipe.json").write_text(json.dumps(shop.resolve(llama, rows)))
    monkeypatch.setenv("TUTTI_DATA_CACHE", str(shop.folder / "tokens"))
    monkeypatch.delenv("TUTTI_DATA_CACHE_GIB")
    monkeypatch.setattr(sys, "argv", ["trainer.pyz", "prepare", str(shop.folder / "agent.json")])
    prepare._check_recipe(spec.Spec(), output.Output(spec.Spec(), spec.Place()))
    assert "in the cache" not in capfd.readouterr().out
    shop.train(llama, rows, max_steps=1)
    assert "its tokens are in the cache" in capfd.readouterr().out


def wheel(folder):
    """A package that, like Liger, would bring its own PyTorch and Triton."""
    with zipfile.ZipFile(folder / "fast-1-py3-none-any.whl", "w") as archive:
        archive.writestr("fast.py", "")
        metadata = (
            "Metadata-Version: 2.1\nName: fast\nVersion: 1\nRequires-Dist: torch>=99\nRequires-Dist: triton>=99\n"
        )
        archive.writestr("fast-1.dist-info/METADATA", metadata)
        archive.writestr("fast-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("fast-1.dist-info/RECORD", "")


# Stands where the ranks would, and reports what they would find.
RANK = """
import importlib.util, json, os, subprocess, sys
from tutti_trainer.runtime.agent import setup
from tutti_trainer.commands import agent

def work(spec, place, output):
    setup.place_triton_cache(spec)
    started = subprocess.run([sys.executable, "-c", "import fast"], stderr=subprocess.DEVNULL).returncode == 0
    print(json.dumps([bool(importlib.util.find_spec("fast")), started, os.environ["TRITON_CACHE_DIR"]]))
    return 0

sys.exit(agent.in_pod(json.loads(sys.argv[1]), work))
"""


def test_optional_packages_come_without_dependencies_or_not_at_all(tmp_path):
    # An image's Python has pip, and the trainer's own has not.
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "image"], check=True)
    request = {"format": 1, "root": str(tmp_path), "needs_gpu": True, "requirements": ["pip"]}
    request["optional_requirements"] = ["fast==1"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("TRITON_")}
    env |= {"PYTHONPATH": str(ROOT / "trainer"), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}

    def pod(**variables):
        command = [tmp_path / "image/bin/python", "-c", RANK, json.dumps(request)]
        *said, found = subprocess.check_output(command, env=env | variables, cwd=tmp_path, text=True).splitlines()
        return "\n".join(said), json.loads(found)

    said, found = pod()
    assert "some slower kernels will run" in said
    assert found == [False, False, str(tmp_path / ".triton/cache")]
    wheel(tmp_path)
    # The launch's other pods do not try again, and a resumed run's do.
    assert pod(TRITON_CACHE_DIR="/mine") == ("", [False, False, "/mine"])
    assert pod(TUTTI_LAUNCH="1")[1][:2] == [True, True]
