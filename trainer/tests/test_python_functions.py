"""Functions that the Python package writes out must do, in a fresh process, what they did in the notebook."""

import json
import linecache
import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

from tutti import UsageError, _inputs


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells as IPython does: in __main__, with their source only in linecache."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run(*cells):
        for cell in map(textwrap.dedent, cells):
            name = f"<cell-{len(linecache.cache)}>"
            monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
            exec(compile(cell, name, "exec"), vars(main))
        return main

    return run


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "kept").mkdir()
    return _inputs.Inputs(lambda: tmp_path / "kept")


def printed(*words):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd="/", env=env)
    assert done.returncode == 0, done.stderr + Path(words[0]).read_text()
    return done.stdout


CASES = {
    "imports and helpers of other cells": [
        "import json, xml.dom.minidom, os.path as osp\nfrom math import sqrt as root\nRATE = 2e-4",
        "def helper(x): return root(x) * RATE",
        "def f(): print(helper(4), json.dumps('é🦜'), osp.split('a/b'), xml.dom.minidom.parseString('<a/>').toxml())",
    ],
    "the latest of two definitions": ["def g(): return 1", "def g(): return 2", "def f(): print(g())"],
    "recursion": [
        "def odd(n): return n > 0 and even(n - 1)\ndef even(n): return n == 0 or odd(n - 1)",
        "def f(): print(odd(7))",
    ],
    "a default keeps its value": ["rate = 1\ndef f(a=rate, *, b=[rate]): print(a, b, rate)", "rate = 2"],
    "closures": ["def make(k):\n  def inner(): print(k, [k * i for i in range(2)])\n  return inner", "f = make(3)"],
    "lambdas of one line": ["a, b = (lambda: 1), (lambda x=2: (lambda: x)())", "f = lambda: print(a(), b())"],
    "decorators": [
        """
        import functools
        def twice(g):
            @functools.wraps(g)
            def wrapper(): return 2 * g()
            return wrapper
        """,
        "@twice\ndef one(): return 1\n@functools.cache\ndef two(): return 2",
        "def f(): print(one(), two())",
    ],
    "classes and their objects": [
        "from dataclasses import dataclass\nimport enum",
        "class Kind(enum.Enum):\n  A = 1\n  B = 2",
        "@dataclass\nclass Config:\n  rate: float = 0.0",
        "@dataclass\nclass Config:\n  rate: float = 0.5\n  kind: Kind = Kind.A",
        """
        class Base:
            def name(self): return 'base'
        class Child(Base):
            @property
            def rate(self): return CONFIG.rate
            def name(self): return super().name() + str(CHILD is self)
        CONFIG, CHILD = Config(kind=Kind.B), Child()
        """,
        "def f(): print(Child().name(), CHILD.name(), CHILD.rate, CONFIG, isinstance(CONFIG, Config), Config())",
    ],
    "values without a literal": [
        "import re\nodd = {'nan': float('nan'), 'set': {1}, 'long': 'x' * 5000, 're': re.compile('a+')}\nsame = odd",
        "def f(): print(odd, same is odd)",
    ],
    "partial": ["import functools\ndef g(a, b): print(a, b)", "f = functools.partial(g, 1, b=[2.5])"],
    "text that looks like code": ['def f():\n  print("""a\n  $(b) \\\\ \'\n""", T)\nT = \'"""\\nimport x\''],
    "annotations that wait": ["from __future__ import annotations\ndef f(a: Unknown = 1): print(a)"],
}


@pytest.mark.parametrize("cells", CASES.values(), ids=CASES)
def test_a_function_does_elsewhere_what_it_does_here(cells, notebook, inputs, capsys):
    function = notebook(*cells).f
    script, hook = inputs.script(function, [], {}), inputs.function(function)
    function()
    here = capsys.readouterr().out
    assert here
    assert printed(*script) == here
    file, name = hook.split(":")
    caller = Path(file).with_name("caller.py")
    caller.write_text(f"import importlib\nimportlib.import_module({Path(file).stem!r}).{name}()")
    assert printed(caller) == here


def test_arguments_arrive_whole_and_paths_go_as_a_scripts_do(notebook, inputs, tmp_path):
    (tmp_path / "rows.txt").write_text("rows")
    main = notebook("import sys\ndef f(a, more): print(a, more['file'].read_text(), more['fn'](), sys.argv[1:])")
    more = {"file": tmp_path / "rows.txt", "fn": notebook("def g(): return 7").g}
    script = inputs.script(main.f, [(1, None, "é")], {"more": more})
    assert tmp_path / "rows.txt" in script
    script[script.index(tmp_path / "rows.txt")] = (tmp_path / "rows.txt").rename(tmp_path / "uploaded.txt")
    assert printed(*script) == "(1, None, 'é') rows 7 []\n"


def test_own_modules_go_along_and_installed_ones_do_not(notebook, inputs, tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/__init__.py").write_text("from .deep import VALUE")
    (tmp_path / "own_package/deep.py").write_text("import packaging\nfrom own_other import VALUE")
    (tmp_path / "own_other.py").write_text("VALUE = 5\nclass Box: size = 6")
    (tmp_path / "own_unused.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    main = notebook(
        "import own_other\nbox = own_other.Box()\ndef f():\n  import own_package as p\n  print(p.VALUE, box.size)"
    )
    script = inputs.script(main.f, [], {})
    copied = {str(file.relative_to(script[0].parent)) for file in script[0].parent.rglob("*.py")}
    assert copied == {"f-function.py", "own_other.py", "own_package/__init__.py", "own_package/deep.py"}
    assert printed(*script) == "5 6\n"


def test_equal_functions_are_one_file_and_changed_ones_another(notebook, inputs):
    first = inputs.function(notebook("K = 1\ndef f(): return K").f)
    assert inputs.function(notebook("def f(): return K").f) == first
    assert inputs.function(notebook("K = 2").f) != first


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (
            "import threading\nlock = threading.Lock()\ndef f(): return lock",
            "lock cannot be sent .* within the function",
        ),
        ("def f(rate): pass", "f: missing a required argument: 'rate'; give its arguments"),
        ("def f(): yield 1", "f yields or is async, so calling it would run nothing"),
        ("async def f(): pass", "f yields or is async"),
        ("exec('def f(): pass')", "the source of f cannot be found"),
        ("import os\nt = {'a': os.environ['MY_TOKEN']}\ndef f(): return t", "t holds the value of MY_TOKEN"),
        ("def m(k):\n  return lambda: k\na, b = m(1), m(2)\ndef f(): a(), b()", "the name k for two different things"),
        ("def m(k):\n  def g():\n    nonlocal k\n  return g\nf = m(1)", "cannot stand alone"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(cell, message, notebook, inputs, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_TOKEN", "not-for-the-cluster")
    with pytest.raises(UsageError, match=message):
        inputs.script(notebook(cell).f, [], {})
    assert not list((tmp_path / "kept").iterdir())


def test_functions_in_a_recipe_become_files(notebook, inputs):
    main = notebook("def polite(completions, **_): return [1.0]")
    recipe = json.loads(inputs.recipe({"reward_funcs": [main.polite, "length"], "tutti": {"loss": max}}).read_text())
    assert recipe["reward_funcs"][1] == "length"
    assert recipe["reward_funcs"][0].endswith("/polite-function.py:polite")
    assert recipe["tutti"]["loss"].endswith(".py:max")
