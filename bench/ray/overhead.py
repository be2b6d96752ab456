"""What tutti adds to Ray's own command line. Run it under test/ray/with; docs/benchmarks.md has the method."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPT = "import torch.distributed as dist; dist.init_process_group('gloo'); dist.barrier(); print('done')"
# The least that a job needs to get a script onto a worker, since the head has no CPUs.
BARE = """import subprocess, sys, ray
launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "train.py"]
ray.get(ray.remote(lambda: subprocess.run(launch, check=True).returncode).remote())
"""


def seconds(command: list[str], folder: str) -> float:
    began = time.monotonic()
    subprocess.run(
        command, cwd=folder, env=os.environ | {"TUTTI_HOME": folder + "/.home"}, check=True, capture_output=True
    )
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_known_args()[0].repeats
    tutti = [str(ROOT / "bin/tutti"), "run", "train.py", "--on=ray"]
    ray = [str(ROOT / "test/ray/node"), "ray", "job"]
    times: dict[str, list[float]] = {}
    for repeat in range(repeats + 1):
        with tempfile.TemporaryDirectory() as folder:
            # New content, so that neither finds its upload already there.
            Path(folder, "train.py").write_text(f"{SCRIPT}  # {repeat}")
            Path(folder, "bare.py").write_text(BARE)
            name, submit = f"quick-{repeat}", [*ray, "submit", "--working-dir=."]
            found = {
                "bare, to the end": seconds([*submit, "--", "python", "bare.py"], folder),
                "tutti, to the end": seconds(tutti, folder),
                "tutti, submitted": seconds([*tutti, "--detach", f"--name={name}"], folder),
            }
            seconds([tutti[0], "wait", name], folder)
            bare = [*submit, "--no-wait", f"--submission-id=bare-{name}", "--", "python", "bare.py"]
            found["bare, submitted"] = seconds(bare, folder)
            seconds([*ray, "logs", "--follow", f"bare-{name}"], folder)
        # The first round warms the caches.
        for what, value in found.items() if repeat else ():
            times.setdefault(what, []).append(value)
    for what, values in sorted(times.items(), key=lambda item: item[0].split(", ")[::-1]):
        print(f"{what:20} median {statistics.median(values):5.2f} s, from {min(values):.2f} to {max(values):.2f}")


if __name__ == "__main__":
    main()
