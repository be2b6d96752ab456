"""The examples for images, tools, teachers and forgetting, on their real models."""

import os
import signal

import pytest

import llama_cpp
from harness import ROOT, until
from test_faults import ranks_of

pytestmark = [pytest.mark.slow, pytest.mark.cpu]
EXAMPLES = ROOT / "examples"


def scores(shop, name, metric, *flags):
    return [result["metrics"][metric] for result in shop.json("eval", name, *flags)["results"]]


def test_only_the_pixels_tell_what_to_do_with_a_parcel_in_llama_cpp_too(shop):
    llama_cpp.tools()
    _, tuned = shop.json("run", EXAMPLES / "images.yaml")["summary"]["comparison"]["results"]
    assert tuned["metrics"]["f1"]["value"] == 1
    assert "Images: 3 of 3 answers" in shop.tutti("export", "images", "gguf", "--format", "gguf").stderr


def test_a_guessing_model_learns_to_ask_its_tool_through_a_killed_rank(shop):
    shop.tutti("run", EXAMPLES / "tools-start.yaml")
    # ranks_of looks there.
    (temporary := shop.folder / "tmp").mkdir()
    shop.env["TMPDIR"] = str(temporary)
    shop.tutti("run", EXAMPLES / "tools.yaml", "--procs", "2", "--detach")
    until(lambda: shop.json("status", "tools").get("checkpoint"))
    os.kill(ranks_of(shop)[1], signal.SIGKILL)
    status = shop.json("wait", "tools")
    headline = status["summary"]["headline"]
    print(headline)
    assert status["restarts"] == 1
    assert headline["after"] > headline["before"] + 0.3


def test_a_student_gains_from_its_teacher_on_held_out_rows(shop):
    shop.tutti("run", EXAMPLES / "distill.yaml")
    report = shop.json("eval", "distill")
    print(report["results"])
    found = {result["model"]: result["metrics"][report["metric"]]["value"] for result in report["results"]}
    assert found["distill"] > found["base"] + 0.2
