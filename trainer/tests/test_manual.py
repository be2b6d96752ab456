"""The manual's links lead somewhere, and its tutorials do what they show."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import serving
from harness import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_file_and_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_index_has_every_page():
    index = (ROOT / "docs/README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({page.name})" not in index] == ["README.md"]


def blocks(language, pages=PAGES):
    return [(page, text) for page in pages for own, text in BLOCK.findall(page.read_text()) if own == language]


def test_every_command_has_its_flags(shop):
    for page, text in blocks("sh"):
        for command in re.findall(r"(?:^|&& )(?:\w+=\S+ )*tutti (.*?)(?= [|&>#]|$)", text.replace("\\\n", " "), re.M):
            words = shlex.split(command.partition(" -- ")[0])
            assert f"tutti {words[0]}" in shop.tutti(*words, "--help").stdout, f"{page.name}: {command}"


def test_every_recipe_has_known_keys(shop):
    known, unknown = json.loads(shop.tutti("schema").stdout)["definitions"]["trl"]["properties"], []
    for page, text in blocks("yaml"):
        keys = yaml.safe_load(text) or {}
        if keys.keys() & known.keys() and not keys.keys() & {"base_model", "stage", "apiVersion"}:
            unknown += [f"{page.name}: {key}" for key in keys if key not in known]
            unknown += [f"{page.name}: {k}" for k in keys.get("tutti", {}) if k not in known["tutti"]["properties"]]
    assert not unknown


def assert_shows(printed, shown):
    """The lines are there in their order, and an ellipsis stands for any text."""
    pieces = [piece.strip() for line in shown.splitlines() for piece in line.split("…")]
    rest = printed
    for piece in filter(None, pieces):
        _, found, rest = rest.partition(piece)
        assert found, f"{piece!r} is not in:\n{printed}"


def with_examples():
    for page in sorted({page for page, _ in blocks("console")}):
        trains = re.search(r"^\$ tutti run (?!.*--dry-run)", page.read_text(), re.MULTILINE)
        yield pytest.param(page, id=page.name, marks=[pytest.mark.slow] if trains else [])


@pytest.mark.parametrize("page", list(with_examples()))
def test_a_pages_examples_print_what_it_shows(shop, page):
    """`$ cat FILE` shows a file that the reader is to write."""
    shop.tutti("init")
    session = "".join(text for _, text in blocks("console", [page]))
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        program, *words = shlex.split(command)
        if program == "cat":
            (file := shop.folder / words[0]).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(shown)
            continue
        done = subprocess.run(
            [shop.binary if program == "tutti" else program, *words],
            **{"env": shop.env, "cwd": shop.folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
            text=True,
        )
        assert_shows(done.stdout, shown)
        assert bool(done.returncode) == ("error: " in shown), done.stdout


def follow(shop, page, failing=()):
    """Runs the blocks of commands, and finds each line of a plain block in what the commands before it printed."""
    printed, number = "", 0
    for language, text in BLOCK.findall((ROOT / "docs" / page).read_text()):
        if language == "sh":
            printed = ""
            for line in text.replace("\\\n", " ").splitlines():
                done = shop.tutti(*shlex.split(line, comments=True)[1:], code=int(number in failing))
                printed, number = printed + done.stdout + done.stderr, number + 1
        elif not language:
            assert [line for line in text.splitlines() if line not in printed] == []
    assert number


@pytest.mark.slow
def test_the_first_tutorial(shop):
    """Its figures differ from one processor to another. test_gguf.py has Ollama, and test_serve.py the server."""
    shop.tutti("init")
    printed = ""
    for language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            commands = re.findall(r"^tutti (?!init|serve|push)(.*)", text, re.MULTILINE)
            runs = [shop.tutti(*shlex.split(command, comments=True)) for command in commands]
            printed = "".join(done.stderr + done.stdout for done in runs)
        else:
            assert_shows(printed, re.sub(r"\d[\d.]*", "…", text))
    assert (shop.folder / "gguf/Modelfile").exists()


def test_planning_a_large_job(shop):
    shutil.copytree(ROOT / "examples", shop.folder / "examples")
    follow(shop, "tutorial-planning.md", failing=[0])


def test_the_cluster_tutorials_dry_run(shop):
    follow(shop, "tutorial-cluster.md")


@pytest.mark.slow
def test_the_cluster_tutorials_cells_on_this_machine(shop, openai):
    shop.tutti("init")
    blocks = BLOCK.findall((ROOT / "docs/tutorial-cluster.md").read_text())
    cells = "".join(text for language, text in blocks if language == "python").replace('"k8s"', '"local"')
    paths = {
        "PYTHONPATH": f"{ROOT / 'python'}:{serving.TOOLS}",
        "PATH": f"{Path(shop.binary).parent}:{shop.env['PATH']}",
    }
    printed = subprocess.check_output([sys.executable, "-c", cells], env=shop.env | paths, cwd=shop.folder, text=True)
    assert re.search(r"^Ahoy.*Lima", printed, re.MULTILINE)
    assert (shop.folder / "adapter/adapter_model.safetensors").exists()
    assert shop.json("ls") == []
