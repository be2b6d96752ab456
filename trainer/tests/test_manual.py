"""The manual's links lead somewhere, and its tutorials do what they show."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
