"""A model that has learned rows by heart gets the same prompt tokens, and gives the same answer, through every door.

A feature that changes prompts, weights or answers adds a row to CASES. A new way to ask a model adds a `door`.
"""

import base64
import copy
import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

import llama_cpp
import serving
import tiny
import tiny_vision
from harness import LORA, Workshop, fork_server

ADAPTER = {**LORA, "lora_r": 16, "lora_alpha": 32}
METHODS = {"full": {}, "lora": ADAPTER, "qlora": {**ADAPTER, "load_in_4bit": True}}
TOKENIZERS = {
    "bpe": tiny.tokenizer,
    "spm": lambda: tiny.sentencepiece("llama"),
    "gemma-spm": lambda: tiny.sentencepiece("gemma"),
}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": None, "tie_word_embeddings": False},
    "qwen3": {"use_sliding_window": False, "tie_word_embeddings": False},
}
# They have only their own cases.
# llama.cpp normalises the chosen experts' weights whatever the config says, as every published Qwen3 does.
MIXTURES = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True}
}
# The held-out loss would otherwise have the load-balancing term in it.
UNBALANCED = {"router_aux_loss_coef": 0}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "find", "parameters": {"type": "object", "properties": {"pet": {"type": "string"}}}},
    }
]


def _call(pet):
    return [{"type": "function", "function": {"name": "find", "arguments": {"pet": pet}}}]


# What the assistant says to "red", which is asked, and to "the sea".
CHATS = {
    "plain": [{"content": "cat sleeps"}, {"content": "dog runs"}],
    "tools": [{"content": "", "tool_calls": _call("cat")}, {"content": "", "tool_calls": _call("dog")}],
    "reasoning": [
        {"reasoning_content": "under the hill", "content": "cat sleeps"},
        {"reasoning_content": "near the sea", "content": "dog runs"},
    ],
    "tagged": [{"content": "<pet>cat</pet>"}, {"content": "<pet>dog</pet>"}],
}


@dataclass(frozen=True)
class Case:
    family: str
    tokenizer: str
    method: str
    chat: str
    keys: dict = field(default_factory=dict)
    slow: bool = False

    def __str__(self):
        return "-".join([self.family, self.tokenizer, self.method, self.chat, *self.keys])


# The tiny tokenizers' own templates write neither tools nor thoughts.
CHATML, GEMMA = {"chat_template": "chatml"}, {"chat_template": "gemma"}
CASES = [
    Case("llama", "bpe", "full", "plain"),
    Case("llama", "spm", "lora", "tools", CHATML),
    Case("llama", "gemma-spm", "qlora", "reasoning", GEMMA, slow=True),
    Case("mistral", "bpe", "lora", "reasoning", CHATML, slow=True),
    Case("mistral", "spm", "qlora", "plain"),
    Case("mistral", "gemma-spm", "full", "tools", GEMMA, slow=True),
    Case("qwen3", "bpe", "qlora", "tools", CHATML, slow=True),
    Case("qwen3", "spm", "full", "reasoning", CHATML),
    Case("qwen3", "gemma-spm", "lora", "plain", slow=True),
    Case("qwen3_moe", "bpe", "qlora", "plain", UNBALANCED),
    Case(
        "qwen3_moe", "bpe", "full", "plain", UNBALANCED | {"expert_parallel_size": 2, "tutti": {"procs": 2}}, slow=True
    ),
    Case("llama", "bpe", "qlora", "tagged", {"add_special_tokens": ["<pet>", "</pet>"]}),
    Case("llama", "bpe", "full", "plain", {"peft_method": "osft", "unfreeze_rank_ratio": 0.75}, slow=True),
    Case("qwen3", "bpe", "lora", "plain", {"tutti": {"system_prompt": "the bird sings"}}, slow=True),
    Case("llama", "bpe", "qlora", "plain", {"init_lora_weights": "loftq"}, slow=True),
    Case("idefics3", "bpe", "lora", "images", {"image_max_pixels": 64}),
    Case("idefics3", "bpe", "qlora", "images", slow=True),
    Case("qwen3_vl", "bpe", "full", "images", {"image_max_pixels": 144, "freeze_vision_tower": False}, slow=True),
    Case("gemma3", "bpe", "lora", "images", {"freeze_multi_modal_projector": False}, slow=True),
]


def test_the_cases_have_every_pair():
    choices = {"family": FAMILIES, "tokenizer": TOKENIZERS, "method": METHODS, "chat": list(CHATS)[:3]}
    for one, other in itertools.combinations(choices, 2):
        met = {(getattr(case, one), getattr(case, other)) for case in CASES}
        assert set(itertools.product(choices[one], choices[other])) <= met


