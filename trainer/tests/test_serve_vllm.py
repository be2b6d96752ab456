"""How vLLM is started. vLLM needs a GPU, so a stand-in takes its place: nothing here shows that it serves."""

import json
import os
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

import reference
import tiny
from families import TEMPLATES
from harness import LORA, ROOT, missing
from tutti_trainer.serving import vllm

TOOLS = ROOT / ".cache" / "serve"
STAND_IN = """
import importlib, json, sys, uvicorn

def main():
    flags = dict(argument.split("=", 1) for argument in sys.argv if "=" in argument)

    async def app(scope, receive, send):
        body = json.dumps(sys.argv).encode()
        if scope["method"] == "POST":
            body = (await receive())["body"]
            assert int(dict(scope["headers"])[b"content-length"]) == len(body)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    module, _, name = flags["--middleware"].rpartition(".")
    gate = getattr(importlib.import_module(module), name)(app)
    uvicorn.run(gate, host=flags["--host"], port=int(flags["--port"]), lifespan="off", log_level="error")
"""


@contextmanager
def on_stand_in(shop, *arguments):
    """Gives the server's URL. It answers a GET with its command line, and a POST with the body that reached it."""
    if not (TOOLS / "uvicorn").exists():
        missing("the server's packages are not installed; run `make serve-tools`")
    module = shop.folder / "stand-in" / "vllm" / "entrypoints" / "cli" / "main.py"
    module.parent.mkdir(parents=True)
    module.write_text(STAND_IN)
    env = {**shop.env, "PYTHONPATH": f"{shop.folder / 'stand-in'}:{TOOLS}", "TUTTI_API_KEY": "sesame"}
    env["XDG_CACHE_HOME"] = str(shop.folder / "cache")
    command = [shop.binary, "serve", "--engine", "vllm", "--port", "0", *arguments]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


def ask(url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Authorization": "Bearer sesame"})
    return json.load(urllib.request.urlopen(request))


def test_vllm_gets_the_merged_model_of_an_adapter_that_it_cannot_load(shop, llama):
    rows = tiny.pairs(4)
    keys = {"load_in_4bit": True, "max_steps": 2, "learning_rate": 1e-2, "tutti": {"eval_data": shop.rows(rows)}}
    run = shop.train(llama, rows, **keys, **LORA)
    with on_stand_in(shop, run.folder) as url:
        arguments = ask(f"{url}/models")
        folder = Path(arguments[2])
        assert "--enable-lora" not in arguments
        loss = reference.loss_of(reference.declared(folder), folder, rows)
        assert loss == pytest.approx(run.of("done")[0]["summary"]["eval_loss_after"], rel=1e-4)
    assert not folder.exists()

    cluster = ["serve", run.folder, "--on=k8s", "--gpus=1", "--dry-run"]
    (request,) = filter(None, (item.get("data", {}).get("request.json") for item in shop.json(*cluster)["items"]))
    assert json.loads(request)["engine"] == "transformers"
    for flag in ("--engine=vllm", "--kserve=Standard"):
        assert "trained on a 4-bit base" in shop.tutti(*cluster, flag, code=2).stderr
    with pytest.raises(SystemExit, match="quantised base"):
        vllm.check_adapters([llama, f"--lora-modules=m={run.folder}"])


def test_gpt_oss_gets_the_recipes_system_prompt_and_effort(shop, tmp_path):
    words = tiny.tokenizer(template=(TEMPLATES / "gptoss.jinja").read_text())
    folder = Path(tiny.model(tmp_path / "full", "gpt_oss", words=words, num_local_experts=2, num_experts_per_tok=1))
    recipe = shop.resolve(str(folder), tiny.pairs(1))

    def record(**variables):
        recipe["model"] |= {"system_prompt": "Be brief.", "chat_template_kwargs": variables}
        (folder / "provenance.json").write_text(json.dumps({"recipe": recipe}))

    record(reasoning_effort="low")
    question, system = {"role": "user", "content": "é?"}, {"role": "system", "content": "Be brief."}
    with on_stand_in(shop, folder) as url:
        got = ask(f"{url}/chat/completions", {"model": "full", "messages": [question]})
        assert (got["messages"], got["reasoning_effort"]) == ([system, question], "low")
        own = {"model": "full", "messages": [system | {"content": "Own."}, question], "reasoning_effort": "high"}
        assert ask(f"{url}/chat/completions", own) == own | {"spaces_between_special_tokens": False}
        parts = question | {"content": [{"type": "text", "text": text} for text in "é?"]}
        assert ask(f"{url}/chat/completions", {"model": "full", "messages": [parts]}) == got
        assert "reasoning_effort" not in ask(f"{url}/completions", {"model": "full", "prompt": "?"})
    record(model_identity="A ferry's guide")
    with pytest.raises(SystemExit, match="model_identity"):
        vllm.request_defaults([str(folder)])
    record()
    (folder / "chat_template.jinja").write_text(tiny.CHATML)
    with pytest.raises(SystemExit, match="template of its own"):
        vllm.request_defaults([str(folder)])


@pytest.mark.parametrize(("answer", "added"), [("red", []), ("<think>cat</think>red", ["--reasoning-parser=qwen3"])])
def test_a_template_that_leaves_thinking_to_the_answers_gets_a_parser_by_what_trained(shop, tmp_path, answer, added):
    # As SmolLM3's, it writes the marks only to turn thinking off.
    template = tiny.CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}"
    base = tiny.model(tmp_path / "base", words=tiny.tokenizer(template=template))
    chat = {"messages": [{"role": "user", "content": "Use </think>"}, {"role": "assistant", "content": answer}]}
    folder = str(shop.train(base, [chat], max_steps=1).folder)
    assert vllm.with_parsers([folder]) == [folder, *added]


