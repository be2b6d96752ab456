"""Each named chat template writes what its family's own does, and all of them write tools and reasoning."""

import functools
import random
import re

import pytest

import families
import llama_cpp
import tiny
from harness import Workshop
from test_conversations import random_chat, said, user
from tutti_trainer.data.chat import templates
from tutti_trainer.data.chat.answer import form_of
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.model import hub
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("a", "b")]
# By their names in TRL, which ships the makers' files.
REAL = {
    "chatml": "chatml",
    "qwen_25": "qwen2_5",
    "qwen3": "qwen3",
    "qwen3_nothink": "qwen3_instruct_2507",
    "llama3": "llama3",
    "gemma3": "gemma3",
    "phi_35": "phi3_5",
    "cohere": "cohere",
}
# The prompt after a system message S, a question Q, an answer A and a question R.
WRITTEN = {
    "alpaca": "<s>S\n\n### Instruction:\nQ\n\n### Response:\nA</s>\n\n### Instruction:\nR\n\n### Response:\n",
    "deepseek_v2": "<s>S\n\n<\uff5cUser\uff5c>Q<\uff5cAssistant\uff5c>A</s><\uff5cUser\uff5c>R<\uff5cAssistant\uff5c>",
    "gemma4": "<s><|turn>system\nS<turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\nA<turn|>\n<|turn>user\nR<turn|>\n"
    "<|turn>model\n",
    "jamba": "<s><|bom|><|system|> S<|eom|><|bom|><|user|> Q<|eom|><|bom|><|assistant|> A<|eom|>"
    "<|bom|><|user|> R<|eom|><|bom|><|assistant|>",
    "llama2": "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nQ [/INST] A</s><s>[INST] R [/INST]",
    "llama4": "<s><|header_start|>system<|header_end|>\n\nS<|eot|><|header_start|>user<|header_end|>\n\nQ<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\nA<|eot|><|header_start|>user<|header_end|>\n\nR<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\n",
    "mistral": "<s>[INST] S\n\nQ[/INST] A</s>[INST] R[/INST]",
    "mistral_v1": "<s> [INST] S\n\nQ [/INST] A</s> [INST] R [/INST]",
    "mistral_v3_tekken": "<s>[INST]S\n\nQ[/INST]A</s>[INST]R[/INST]",
    "phi_3": "<s><|system|>\nS<|end|>\n<|user|>\nQ<|end|>\n<|assistant|>\nA<|end|>\n"
    "<|user|>\nR<|end|>\n<|assistant|>\n",
    "phi4": "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>Q<|im_end|>"
    "<|im_start|>assistant<|im_sep|>A<|im_end|><|im_start|>user<|im_sep|>R<|im_end|>"
    "<|im_start|>assistant<|im_sep|>",
    "zephyr": "<|system|>\nS</s>\n<|user|>\nQ</s>\n<|assistant|>\nA</s>\n<|user|>\nR</s>\n<|assistant|>\n",
}


@pytest.fixture(scope="module")
def bench(binary, tmp_path_factory):
    return families.Bench(Workshop(binary, tmp_path_factory.mktemp("templates")))


@pytest.fixture(scope="module")
def named(bench):
    """A base model's tokenizer, as a recipe with this chat_template loads it."""
    base = bench.shop.path("base")
    tiny.save_tokenizer(tiny.sentencepiece(chat_template=None), base)
    (base / "config.json").write_text("{}")

    @functools.cache
    def load(name):
        return hub.load_tokenizer(config.parse(bench.shop.resolve(base, [{}], chat_template=name)).model)

    return load


@pytest.mark.parametrize("name", REAL)
def test_a_name_writes_what_the_familys_own_template_does(named, name):
    words, rng, is_qwen = named(name), random.Random(name), name.startswith("qwen")
    for _ in range(30):
        chat = random_chat(rng, tools=is_qwen, reasoning=name == "qwen3")
        variables = {"tools": TOOLS if is_qwen and rng.random() < 0.5 else None, "enable_thinking": rng.random() < 0.5}
        # Phi's own ends a finished chat with EOS as well, which the model never writes.
        for messages, prompt in ((chat[:-1], True), (chat, name == "phi_35")):
            render = functools.partial(
                words.apply_chat_template, messages, tokenize=False, add_generation_prompt=prompt, **variables
            )
            assert render() == render(chat_template=families.template(REAL[name]))