@pytest.fixture(scope="module")
def watched(binary, openai, forking, tmp_path_factory):
    """The variables under which commands tell which ids their models are given."""
    if not forking:
        pytest.skip("needs the fork server")
    env = Workshop(binary, tmp_path_factory.mktemp("server")).env
    env["PYTHONPATH"] = os.pathsep.join([str(serving.TOOLS), os.environ.get("PYTHONPATH", "")])
    with fork_server(env, "embedded_ids") as variables:
        yield variables


class Taught:
    """The run `taught`, and the one row that it is asked."""

    loader, chat_flags = transformers.AutoModelForCausalLM, ()

    def __init__(self, shop, case, openai):
        self.shop, self.case, self.openai = shop, case, openai
        self.extra = {"tools": TOOLS} if case.chat == "tools" else {}
        base, chats = self.lesson()
        self.rows = [
            {"messages": [{"role": "user", "content": question}, {"role": "assistant", **answer}], **self.extra}
            for question, answer in chats
        ]
        self.file, (*self.question, self.answer) = shop.rows(self.rows[:1]), self.rows[0]["messages"]
        self.metric = "tool" if self.extra else "exact"
        own = {"eval_data": self.file, "metrics": [self.metric], **case.keys.get("tutti", {})}
        keys = {"max_steps": 120, "learning_rate": 5e-3, "per_device_train_batch_size": 2, "logging_steps": 40}
        keys |= {"assistant_only_loss": True, **METHODS[case.method], **case.keys, "tutti": own}
        recipe = shop.recipe_file(base, self.rows, **keys)
        self.while_training = self.embedded(lambda: shop.tutti("run", recipe, "--name", "taught"))[0]
        self.status = shop.json("status", "taught")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.status["model_dir"])
        self.prompt = self.prompt_as_embedded()

    def lesson(self):
        """The base model, and the questions with their answers."""
        case, sizes = self.case, {"hidden_size": 64, "head_dim": 16, "intermediate_size": 128}
        sizes |= {"initializer_range": 0.15, **(FAMILIES | MIXTURES)[case.family]}
        base = tiny.model(self.shop.path("base"), case.family, words=TOKENIZERS[case.tokenizer](), **sizes)
        return base, zip(["red", "the sea"], CHATS[case.chat], strict=True)

    def inputs(self, folder, messages, **options):
        """What transformers makes of a chat."""
        return self.tokenizer.apply_chat_template(messages, return_tensors="pt", **self.extra, **options)

    def prompt_as_embedded(self):
        return self.inputs(self.status["model_dir"], self.question, add_generation_prompt=True)["input_ids"][0].tolist()

    def embedded(self, ask):
        """The rows of ids that models were given while `ask` ran, and what it returned."""
        self.shop.env["EMBEDDED_IDS"] = log = str(self.shop.path("ids.jsonl"))
        returned = ask()
        lines = Path(log).read_text().splitlines() if Path(log).exists() else []
        return [json.loads(line) for line in lines], returned

    def predict(self, model):
        (line,) = self.shop.tutti("predict", model, self.file, "--max-tokens", 99).stdout.splitlines()
        return json.loads(line)["prediction_row"]["completion"][0]

    def export(self, *flags):
        return self.shop.json("export", "taught", self.shop.path("export"), *flags)


class TaughtImages(Taught):
    """Every question has the same words, and only the one that is asked has its answer."""

    loader = transformers.AutoModelForImageTextToText

    def lesson(self):
        def picture(seed):
            """Mostly one colour, since llama.cpp scales with another filter, under which noise looks different."""
            noise = Image.open(tiny_vision.picture_file(self.shop.folder, seed))
            tinted = Image.blend(noise, Image.new("RGB", noise.size, ("red", "blue", "green")[seed]), 0.85)
            tinted.save(path := self.shop.folder / f"tinted-{seed}.png")
            return path

        def question(seed):
            url = "data:image/png;base64," + base64.b64encode(picture(seed).read_bytes()).decode()
            return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "red"}]

        self.picture = str(picture(0))
        self.chat_flags = ("--image", self.picture)
        chats = [(question(seed), CHATS["plain"][seed > 0]) for seed in range(3)]
        return tiny_vision.model(self.case.family), chats

    def inputs(self, folder, messages, **options):
        """At the size that transformers finds in `folder`."""
        processor = copy.copy(tiny_vision.processor(self.case.family))
        processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        messages = [tiny_vision.row([self.picture], "red")["messages"][0], *messages[1:]]
        text = self.tokenizer.apply_chat_template(messages, tokenize=False, **options)
        return processor(
            text=[text], images=[[Image.open(self.picture)]], add_special_tokens=False, return_tensors="pt"
        )

    def prompt_as_embedded(self):
        """An image's features replace the embeddings of token 0."""
        return [0 if token == tiny_vision.IMAGE_ID else token for token in super().prompt_as_embedded()]


def parts(message):
    """An assistant's message as its thinking, content and calls."""
    calls = [call.get("function", call) for call in message.get("tool_calls") or []]
    calls = [(c["name"], json.loads(a) if isinstance(a := c["arguments"], str) else a) for c in calls]
    return message.get("reasoning_content") or message.get("reasoning") or "", message.get("content") or "", calls