def test_vllm_gets_its_arguments_and_the_gate(shop):
    folder = tiny.model(shop.folder / "full")
    with on_stand_in(shop, folder, "--", "--dtype=half") as url:
        arguments = ask(f"{url}/models")
        assert (arguments[:3], arguments[-1]) == (["vllm", "serve", folder], "--dtype=half")
        assert "sesame" not in str(arguments)
        # Its template has no place for tools, and vLLM would drop them.
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask(f"{url}/chat/completions", {"model": "full", "tools": [{"type": "function"}]})
        # vLLM itself leaves this route without a key.
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(url.replace("/v1", "/invocations"), b"{}")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.split(":")[2].removesuffix("/v1"))))


@pytest.mark.parametrize(
    ("template", "calls", "reasoning"),
    [
        ("qwen2_5", "hermes", ""),
        ("qwen3", "hermes", "qwen3"),
        ("qwen3_instruct_2507", "hermes", ""),
        ("qwen3_5_think", "qwen3_coder", "qwen3"),
        ("nemotron_3_nano", "qwen3_coder", "nemotron_v3"),
        ("glm4moe", "glm45", "glm45"),
        ("gemma4", "gemma4", "gemma4"),
        ("gptoss", "openai", "openai_gptoss"),
        ("llama3_1", "llama3_json", ""),
        ("deepseek_r1_distill", "deepseek_v3", "deepseek_r1"),
        ("gemma3", "", ""),
        ("llama3", "", ""),
        ("phi3", "", ""),
    ],
)
def test_the_parsers_follow_the_template(template, calls, reasoning):
    arguments = ["acme/base", f"--chat-template={TEMPLATES / template}.jinja"]
    added = ["--enable-auto-tool-choice", f"--tool-call-parser={calls}"] if calls else []
    added += [f"--reasoning-parser={reasoning}"] if reasoning else []
    assert vllm.with_parsers(arguments) == [arguments[0], *added, arguments[1]]
    own = [*arguments, "--tool-call-parser", "mine", "--reasoning_parser=mine"]
    assert vllm.with_parsers(own) == own


