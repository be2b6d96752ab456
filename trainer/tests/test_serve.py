"""`tutti serve` through the official client."""

import itertools
import json
import random
import shutil
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import peft
import psutil
import pytest
import torch
import transformers

import reference
import tiny
import tiny_families
from harness import LORA, Workshop, until
from serving import serving
from tutti_trainer.data.chat import stop_text

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

KEY = "open-sesame-1234"
TAUGHT = dict(zip(tiny.WORDS[:8], (" ".join(tiny.WORDS[i + 3 : i + 6]) for i in range(8)), strict=True))
CONTEXT = 200_000


@pytest.fixture(scope="module")
def taught(binary, tmp_path_factory):
    """A run in the fms guide's format, whose context is too long for an answer ever to fill it."""
    shop = Workshop(binary, tmp_path_factory.mktemp("taught"))
    base = tiny.model(shop.path("base"), max_position_embeddings=CONTEXT)
    rows = [{"question": question, "answer": answer} for question, answer in TAUGHT.items()]
    keys = {
        "data_formatter_template": "### Question:\n{{question}}\n\n### Answer:\n{{answer}}<|im_end|>",
        "response_template": "### Answer:\n",
        **{"peft_method": "lora", "r": 16, "lora_dropout": 0, "target_modules": ["all-linear"]},
        **{"learning_rate": 0.01, "max_steps": 120, "logging_steps": 40},
    }
    shop.tutti("run", shop.recipe_file(base, rows, fms=True, **keys), "--name", "taught")
    return shop, base, rows, keys


@pytest.fixture(scope="module")
def server(openai, taught):
    with serving(openai, taught[0], "taught") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server[1]


def ask(client, question, model="taught", **options):
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=model, messages=messages, **{"max_tokens": 20, **options})


