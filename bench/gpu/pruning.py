"""What the bundle leaves out of its libraries to stay small. Neither the benchmark nor the self-test needs it."""

import ast
import io
import re
import shutil
import subprocess
import sys
import tokenize
from pathlib import Path

UNUSED_PACKAGES = [
    # Downloads from the Hub.
    *("hf_xet", "kernels", "tomlkit"),
    # Spreadsheets and time zones.
    *("et_xmlfile", "openpyxl", "tzdata"),
    # Scoring answers that are numbers.
    *("math_verify", "latex2sympy2_extended", "antlr4", "antlr4_python3_runtime"),
    # Servers and command lines.
    *("pydantic", "pydantic_core", "rich", "pygments", "markdown_it", "mdurl", "studio", "unsloth_cli"),
]
UNUSED_FILES = [
    # Sources, tests and notes for developers.
    *("bin", "*.dist-info/sboms", "**/tests", "**/include", "pyarrow/src"),
    *(f"**/*.{suffix}" for suffix in ("a", "c", "h", "cpp", "pxd", "pxi", "pyi", "pyx")),
    *("numpy/_core/_[ours]*_tests.*", "pandas/_libs/sas.*", "pandas/_libs/byteswap.*", "huggingface_hub/cli/[!_]*"),
    *("numpy/_core/_simd.*", "transformers/models/*/modular_*.py"),
    # Building extensions, exporting models, and guessing an encoding: all rows here are ASCII.
    *("numpy/distutils", "numpy/f2py", "transformers/exporters/[!_]*", "chardet/models/*.bin", "chardet/models/*.yaml"),
    # Remote storage, and formats that pyarrow imports only if they are there.
    *(f"pyarrow/*{part}*.so*" for part in ("flight", "s3", "gcs", "azure", "hdfs", "orc", "encryption", "cpp_tests")),
    # Copies under names that nothing links against.
    *("pyarrow/libarrow_python*.so", "pyarrow/libarrow_python*.so.*.*"),
    # Faster versions of modules that also come in Python.
    *("yaml/_yaml.*", "charset_normalizer/*.so", "chardet/**/*.so", "*__mypyc.*.so"),
    # Other trainers, servers and hardware.
    *("trl/experimental/*/", "transformers/cli", "liger_kernel/ops/backends/_ascend/ops"),
    *("unsloth_zoo/mlx/[!_r]*", "unsloth_zoo/mlx/repack.py"),
]
# These lose their comments and docstrings. TRL and transformers stay as they are, because Unsloth rewrites them.
UNDOCUMENTED = [
    "chardet",
    *("anyio", "click", "datasets", "dateutil", "dill", "filelock", "fsspec", "httpx", "httpx2", "typer"),
    *("huggingface_hub", "liger_kernel", "packaging", "pandas", "psutil", "pyarrow", "requests", "urllib3"),
    # The rest of NumPy checks its own docstrings.
    *("numpy/fft", "numpy/lib", "numpy/linalg", "numpy/polynomial"),
]
# Unsloth quotes and rewrites these, so they keep their layout, and lose only comments and the words of docstrings.
UNCOMMENTED = ["unsloth", "unsloth_zoo", "accelerate", "peft"]
# transformers has hundreds. These are common text models, and those that peft, Liger and Unsloth always import.
ARCHITECTURES = {
    *("auto", "bloom", "cohere", "distilbert", "encoder_decoder", "falcon_h1", "gemma", "gemma2", "gemma3", "gpt2"),
    *("granite", "llama", "llava", "mistral", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe", "siglip"),
    "qwen3_5",
}


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def prune(libraries: Path) -> None:
    packages = [pattern for name in UNUSED_PACKAGES for pattern in (name, f"{name}-*.dist-info")]
    for pattern in packages + UNUSED_FILES:
        for path in list(libraries.glob(pattern)):
            remove(path)
    _keep_architectures(libraries / "transformers/models")
    for name in UNDOCUMENTED:
        for file in (libraries / name).rglob("*.py"):
            # numpy.ma quotes this one.
            if file.name != "_shape_base_impl.py":
                _undocument(file)
    for name in UNCOMMENTED:
        for file in (libraries / name).rglob("*.py"):
            _uncomment(file)
    # transformers finds a package's release through these lists, whose checksums do not compress.
    for record in libraries.glob("*.dist-info/RECORD"):
        names = [line.partition(",")[0] for line in record.read_text().splitlines()]
        record.write_text("".join(f"{name},,\n" for name in names if (libraries / name).exists()))
    for metadata in libraries.glob("*.dist-info/METADATA"):
        # After the headers comes the README.
        metadata.write_bytes(metadata.read_bytes().partition(b"\n\n")[0] + b"\n")
    for path in libraries.rglob("*.so*"):
        # strip damages the libraries that a wheel has copied in and patched, which are those in NAME.libs.
        if ".so" in path.suffixes and path.parent.suffix != ".libs":
            subprocess.run(["strip", "--strip-unneeded", path], check=True)
    # All of pyarrow links against Substrait and only this module calls it, so any library may answer to its name.
    for path in list(libraries.glob("pyarrow/libarrow_substrait.so.*")):
        for substrait in (path, *libraries.glob("pyarrow/_substrait.*")):
            substrait.unlink()
        path.symlink_to(path.name.replace("substrait", "acero"))


def _undocument(file: Path) -> None:
    """Leaves the source as python -OO sees it."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        # It is for a newer Python than the one that builds the bundle.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    file.write_text(ast.unparse(tree), encoding="utf-8")


def _uncomment(file: Path) -> None:
    """Keeps the licence at the top, and the numbers of all lines."""
    lines = io.StringIO(file.read_text(encoding="utf-8")).readlines()
    header = next((number for number, line in enumerate(lines) if line.strip()[:1] not in ("#", "")), len(lines))
    for token in list(tokenize.generate_tokens(iter(lines).__next__)):
        if token.type == tokenize.COMMENT and token.start[0] > header and token.line.lstrip() == token.string + "\n":
            lines[token.start[0] - 1] = "\n"
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            first, last = node.body[0].lineno - 1, node.body[0].end_lineno or 0
            indent = " " * node.body[0].col_offset
            if lines[first].startswith(indent + '"""') and lines[last - 1].endswith('"""\n'):
                lines[first:last] = [indent + '""" """\n', *["\n"] * (last - first - 1)]
    file.write_text("".join(lines), encoding="utf-8")


def keep_cuda_build(bitsandbytes: Path, cuda: str) -> None:
    builds = {path.stem.removeprefix("libbitsandbytes_"): path for path in bitsandbytes.glob("libbitsandbytes_*.so")}
    wanted = "cuda" + cuda.replace(".", "")
    if wanted not in builds:
        known = sorted(f"{name[4:-1]}.{name[-1]}" for name in builds if name.startswith("cuda"))
        sys.exit(f"bitsandbytes has no build for CUDA {cuda}; set GPU_CUDA to one of {', '.join(known)}")
    for name in builds.keys() - {"cpu", wanted}:
        builds[name].unlink()


def _keep_architectures(models: Path) -> None:
    kept: set[str] = set()
    found = ARCHITECTURES
    while found:
        kept |= found
        sources = (file.read_text(encoding="utf-8") for name in found for file in (models / name).glob("*.py"))
        found = set(re.findall(r"from \.\.(?:\.models\.)?(\w+)", "\n".join(sources))) - kept
    for file in list(models.glob("*/*.py")):
        if file.parent.name in kept:
            continue
        # The tables of all architectures load configurations, which then print harmless complaints of no docstrings.
        if file.name.startswith(("__init__", "configuration_")):
            _undocument(file)
        else:
            file.unlink()