DOORS = {}


def door(ask):
    """`ask` returns the assistant's message, or for a door that only scores, whether the answer was right."""
    DOORS[ask.__name__] = ask
    return ask


@door
def predict(taught):
    return taught.predict("taught")


@door
def evaluate(taught):
    report = taught.shop.json("eval", "taught", "--data", taught.file, "--metric", taught.metric, "--max-tokens", 98)
    return [result["metrics"][taught.metric]["value"] for result in report["results"]] == [0, 1]


@door
def reward(taught):
    shop, seen = taught.shop, taught.shop.path("seen.json")
    (shop.folder / "rewards.py").write_text(
        "import json\n\n"
        "def keep(parsed_completions, **_):\n"
        f"    json.dump(parsed_completions, open({str(seen)!r}, 'w'))\n"
        "    return [0.0] * len(parsed_completions)\n"
    )
    keys = {"num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 99, "top_k": 1}
    rows = [{"prompt": taught.question, **taught.extra}]
    recipe = shop.recipe_file(taught.status["model_dir"], rows, reward_funcs=["rewards.keep"], max_steps=1, **keys)
    shop.tutti("run", recipe, "--name", "reinforced")
    return json.loads(seen.read_text())[0]


@door
def chat(taught):
    return taught.shop.json("chat", "taught", *taught.chat_flags, "red")


@door
def serve(taught):
    with serving.serving(taught.openai, taught.shop, "taught", PYTHONPATH=taught.shop.env["PYTHONPATH"]) as (_, client):
        reply = client.chat.completions.create(model="taught", messages=taught.question, temperature=0, **taught.extra)
        assert reply.choices[0].finish_reason == ("tool_calls" if taught.extra else "stop")
        return reply.choices[0].message.model_dump()


@door
def merged(taught):
    folder = taught.export(*([] if taught.case.method == "full" else ["--merge"]))["dir"]
    # An answer that is known by heart survives wrong weights, and the loss does not.
    inputs = taught.inputs(folder, taught.rows[0]["messages"])
    ids, stops = inputs["input_ids"], transformers.GenerationConfig.from_pretrained(folder).eos_token_id
    places = torch.arange(ids.shape[1])
    end = next(at for at in places[len(taught.prompt) :] if ids[0, at].item() in stops)
    labels = ids.masked_fill((places < len(taught.prompt)) | (places > end), -100)
    loss = taught.loader.from_pretrained(folder)(**inputs, labels=labels).loss.item()
    assert loss == pytest.approx(taught.status["summary"]["eval_loss_after"], rel=0.01, abs=1e-4)
    return taught.predict(folder)


@door
def gguf(taught):
    llama_cpp.tools()
    exported = taught.export("--format=gguf", "--quantize=f32")
    report = exported["gguf"]
    file = Path(exported["dir"], report["file"])
    # llama.cpp embeds by itself, so its prompt is written beside those of the other doors.
    if taught.case.chat == "images":
        # Unsloth 2290 and Ollama 9967. Of a prompt with images, llama.cpp tells only the length.
        seen, prompt = report["check"]["images"], taught.prompt
        assert Path(exported["dir"], report["projector"]).exists()
        assert seen["same_answers"] == seen["prompts"] == 3
        assert seen["prompt_tokens"] == pytest.approx(3 * len(prompt), abs=3)
    else:
        with llama_cpp.serve(file) as server:
            prompt = server.prompt(taught.question, taught.extra.get("tools"))
    message = taught.predict(file)
    Path(taught.shop.env["EMBEDDED_IDS"]).write_text(json.dumps(prompt))
    return message


@pytest.fixture(scope="module", params=[pytest.param(c, marks=[pytest.mark.slow] * c.slow) for c in CASES], ids=str)
def taught(request, binary, openai, watched, tmp_path_factory):
    shop = Workshop(binary, tmp_path_factory.mktemp("doors"))
    shop.env.update(watched)
    return (TaughtImages if request.param.chat == "images" else Taught)(shop, request.param, openai)


def test_training_and_its_closing_comparison(taught):
    # The held-out row is embedded whole for its loss, and up to its answer for the comparison.
    length = len(taught.prompt)
    assert any(row[:length] == taught.prompt and len(row) > length for row in taught.while_training)
    assert taught.prompt in taught.while_training
    results = taught.status["summary"]["comparison"]["results"]
    assert [result["metrics"][taught.metric]["value"] for result in results] == [0, 1]


@pytest.mark.parametrize("name", DOORS)
def test_a_door(taught, name):
    if name == "chat" and taught.extra:
        pytest.skip("chat has no flag for tools")
    embedded, answer = taught.embedded(lambda: DOORS[name](taught))
    assert taught.prompt in embedded
    assert answer if isinstance(answer, bool) else parts(answer) == parts(taught.answer)
