"""How a function that is named FILE.py:NAME is loaded and identified."""

import json
import shutil
from pathlib import Path

import pytest

from tutti_trainer.spec import local_imports, user_code
from tutti_trainer.spec.errors import InputError

CASES = json.loads((Path(__file__).parent / "rules" / "local_imports.json").read_text())


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def load(folder, name="hooks.py:f"):
    return user_code.load(user_code.parse(f"{folder}/{name}"), "row")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_local_imports_are_those_that_travel(tmp_path, case):
    found = local_imports.of(written(tmp_path, case["files"]) / case["entry"])
    assert sorted(str(path.relative_to(tmp_path)) for path in found.modules) == case["modules"]
    assert [str(path.relative_to(tmp_path)) for path in found.named_files()] == case["named"]


@pytest.mark.parametrize(
    ("entry", "line"),
    [
        ("hooks.py", "from values import N"),
        ("hooks.py", "from .values import N"),
        ("my-hooks.v2.py", "from values import N"),
        ("tokenize.py", "from values import N"),
        ("pkg/hooks.py", "from pkg.values import N"),
        ("pkg/hooks.py", "from .values import N"),
        ("pkg/__init__.py", "from .values import N"),
    ],
)
def test_two_folders_keep_their_own_modules_of_one_name(tmp_path, entry, line):
    def project(number):
        files = {"pkg/__init__.py": "", "values.py": f"N = {number}", "pkg/values.py": f"N = {number}"}
        files[entry] = f"def f(row):\n    {line}\n    return N\n"
        return load(written(tmp_path / str(number), files), f"{entry}:f")

    one, two = project(1), project(2)
    assert [code.call("row", None) for code in (one, two, one)] == [1, 2, 1]
    assert one.digest != two.digest


def test_a_file_runs_once_and_is_identified_by_content(tmp_path):
    files = {"hooks.py": "import seen\nseen.ALL.append(1)\nf = lambda row: len(seen.ALL)\n", "seen.py": "ALL = []"}
    folder = written(tmp_path / "a", files | {"other.py": "from hooks import f\n"})
    first = load(folder)
    assert [load(folder, name).call("row", None) for name in ("other.py:f", "hooks.py:f")] == [1, 1]
    assert load(shutil.copytree(folder, tmp_path / "b")).identity == first.identity
    changed = load(written(folder, {"seen.py": "ALL = [0]"}))
    assert changed.identity != first.identity
    assert changed.call("row", None) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from lib.text import f", r"rows:3: .*hooks.py:f raised KeyError: 'x' \(lib/text.py, line 2\)"),
        ("import absent_one", r"cannot be loaded: ModuleNotFoundError: No module named 'absent_one' \(line 1\)"),
        ("def f(): pass", r"hooks.py:f cannot be called with \(row\)"),
        ("f = 3", "has no function f"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, source, message):
    written(tmp_path, {"hooks.py": source, "lib/text.py": "def f(row):\n    return row['x']\n"})
    with pytest.raises(InputError, match=message):
        load(tmp_path).call("rows:3", {})