@pytest.mark.parametrize("name", WRITTEN)
def test_a_name_writes_its_published_form(named, name):
    chat = [{"role": "system", "content": "S"}, user("Q"), said("A"), user("R")]
    assert Prompter(named(name)).chat(chat).text == WRITTEN[name]


@pytest.mark.parametrize("name", [*REAL, *WRITTEN])
def test_every_name_trains_tools_and_reasoning_that_are_read_back(bench, named, name):
    words, calls = named(name), [{"name": "a", "arguments": {"x": 1}}, {"name": "b", "arguments": {}}]
    results = [{"role": "tool", "content": text} for text in ("one", "two")]
    chat = [user("red"), said("", reasoning="Look.", tool_calls=calls), *results, said("cat")]
    labels, prompter = bench.label(words, [{"messages": chat, "tools": TOOLS}]), Prompter(words)
    (example,), prompt = labels.examples, prompter.chat(chat[:-1], TOOLS)
    assert example.ids[: len(prompt.tokens)].tolist() == prompt.tokens
    assert re.search(r"(?s)<tools>.*red.*one\n</tool_response>\n<tool_response>\ntwo", prompt.text)
    (stop,) = labels.pipeline.seen.terminators
    form = form_of(prompter.template, words).after("", TOOLS)
    called, answered = (form.read(span.removesuffix(stop)) for span in labels.trained)
    assert (called.reasoning, list(called.calls), answered.content) == ("Look.", calls, "cat")


def test_the_fallback_is_for_a_tokenizer_without_a_template(bench, named, llama):
    fallback = "tokenizer_default_fallback_llama3"
    assert named(fallback).chat_template == named("llama3").chat_template
    own = config.parse(bench.shop.resolve(llama, [{}], chat_template=fallback)).model
    assert hub.load_tokenizer(own).chat_template == tiny.CHATML


def test_a_hub_id_lends_its_template(named, tmp_path, monkeypatch):
    # transformers takes a folder of that name for the Hub's model. The recipe is resolved elsewhere.
    monkeypatch.chdir(tmp_path)
    tiny.tokenizer().save_pretrained("acme/chat")
    tiny.tokenizer(template=None).save_pretrained("acme/base")
    words = named("acme/chat")
    assert words.chat_template == tiny.CHATML
    assert words.tokenize("<|im_end|>") == ["<|im_end|>"]
    with pytest.raises(InputError, match="acme/base has no chat template"):
        named("acme/base")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3", "llama3", "gemma", "mistral", "alpaca", "default", "frame"])
def test_llama_cpps_jinja_writes_the_same_prompts(named, tmp_path, name):
    unnamed = {"default": templates.default("<s>"), "frame": templates.framed("<s>", " ", "", ":", "</s>")}
    words = tiny.sentencepiece(chat_template=unnamed[name]) if name in unnamed else named(name)
    call = {"id": "c1", "type": "function", "function": {"name": "a", "arguments": '{"x": 1}'}}
    plain = [{"role": "system", "content": "sea"}, user("red"), said("cat"), user("blue")]
    called = [*plain, said("", reasoning_content="Look.", tool_calls=[call]), {"role": "tool", "content": "one"}]
    tools = [{"type": "function", "function": {"name": "a", "description": "b", "parameters": {"type": "object"}}}]
    chats = [(plain[1:2], []), (plain, []), *([(called, tools)] if name != "frame" else [])]
    file = llama_cpp.convert(
        tiny.model(tmp_path / "model", words=words, vocab_size=len(words)), tmp_path / "model.gguf"
    )
    with llama_cpp.serve(file) as server:
        for messages, offered in chats:
            assert server.prompt(messages, offered) == Prompter(words).chat(messages, offered).tokens