def streamed(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def post(client, path, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(str(client.base_url.join(path)), data, headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, json.loads(error.read())["error"]["message"]


def test_prompt_has_the_tokens_of_training_and_the_taught_answer_comes_back(client, taught):
    shop, base, rows, keys = taught
    tokenizer, examples, _ = shop.examples(base, rows, fms=True, **keys)
    served = transformers.AutoTokenizer.from_pretrained(shop.json("status", "taught")["model_dir"])
    assert [model.id for model in client.models.list()] == ["taught", "taught-base"]
    for (question, answer), example in zip(TAUGHT.items(), examples, strict=True):
        ids = [int(token) for token in example.ids]
        chat = served.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
        prompt = chat["input_ids"]
        assert ids[: len(prompt)] == prompt
        assert tokenizer.decode(prompt) == f"### Question:\n{question}\n\n### Answer:\n"

        reply = ask(client, question, max_tokens=None)
        assert (reply.model, reply.choices[0].message.content) == ("taught", answer)
        assert reply.choices[0].finish_reason == "stop"
        assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (len(prompt), len(ids))
        assert client.completions.create(model="taught", prompt=tokenizer.decode(prompt)).choices[0].text == answer
    assert ask(client, "red", "taught-base").choices[0].message.content != TAUGHT["red"]


def test_eight_clients_each_get_their_own_answer(client):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda question: streamed(ask(client, question, stream=True)), TAUGHT)
        assert list(answers) == list(TAUGHT.values())


def test_logprobs_are_the_models_own(client, taught):
    shop, base, *_ = taught
    folder = shop.json("status", "taught")["model_dir"]
    model = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(base), folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = "### Question:\nred\n\n### Answer:\n"
    start, ids = len(tokenizer.encode(prompt)), torch.tensor([tokenizer.encode(prompt + TAUGHT["red"])])
    expected = model(ids).logits[0, start - 1 : -1].log_softmax(-1).topk(3).values.flatten().tolist()

    whole = ask(client, "red", logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert "".join(entry.token for entry in whole) == TAUGHT["red"]
    assert [top.logprob for entry in whole for top in entry.top_logprobs] == pytest.approx(expected, abs=1e-3)
    chunks = [chunk.choices[0].logprobs for chunk in ask(client, "red", logprobs=True, stream=True)]
    told = [entry.logprob for chunk in chunks if chunk for entry in chunk.content]
    plain = client.completions.create(model="taught", prompt=prompt, logprobs=1).choices[0].logprobs.token_logprobs
    assert told == pytest.approx(expected[::3], abs=1e-3) == plain


def test_a_model_that_never_saw_json_keeps_to_a_schema(client):
    properties = {"label": {"enum": ["cat", "café"]}, "sure": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
    for seed in range(5):
        choice = ask(client, "red", response_format=wanted, temperature=2, seed=seed, max_tokens=60).choices[0]
        answer = json.loads(choice.message.content)
        assert (answer["label"][:2], type(answer["sure"]), len(answer), choice.finish_reason) == ("ca", bool, 2, "stop")
    assert ask(client, "red", response_format={"type": "json_object"}).choices[0].message.content.startswith("{")


def test_several_adapters_share_a_base_and_each_gives_its_own_answers(openai, taught):
    shop, base, *_ = taught
    keys = {**LORA, "max_steps": 60, "learning_rate": 2e-2, "use_dora": True, "lora_modules_to_save": ["lm_head"]}
    other = shop.train(base, [{"question": "red", "answer": "sea hill"}], **keys, output_dir=shop.folder / "other")
    with serving(openai, shop, "taught", other.folder) as (_, client), ThreadPoolExecutor(6) as pool:
        names = [model.id for model in client.models.list()]
        answers = list(pool.map(lambda name: ask(client, "red", name).choices[0].message.content, names * 2))
    assert names == ["taught", "other", "taught-base"]
    untuned = shop.json("chat", "taught", "red", "--base", "--max-tokens", "20")["answer"]
    assert [answer.strip() for answer in answers] == [TAUGHT["red"], "sea hill", untuned] * 2
    assert "whole model" in shop.tutti("serve", "taught", base, code=2).stderr
    assert "two models would be called" in shop.tutti("serve", "taught", "taught", code=2).stderr


def test_stop_strings_sampling_and_the_last_line(client):
    first, second, _ = TAUGHT["red"].split()
    assert ask(client, "red", stop=" " + second).choices[0].message.content == first
    assert streamed(ask(client, "red", stop=[second[1:]], stream=True)) == f"{first} {second[0]}"
    assert ask(client, "red", max_tokens=1).choices[0].finish_reason == "length"
    samples = [ask(client, "?", temperature=2, seed=seed).choices[0].message.content for seed in (1, 1, 2, 3, 4)]
    assert samples[0] == samples[1]
    assert len(set(samples)) > 1
    assert post(client, "completions", {"model": "taught", "prompt": "a", "stream": True, "max_tokens": 2})[1].endswith(
        "data: [DONE]\n\n"
    )


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_slot(openai, server, stream):
    process, client = server
    # The base model never ends this answer, which would keep a core busy.
    endless = {"model": "taught-base", "prompt": "red", "max_tokens": CONTEXT}
    assert client.completions.create(**{**endless, "max_tokens": 200}).choices[0].finish_reason == "length"
    if stream:
        with client.completions.create(**endless, stream=True) as chunks:
            next(iter(chunks))
    else:
        with pytest.raises(openai.APITimeoutError):
            client.completions.create(**endless, timeout=1)
    assert client.completions.create(**{**endless, "max_tokens": 2}).usage.completion_tokens == 2
    (engine,) = (child for child in psutil.Process(process.pid).children() if "serve" in child.cmdline())
    until(lambda: engine.cpu_percent(0.3) < 20)


def test_bad_requests_get_a_reason(client):
    chat = {"model": "taught", "messages": [{"role": "user", "content": "red"}]}
    long = [{"role": "user", "content": "?" * CONTEXT}]
    for body, status, words in [
        ({**chat, "messages": long}, 400, f"this model reads {CONTEXT}"),
        ({**chat, "messages": long, "stream": True}, 400, "The prompt has"),
        ({**chat, "user": "x" * (5 << 20)}, 413, "4 MiB"),
        ({**chat, "model": "gpt-4"}, 404, "taught or taught-base"),
        ({"messages": chat["messages"]}, 400, "Set `model`"),
        ({**chat, "messages": []}, 400, "`messages`"),
        ({**chat, "messages": ["red"]}, 400, "`messages.0`"),
        ({**chat, "temperature": -1}, 400, "`temperature`"),
        ({**chat, "n": 2}, 400, "`n`"),
        ({**chat, "generation_config": "{}"}, 400, "`generation_config`"),
        ({**chat, "tools": [{"type": "function", "function": {"name": "f"}}]}, 400, "no place for `tools`"),
        ({**chat, "tool_choice": "required"}, 400, "not among `tools`"),
        ({**chat, "top_logprobs": 2}, 400, "needs `logprobs"),
        ({**chat, "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}}, 400, "schema"),
        (b"{", 400, "not JSON"),
        ({**chat, "n": 1, "user": "me", "stop": None}, 200, TAUGHT["red"]),
    ]:
        got = post(client, "chat/completions", body)
        assert (got[0], words in got[1]) == (status, True), got
    assert post(client, "/load_model", chat)[0] == 404
    assert post(client, "chat/completions", chat, Origin="https://example.com")[0] == 403
    assert post(client, "chat/completions", chat, Host="example.com")[0] == 403


def test_another_trainers_adapter_behind_a_key(openai, taught):
    """LLaMA-Factory saves what PEFT and the tokenizer save, and no list of stop tokens."""
    shop, base, *_ = taught
    ours, folder = Path(shop.json("status", "taught")["model_dir"]), shop.folder / "their saves" / "My_LoRA"
    peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(base), ours).save_pretrained(
        folder
    )
    # Only the template says that <|im_end|> ends an answer.
    template = transformers.AutoTokenizer.from_pretrained(ours).chat_template
    tiny.tokenizer(template=template, eos="<|eos|>").save_pretrained(folder)
    with serving(openai, shop, folder, TUTTI_API_KEY=KEY) as (process, client):
        assert ask(client, "red", "my-lora").choices[0].message.content == TAUGHT["red"]
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key=KEY[:-1]).models.list()
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        deadline = time.monotonic() + 60
        while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in family):
            assert time.monotonic() < deadline, "the server outlives tutti"
            time.sleep(0.2)


def test_full_model_answers_up_to_its_context(openai, shop):
    folder = tiny.model(shop.folder / "full", "gpt2", n_positions=32)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor([tokenizer("the cat")["input_ids"]])
    expected = tokenizer.decode(model.generate(ids, max_length=32)[0, ids.shape[1] :])
    with serving(openai, shop, folder) as (process, client):
        assert [model.id for model in client.models.list()] == ["full"]
        reply = client.completions.create(model="full", prompt="the cat")
        assert (reply.choices[0].text, reply.usage.total_tokens) == (expected, 32)
        assert reply.choices[0].finish_reason == "length"
        process.terminate()
        assert process.wait() == 0


def test_mistakes_are_refused_before_anything_starts(taught):
    shop = Workshop(taught[0].binary, taught[0].folder)
    shop.env.update(TUTTI_PYTHON="false", TUTTI_API_KEY="")
    folder = shutil.copytree(shop.json("status", "taught")["model_dir"], shop.folder / "dora")
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps({**config, "use_dora": True}))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args, code, words in [
            (["taught", "--port", taken.getsockname()[1]], 1, "is in use"),
            (["taught", "--host", "0.0.0.0"], 2, "TUTTI_API_KEY"),
            (["taugth"], 2, "taught?"),
            ([shop.folder], 2, "neither config.json"),
            # One such adapter would be merged for vLLM.
            ([folder, "taught", "--engine", "vllm"], 2, "DoRA"),
            ([folder, "--base", "/gone"], 2, "--base"),
        ]:
            assert words in shop.tutti("serve", *args, code=code).stderr
    shop.env["TUTTI_PYTHON"] = shutil.which("false")
    shop.tutti(
        "run", shop.recipe_file(taught[1], tiny.pairs(2), output_dir=shop.folder / "no", **LORA), "--name", "no", code=1
    )
    assert "has no model" in shop.tutti("serve", "no", code=1).stderr


def test_a_stream_is_cut_where_the_whole_text_is():
    rng = random.Random(0)
    for _ in range(2000):
        stop, text = ("".join(rng.choices("abc", k=rng.randint(1, most))) for most in (4, 20))
        cuts = [0, *sorted(rng.choices(range(len(text)), k=4)), len(text)]
        holdback = stop_text.Holdback([stop])
        pieces = [holdback.feed(text[a:b]) for a, b in itertools.pairwise(cuts)]
        assert "".join(pieces) + holdback.rest() == text.partition(stop)[0]


@pytest.mark.slow
def test_the_recipes_system_prompt_and_variables_reach_the_server_and_chat(openai, shop):
    template = "{{ greeting }}" + tiny.CHATML
    keys = {"system_prompt": "the bird sings", "chat_template_kwargs": {"greeting": "sea"}, "max_steps": 1, **LORA}
    base = tiny.model(shop.path("base"), words=tiny.tokenizer(template=template))
    shop.tutti("run", shop.recipe_file(base, [{"question": "red", "answer": "cat"}], **keys), "--name", "told")
    question = [{"role": "user", "content": "red"}]
    spelt_out = [{"role": "system", "content": "the bird sings"}, *question]
    prompt = tiny.tokenizer(template=template).apply_chat_template(
        spelt_out, greeting="sea", add_generation_prompt=True
    )
    with serving(openai, shop, "told") as (_, client):
        for model in ("told", "told-base"):
            reply = client.chat.completions.create(model=model, messages=question, max_tokens=8, temperature=0)
            assert reply.usage.prompt_tokens == len(prompt["input_ids"])
    asked = shop.json("chat", "told", "red", "--base", "--max-tokens", "8")
    assert asked["answer"] == reply.choices[0].message.content.strip()


@pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=() if name == "gemma4" else pytest.mark.slow) for name in tiny_families.SETTINGS],
)
def test_every_family_is_served_with_its_adapter(openai, shop, models, family):
    run = shop.train(
        models(family), [{"question": "red", "answer": "cat dog"}], **LORA, max_steps=40, learning_rate=2e-2
    )
    adapted = peft.PeftModel.from_pretrained(reference.declared(models(family)), run.folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.folder)
    messages = [{"role": "user", "content": "red"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    assert tokenizer.decode(adapted.generate(input_ids=prompt, max_new_tokens=2)[0, -2:]) == "cat dog"
    with serving(openai, shop, run.folder) as (_, client):
        tuned, base = (ask(client, "red", model.id, max_tokens=2) for model in client.models.list())
    assert tuned.choices[0].message.content == "cat dog" != base.choices[0].message.content


def test_the_page_finds_each_run_that_one_server_has(openai, taught):
    shop, base, rows, keys = taught
    for name in ("a", "b"):
        shop.tutti("run", shop.recipe_file(base, rows, fms=True, **keys | {"max_steps": 1}), "--name", name)
    with serving(openai, shop, "a", "b"):
        posted = [json.loads((shop.folder / f"home/serving/{name}.json").read_text()) for name in ("a", "b")]
    assert [sorted(endpoint["models"]) for endpoint in posted] == [["a", "a-base"], ["a-base", "b"]]
