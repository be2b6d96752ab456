"""GRPO through `tutti serve --sampler`: the whole loop, its weights against TRL's, and a server that fails."""

import json
import random
import shutil
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest
import torch
import transformers
from trl.trainer import grpo_trainer

import reward_functions
import tiny
import trl_peer
from harness import LORA, ROOT, Run, Workshop, missing
from serving import serving
from test_grpo import END, KEYS, ROUNDS, given_completions, own, prompts
from tool_play import calling_model
from tool_play import own as own_tool
from tutti_trainer.generation.turns import Completion, Turn
from tutti_trainer.objectives.rollouts.from_server import FromServer
from tutti_trainer.objectives.rollouts.vllm_client import Client
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

KEY = "a-key-for-this-test"
GAP = "sampling/sampling_logp_difference/max"


def through(client):
    return {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": str(client.base_url), **LORA}


def sampler(openai, shop, model, **options):
    return serving(openai, shop, model, "--sampler", "--name", "base", TUTTI_API_KEY=KEY, **options)


def post(client, route, body, key=KEY):
    request = urllib.request.Request(
        f"{client.base_url}{route}", json.dumps(body).encode(), {"Authorization": f"Bearer {key}"}
    )
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("TUTTI_API_KEY", KEY)


@pytest.fixture(scope="module")
def server(openai, binary, models, tmp_path_factory):
    with sampler(openai, Workshop(binary, tmp_path_factory.mktemp("sampler")), models("llama")) as (_, client):
        yield client


@pytest.mark.parametrize("keys", [{}, {"temperature": 0.7, "num_iterations": 2}, {"top_k": 20, "top_p": 0.9}])
def test_the_server_samples_from_each_version_of_the_adapter(shop, llama, server, keys):
    run = shop.train(llama, prompts(24), **KEYS | {"learning_rate": 3e-2}, **through(server), max_steps=8, **keys)
    assert len(run.series(GAP)) == 8 // keys.get("num_iterations", 1)
    assert max(run.series(GAP)) < 1e-3
    assert min(run.series("grad_norm")) > 0
    assert [model.id for model in server.models.list()] == ["base"]
    assert not (run.folder / ".sampler").exists()


def test_a_server_on_stale_weights_stops_the_run(shop, llama, server, monkeypatch):
    trained = FromServer._trained
    monkeypatch.setattr(FromServer, "_trained", lambda it: {name: t * 0 for name, t in trained(it).items()})
    keys = KEYS | {"learning_rate": 0.1, "tutti": {"max_sampler_gap": 0.01}}
    with pytest.raises(InputError, match=r"step [2-8]: .* stale weights or another base model"):
        shop.train(llama, prompts(24), **keys, **through(server), max_steps=8)


def test_ranks_with_sharded_weights_train_as_one_rank(shop, llama, server):
    keys = {**KEYS, **through(server), "max_steps": 3}
    alone = shop.train(llama, prompts(24), **keys)
    resolved = shop.resolve(llama, prompts(24), **keys | {"per_device_train_batch_size": 4, "fsdp": "full_shard"})
    shop.train_on_ranks(2, {"fsdp": resolved})
    run = Run(resolved["output"]["dir"])
    for name in ("reward", "grad_norm"):
        assert run.series(name) == pytest.approx(alone.series(name), abs=1e-4), name


def test_rollouts_with_tools_come_from_the_server(shop, openai):
    model = calling_model(shop.path("caller"))
    rows = [{"prompt": [{"role": "user", "content": row["prompt"]}]} for row in tiny.pairs(8)]
    keys = ROUNDS | {"max_completion_length": 80, "tools": [own_tool("double")], "reward_funcs": [own_tool("results")]}
    with sampler(openai, shop, model) as (_, client):
        run = shop.train(model, rows, **keys, **through(client), max_steps=3, learning_rate=5e-3)
    assert min(run.series("tools/call_frequency")) > 0
    assert max(run.series(GAP)) < 1e-3


def test_a_server_that_is_killed_and_comes_back_changes_nothing(shop, openai, llama, monkeypatch):
    sample, calls = FromServer.sample, []
    with ExitStack() as servers:
        process, client = servers.enter_context(sampler(openai, shop, llama))
        keys = {**KEYS, **through(client), "max_steps": 4}
        undisturbed = shop.train(llama, prompts(24), **keys)
        restart = threading.Thread(
            target=lambda: servers.enter_context(sampler(openai, shop, llama, port=client.base_url.port))
        )

        def disturbed(*arguments):
            calls.append(arguments)
            if len(calls) == 3:
                process.terminate()
                process.wait()
                restart.start()
            return sample(*arguments)

        monkeypatch.setattr(FromServer, "sample", disturbed)
        run = shop.train(llama, prompts(24), **keys)
        restart.join()
    assert run.series("reward") == undisturbed.series("reward")
    assert "for the sampling server" in run.notices
    with pytest.raises(InputError, match="has not answered for 1 s"):
        shop.train(llama, prompts(24), **keys, vllm_server_timeout=1)


@pytest.mark.parametrize("mode", ["sequence_mask", "sequence_truncate", "token_mask", "token_truncate"])
def test_importance_weights_match_trl(shop, llama, monkeypatch, mode):
    keys = {**ROUNDS, "max_steps": 6, "learning_rate": 2e-3, "shuffle_dataset": False, "beta": 0.1}
    keys |= {"vllm_importance_sampling_mode": mode, "vllm_importance_sampling_clip_max": 1.3}
    keys |= {"vllm_importance_sampling_clip_min": 0.7, "num_iterations": 2 if "mask" in mode else 1}

    def given():
        """A random model gives each token about the same probability."""
        rng, completions = random.Random(1), given_completions()
        even = -torch.tensor(float(tiny.VOCABULARY)).log().item()
        return lambda asked: [(ids, [even + rng.gauss(0, 0.15) for _ in ids]) for ids in completions(asked)]

    for_trl, for_tutti = given(), given()
    functions = {"reward_funcs": [reward_functions.letters]}
    peer = trl_peer.trainer("grpo", llama, prompts(24), shop.path("trl"), lora=True, extra=functions, **keys)
    peer.use_vllm = True
    peer._generate_single_turn = lambda asked, *_: tuple(map(list, zip(*for_trl(asked), strict=True)))
    monkeypatch.setattr(grpo_trainer, "shuffle_sequence_dict", lambda batch: batch)
    theirs = trl_peer.history(peer)

    monkeypatch.setattr(
        FromServer, "sample", lambda _, asked, __: [Completion(c, c[-1] == END, 0, p) for c, p in for_tutti(asked)]
    )
    keys |= {"use_vllm": True, "vllm_mode": "server", "tutti": {"max_sampler_gap": 0}}
    run = shop.train(llama, prompts(24), reward_funcs=own("letters"), **keys, **LORA)
    for name in ("loss", "grad_norm", "sampling/importance_sampling_ratio/mean", GAP):
        assert len(theirs(name)) >= 3, name
        assert run.series(name) == pytest.approx(theirs(name), abs=1e-3, rel=1e-3), name
    assert 0 < max(run.series("sampling/importance_sampling_ratio/clipped")) <= 1
    assert max(run.series("grad_norm")) > 0.01


def test_log_probabilities_are_those_of_the_draw(server, llama):
    prompt = [20, 21, 22]
    body = {"model": "base", "prompt": prompt, "max_tokens": 6, "temperature": 0.5, "top_k": 0, "top_p": 1, "seed": 1}
    _, text = post(server, "completions", body | {"logprobs": 0, "return_token_ids": True})
    (choice,) = json.loads(text)["choices"]
    assert choice["prompt_token_ids"] == prompt
    ids = torch.tensor(choice["token_ids"])
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
        logits = model(torch.tensor([prompt + choice["token_ids"]])).logits[0, len(prompt) - 1 : -1]
    wanted = (logits / 0.5).log_softmax(1).gather(1, ids[:, None])[:, 0]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(wanted.tolist(), abs=1e-4)


def test_adapters_load_only_on_request_and_behind_the_key(shop, openai, llama, server):
    adapter = shop.train(llama, tiny.pairs(4), max_steps=1, **LORA).folder
    body = {"lora_name": "mine", "lora_path": str(adapter)}
    assert post(server, "load_lora_adapter", body, key="another")[0] == 401
    assert post(server, "load_lora_adapter", body | {"lora_path": "org/on-the-hub"})[0] == 400
    assert post(server, "completions", {"model": "mine", "prompt": "a"})[0] == 404
    assert post(server, "load_lora_adapter", body)[0] == 200
    assert post(server, "load_lora_adapter", body)[0] == 400
    assert post(server, "completions", {"model": "mine", "prompt": "a", "max_tokens": 2})[0] == 200
    assert post(server, "unload_lora_adapter", {"lora_name": "mine"})[0] == 200
    assert post(server, "unload_lora_adapter", {"lora_name": "base"})[0] == 404
    with serving(openai, shop, llama, TUTTI_API_KEY=KEY) as (_, plain):
        assert post(plain, "load_lora_adapter", body)[0] == 404
    shop.env["TUTTI_API_KEY"] = ""
    assert "needs a key" in shop.tutti("serve", llama, "--sampler", code=2).stderr
    shutil.rmtree(adapter)


@pytest.mark.slow
def test_requests_and_replies_fit_the_types_of_vllm(shop, llama, server):
    if not (python := ROOT / ".cache" / "vllm" / "bin" / "python").exists():
        missing("vLLM is not installed; run `make vllm-tools`")
    settings = config.parse(shop.resolve(llama, prompts(4), **KEYS, **through(server), top_k=5)).objective.sampling
    adapter = shop.train(llama, tiny.pairs(4), max_steps=1, **LORA).folder
    client, calls = Client(settings, [END], "run-", adapter), []
    send = client._send

    def recorded(method, route, body, timeout):
        status, reply = send(method, route, body, timeout)
        calls.append({"route": route, "body": body, "reply": reply})
        return status, reply

    client._send = recorded
    client.complete(Turn(0, [20, 21], 4, [0]))
    client.unload(adapter.name)
    script = ROOT / "trainer" / "tests" / "vllm_types.py"
    done = subprocess.run([python, script], input=json.dumps(calls), capture_output=True, text=True, env={})
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-3:] == ["/v1/load_lora_adapter", "/v1/completions", "/v1/unload_lora_adapter"]
