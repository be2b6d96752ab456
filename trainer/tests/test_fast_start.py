"""What makes a process start and exit sooner loses none of its work."""

import os
import subprocess
import sys

import pytest

from harness import ROOT

SCRIPT = """
import atexit, sys
from tutti_trainer.spec import fast_start, hub_kernels
hub_kernels.keep_off()
fast_start.defer_compiler()
with fast_start.importing():
    import torch, triton

    compiled = []
    torch.compile = original = lambda function, **options: compiled.append(options) or (lambda x: x + 1)
    from bitsandbytes.backends.default import ops
assert (compiled, torch.compile) == ([], original)
assert [ops._dequantize_4bit_compute(n) for n in (1, 2)] == [2, 3]
assert compiled == [{"dynamic": False}]

atexit.register(print, "last words", file=sys.stderr)
unclosed = open(sys.argv[1], "w")
unclosed.write("kept")
"""


@pytest.mark.usefixtures("triton")
def test_bitsandbytes_compiles_at_first_use_and_the_exit_is_whole_and_quiet(tmp_path):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "trainer")}
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "file"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.endswith("last words\n")
    assert (tmp_path / "file").read_text() == "kept"
