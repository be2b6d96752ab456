"""Steps of large models on tensors without contents: their kernels, their waits and their memory."""

import json
import os
import subprocess
import sys

import pytest

from harness import ROOT

# Peaks that the GPU bundle measured on an H100, in steps of about the counted size. See docs/gpu-benchmark.md.
MEASURED_GIB = {"8B LoRA": 40.1, "8B LoRA, a tenth in a shared prefix": 37.8, "0.6B LoRA": 9.3}
SOME = ["8B LoRA", "0.6B full, dtype float32", "four layers of llama, full, DPO", "four layers of qwen3_moe, QLoRA"]


def count(*cases):
    # The count intercepts launches, which the interpreter does not make.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "trainer"), *sys.path]), "TRITON_INTERPRET": "0"}
    command = [
        sys.executable,
        ROOT / "bench/trainer/count.py",
        "--json",
        "--untimed",
        *(["--only", *cases] if cases else []),
    ]
    done = subprocess.run(command, env=env | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


@pytest.mark.usefixtures("binary", "triton")
@pytest.mark.parametrize(
    "cases",
    [SOME, pytest.param([], marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_counted_steps_meet_their_aims(cases):
    counted = count(*cases)
    assert len(counted) >= 2
    for case, figures in counted.items():
        for figure in figures:
            (value,) = figure["values"]
            assert (figure["at_least"] or 0) <= value <= (figure["at_most"] or value), (case, figure)
    for case in counted.keys() & MEASURED_GIB:
        values = {figure["name"]: figure["values"][0] for figure in counted[case]}
        assert values["live GiB"] == pytest.approx(MEASURED_GIB[case], rel=0.03), case
        assert values["tutti check's GiB"] == pytest.approx(MEASURED_GIB[case], rel=0.05), case
    limit = next(figure for figure in counted["8B LoRA"] if figure["name"] == "ms in large products")
    # 7,136 tokens through 6.98e9 weights and 4,192 through the head, each twice, at 798 TFLOP/s.
    assert limit["values"][0] == pytest.approx(4 * (7136 * 6.98e9 + 4192 * 0.525e9) / 798e9, rel=0.01)
