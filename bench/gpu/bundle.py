"""Packs tutti, its libraries, the peers and the GPU benchmark for a machine that has only PyTorch."""

import argparse
import io
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pruning

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
FOLDER = "tutti-gpu"
# Outside a folder of this name, dill takes pyarrow for the user's code and fails to pickle it, which breaks datasets.
LIBRARIES, UNSLOTH = "trainer/site-packages", "unsloth/site-packages"
TRAINER = "trainer/tutti_trainer"
_NOT_FOR_DECODING = (
    "commands",
    "selftest",
    "training",
    "serving",
    "llamafactory",
    "shipping",
    "objectives",
    "evaluation",
)
# The machine's PyTorch brings these, in the releases that suit it.
WITH_PYTORCH = r"(torch|triton|nvidia-.*|cuda-.*|sympy|mpmath|networkx|setuptools|jinja2|markupsafe)=="
SCRIPTS = [
    *(f"bench/trainer/{name}.py" for name in ("figures", "peer", "reward", "workload")),
    *(f"bench/gpu/{name}.py" for name in ("benchmark", "decoders", "gpu_peer", "inputs", "results", "schedule")),
    *(f"bench/gpu/{name}.py" for name in ("selftests", "turn", "varlen")),
]


def library_pins(uv: str, target: list[str]) -> list[str]:
    resolve = [uv, "pip", "compile", "--quiet", "--no-header", "--no-annotate", *target]
    resolve += ["requirements.txt", "--constraint", "constraints.txt"]
    trainer = subprocess.check_output(resolve, cwd=ROOT / "trainer", text=True).splitlines()
    tools = (ROOT / "trainer/requirements-dev.txt").read_text().splitlines()
    return [
        *(pin for pin in trainer if not re.match(WITH_PYTORCH, pin)),
        *(pin for pin in tools if pin.startswith(("trl==", "liger-kernel=="))),
        f"--requirement={HERE / 'requirements-bundle.txt'}",
    ]


def assemble(folder: Path, args: argparse.Namespace) -> None:
    # Without inlining the binary is a tenth smaller, and it only launches.
    build = ["go", "build", "-gcflags=all=-l", "-ldflags=-s -w", "-o", str(folder / "bin/tutti"), "./cmd/tutti"]
    subprocess.run(build, cwd=ROOT, env=os.environ | {"GOOS": "linux", "GOARCH": "amd64"}, check=True)

    target = [f"--python={sys.executable}", f"--python-version={args.python}", f"--python-platform={args.platform}"]
    # Copies, because stripping a link would change the file in uv's cache.
    install = [args.uv, "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", "--link-mode=copy", *target]
    pins = [pin for pin in library_pins(args.uv, target) if pin.partition("==")[0] not in args.installed]
    subprocess.run([*install, f"--target={folder / LIBRARIES}", *pins], check=True)
    unsloth = f"--requirement={HERE / 'requirements-unsloth.txt'}"
    subprocess.run([*install, f"--target={folder / UNSLOTH}", unsloth], check=True)
    pruning.keep_cuda_build(folder / LIBRARIES / "bitsandbytes", args.cuda)
    for libraries in (LIBRARIES, UNSLOTH):
        pruning.prune(folder / libraries)

    for script in SCRIPTS:
        (folder / script).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / script, folder / script)
    # The turns of decoding import the decoder.
    shutil.copytree(ROOT / TRAINER, folder / TRAINER, ignore=shutil.ignore_patterns("__pycache__", *_NOT_FOR_DECODING))
    shutil.copy(HERE / "run.py", folder / "run")
    shutil.copy(ROOT / "LICENSE", folder)
    (folder / "bundle.json").write_text(json.dumps({"python": args.python, "cuda": args.cuda}))


def pack(folder: Path, archive: Path) -> None:
    """A tar file in two xz streams, since text and machine code compress best with different settings."""
    text: list[Path] = []
    code: list[Path] = []
    # Sorted by their paths within a library, the two releases of a file are neighbours and the second costs little.
    for path in sorted(folder.rglob("*"), key=lambda path: (path.relative_to(folder).parts[1:], path)):
        if path.is_file():
            # The binary holds the trainer's source too, so a copy beside it costs little.
            is_code = ".so" in path.suffixes or path.parent.name == "bin" or path.is_relative_to(folder / TRAINER)
            (code if is_code else text).append(path)

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    whole = io.BytesIO()
    with tarfile.open(fileobj=whole, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for files in (text, code):
            last_start = whole.tell()
            for path in files:
                tar.add(path, path.relative_to(folder.parent), filter=anonymous)

    best = {"id": lzma.FILTER_LZMA2, "preset": 9, "nice_len": 273}
    parts = whole.getbuffer()[:last_start], whole.getbuffer()[last_start:]
    filters = [best | {"lc": 4, "pb": 0}], [{"id": lzma.FILTER_X86}, best]
    with ThreadPoolExecutor() as threads:
        streams = threads.map(lambda part, chain: lzma.compress(part, filters=chain), parts, filters)
        archive.write_bytes(b"".join(streams))


def deliver(packed: Path, archive: Path, limit_mb: float) -> None:
    size_mb = packed.stat().st_size / 1e6
    if size_mb >= limit_mb:
        remedy = "name the machine's own libraries in GPU_INSTALLED, or leave more out in bench/gpu/pruning.py"
        sys.exit(f"the bundle takes {size_mb:.1f} MB, and must stay under {limit_mb:g}; {remedy}")
    archive.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(packed, archive)
    print(f"{archive}: {size_mb:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--uv", required=True)
    parser.add_argument("--python", required=True, choices=["3.11", "3.12", "3.13"])
    parser.add_argument("--cuda", required=True, help="the CUDA release of the machine's PyTorch, such as 13.0")
    parser.add_argument("--platform", required=True, help="of the wheels, in uv's words")
    parser.add_argument("--installed", nargs="*", default=[], help="libraries that the machine has already")
    parser.add_argument("--limit-mb", type=float, required=True)
    args = parser.parse_args()
    # An earlier archive must not pass for the result of a build that fails.
    args.archive.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder, packed = Path(scratch, FOLDER), Path(scratch, "packed")
        assemble(folder, args)
        pack(folder, packed)
        deliver(packed, args.archive, args.limit_mb)


if __name__ == "__main__":
    main()