def test_adapters_bring_their_bases_commit_and_must_agree(tmp_path):
    for name, commit, template in [("a", "1" * 40, "x"), ("b", "1" * 40, "y"), ("c", "2" * 40, "x")]:
        (tmp_path / name).mkdir()
        config = {"base_model_name_or_path": "acme/base", "revision": commit}
        (tmp_path / name / "adapter_config.json").write_text(json.dumps(config))
        (tmp_path / name / "chat_template.jinja").write_text(template)

    def line(names):
        return ["acme/base", "--lora-modules", *(f"{name}={tmp_path / name}" for name in names), "--port=1"]

    assert vllm.with_base_commit(line("ab"))[1] == f"--revision={'1' * 40}"
    with pytest.raises(SystemExit, match="different commits"):
        vllm.with_base_commit(line("ac"))
    vllm._check_templates_agree(vllm._adapters(line("ac")))
    with pytest.raises(SystemExit, match="one chat template"):
        vllm._check_templates_agree(vllm._adapters(line("ab")))


@pytest.mark.parametrize(
    ("driver", "libraries", "needed"), [(570, True, True), (580, True, False), (570, False, False)]
)
def test_an_older_driver_gets_the_images_cuda(tmp_path, driver, libraries, needed):
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}.86.15"
    )
    if libraries:
        (tmp_path / "usr/local/cuda/compat").mkdir(parents=True)
    assert vllm.needs_forward_compatibility(tmp_path) == needed


@pytest.mark.slow
def test_vllms_own_parser_takes_the_arguments(shop, llama):
    python = ROOT / ".cache" / "vllm" / "bin" / "python"
    if not python.exists():
        missing("vLLM is not installed; run `make vllm-tools`")
    adapter = shop.train(llama, tiny.pairs(4), max_steps=1, **LORA | {"lora_target_modules": ["lm_head"]}).folder
    comma = shutil.copytree(adapter, shop.folder / "a,b")
    lines = []
    for folders in ([llama], [adapter], [comma, adapter]):
        flags = [
            "--name=m",
            "--on=k8s",
            "--engine=vllm",
            "--gpus=2",
            "--kserve=off",
            "--trust-remote-code",
            "--dry-run",
        ]
        items = shop.json("serve", *folders, *flags)["items"]
        (request,) = filter(None, (item.get("data", {}).get("request.json") for item in items))
        template = f"--chat-template={TEMPLATES / 'qwen3.jinja'}"
        lines.append(vllm.with_parsers([*json.loads(request)["arguments"], template]))

    def parse(lines):
        env = {"PATH": os.environ["PATH"], "HOME": str(shop.folder), "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
        script = ROOT / "trainer" / "tests" / "vllm_parser.py"
        return subprocess.run([python, "-P", script], input=json.dumps(lines), env=env, capture_output=True, text=True)

    done = parse(lines)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout.splitlines()[-1])
    assert {parser for _, parser in vllm._TOOL_PARSERS} <= set(answer["tool_parsers"])
    assert {parser for _, parser in vllm._REASONING_PARSERS} <= set(answer["reasoning_parsers"])
    assert [len(options["lora_modules"] or []) for options in answer["parsed"]] == [0, 1, 2]
    for options in answer["parsed"]:
        assert options["reasoning_parser"] == "qwen3"
        assert (options["tool_call_parser"], options["enable_auto_tool_choice"]) == ("hermes", True)
        assert (options["tensor_parallel_size"], options["max_model_len"]) == (2, -1)
        assert options["override_generation_config"] == {"repetition_penalty": 1.0, "skip_special_tokens": False}
        assert options["middleware"] == ["tutti_trainer.serving.gate.Gate"]
    for options in answer["parsed"][1:]:
        assert (options["served_model_name"], options["max_lora_rank"]) == (["m-base"], 8)
        assert options["enable_lora_embedding_modules"]
        assert "name='m'" in options["lora_modules"][0]
    assert "invalid choice" in parse([[*lines[1], "--max-lora-rank=7"]]).stderr
