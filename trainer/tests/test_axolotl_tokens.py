"""An Axolotl config gives the tokens and labels that Axolotl itself gives."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import peer_configs
import tiny
from harness import ROOT, Workshop, missing

pytestmark = pytest.mark.slow

AXOLOTL = ROOT / ".cache" / "axolotl"
RNG = random.Random(0)


def words(most=9):
    return tiny.sentence(RNG, most)


def chat(system=True, keys=("role", "content"), roles=("system", "user", "assistant")):
    turns = [roles[0]] * (system and RNG.random() < 0.5) + [roles[1], roles[2]] * RNG.randint(1, 3)
    return [{keys[0]: role, keys[1]: words()} for role in turns]


def chats(**keys):
    return {"type": "chat_template", "rows": [{"messages": chat()} for _ in range(12)], **keys}


def alpaca(kind="alpaca"):
    rows = [{"instruction": words(), "input": words() * (n % 2), "output": words().capitalize()} for n in range(12)]
    return {"type": kind, "rows": rows}


SHARE_GPT = {
    "type": "chat_template",
    "field_messages": "conversations",
    "message_property_mappings": {"role": "from", "content": "value"},
    "rows": [{"conversations": chat(True, ("from", "value"), ("system", "human", "gpt"))} for _ in range(12)],
}
OWN_NAMES = {
    "type": "chat_template",
    "field_messages": "talk",
    "message_property_mappings": {"role": "who", "content": "says"},
    "roles": {"user": ["client"], "assistant": ["agent"], "system": ["rules"]},
    "rows": [{"talk": chat(True, ("who", "says"), ("rules", "client", "agent")), "text": "no"} for _ in range(12)],
}
MARKED = chats(message_field_training="learn")
for row in MARKED["rows"]:
    row["messages"] = [*({**turn, "learn": False} for turn in chat(False)), *chat(False)]
OWN_PROMPT = {
    "type": {
        "system_prompt": "Be brief. ",
        "field_instruction": "q",
        "field_input": "context",
        "field_output": "a",
        "format": "{{Q}} {instruction}\nGiven: {input}\n",
        "no_input_format": "Q: {instruction}\n",
    },
    "rows": [{"q": words(), "context": words() * (n % 2), "a": words()} for n in range(12)],
}
DOCUMENTS = {"type": "completion", "field": "chapter", "rows": [{"chapter": words(90)} for _ in range(12)]}
# Each name's markers, which a real model of the family has, with the one that ends a turn first.
TEMPLATES = {
    "chatml": "<|im_end|> <|im_start|>",
    "qwen_25": "<|im_end|> <|im_start|>",
    "falcon_h1": "<|im_end|> <|im_start|>",
    "llama3": "<|eot_id|> <|start_header_id|> <|end_header_id|>",
    "llama4": "<|eot|> <|header_start|> <|header_end|>",
    "gemma3": "<end_of_turn> <start_of_turn>",
    "gemma3n": "<end_of_turn> <start_of_turn>",
    "gemma4": "<turn|> <|turn>",
    "phi_3": "<|end|> <|system|> <|user|> <|assistant|>",
    "deepseek_v2": "<|im_end|> <\uff5cUser\uff5c> <\uff5cAssistant\uff5c>",
    "jamba": "<|eom|> <|bom|> <|system|> <|user|> <|assistant|>",
    "cohere": "<|END_OF_TURN_TOKEN|> <|START_OF_TURN_TOKEN|> <|SYSTEM_TOKEN|> <|USER_TOKEN|> <|CHATBOT_TOKEN|>",
}
# A name, the kind of tokenizer, a data set and further keys.
CASES = {
    "chat": ("bpe", chats(), {}),
    "sharegpt": ("bpe", SHARE_GPT, {}),
    "sharegpt's roles": ("bpe", {**SHARE_GPT, "roles_to_train": ["gpt", "system"]}, {}),
    "own names": ("bpe", OWN_NAMES, {}),
    "without system": ("bpe", {**SHARE_GPT, "drop_system_message": True}, {}),
    "system column": ("bpe", {**chats(), "rows": [{"messages": chat(False), "system": words()}]}, {}),
    "marks": ("bpe", MARKED, {}),
    "user too": ("bpe", chats(roles_to_train=["user", "assistant"]), {}),
    "inputs too": ("bpe", chats(), {"train_on_inputs": True}),
    **{f"eos {stops}": ("bpe", chats(train_on_eos=stops), {}) for stops in ("all", "last", "none")},
    "long chats go": ("bpe", chats(), {"sequence_len": 48}),
    "long chats are cut": ("bpe", chats(), {"sequence_len": 48, "excess_length_strategy": "truncate"}),
    "sliced": ("bpe", chats(split="train[25%:80%]"), {}),
    **{f"alpaca, {kind}": (kind, alpaca(), {}) for kind in ("bpe", "llama", "gemma")},
    **{f"alpaca:{style}": ("bpe", alpaca(f"alpaca:{style}"), {}) for style in ("chat", "chatml", "phi")},
    "alpaca with inputs": ("llama", alpaca(), {"train_on_inputs": True}),
    "gpteacher": ("bpe", {"type": "gpteacher", "rows": [{"instruction": "red", "input": "", "response": "cat"}]}, {}),
    "oasst": ("bpe", {"type": "oasst", "rows": [{"INSTRUCTION": "red", "RESPONSE": "cat"}]}, {}),
    "own prompt": ("bpe", OWN_PROMPT, {}),
    **{f"completion, {kind}": (kind, DOCUMENTS, {"sequence_len": 32}) for kind in ("bpe", "llama")},
    **{
        f"template {name}": (name, chats(), {"chat_template": name, "eot_tokens": markers.split()[:1]})
        for name, markers in TEMPLATES.items()
    },
}


def tokenizer_of(kind):
    if kind in ("llama", "gemma"):
        return tiny.sentencepiece(kind)
    made = tiny.tokenizer(adds_bos=True)
    made.add_tokens(TEMPLATES.get(kind, "").split(), special_tokens=True)
    if kind == "jamba":
        # Axolotl's template spells it out.
        made.add_special_tokens({"bos_token": "<|startoftext|>"})
    return made


@pytest.fixture(scope="module")
def bench(binary, tmp_path_factory):
    """A workshop, each case's config, and what Axolotl says of them."""
    if not (AXOLOTL / "axolotl").exists():
        missing("Axolotl is not installed; run `make axolotl-tools`")
    shop, models = Workshop(binary, tmp_path_factory.mktemp("axolotl")), {}
    for kind in {kind for kind, _, _ in CASES.values()}:
        models[kind] = tiny.model(shop.path(kind), words=tokenizer_of(kind), vocab_size=2048)
    files = {
        name: peer_configs.axolotl(shop, models[kind], entry, **keys) for name, (kind, entry, keys) in CASES.items()
    }
    request = shop.path("request.json")
    request.write_text(json.dumps(list(map(str, files.values()))))
    env = {**shop.env, "PYTHONPATH": os.pathsep.join(map(str, (AXOLOTL, ROOT / ".cache" / "dev")))}
    env["HF_HOME"] = env["HF_DATASETS_CACHE"] = str(shop.path("hub"))
    command = [sys.executable, Path(__file__).with_name("axolotl_peer.py"), request]
    done = subprocess.run(command, env=env, cwd=shop.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    answer = json.loads(request.read_text())
    return shop, files, dict(zip(files, answer["examples"], strict=True)), answer["keys"]


@pytest.mark.parametrize("name", CASES)
def test_the_tokens_that_train_are_axolotls(bench, name):
    shop, files, theirs, _ = bench
    tokenizer, data = peer_configs.prepare(shop, files[name])

    def shown(ids, trained):
        # No first token is predicted, whatever its label.
        pieces = tokenizer.convert_ids_to_tokens(ids)
        return " ".join(
            f"[{piece}]" if trains and at else piece
            for at, (piece, trains) in enumerate(zip(pieces, trained, strict=True))
        )

    want = [shown(ids, [label != -100 for label in labels]) for ids, labels in theirs[name] if set(labels[1:]) - {-100}]
    assert want
    assert [shown(e.ids.tolist(), e.trained) for e in peer_configs.examples(data.train)] == want


def test_every_key_of_axolotls_is_known(bench):
    shop, _, _, keys = bench
    known = json.loads(shop.tutti("schema").stdout)["definitions"]["axolotl"]["properties"]
    assert len(keys) > 300
    assert set(keys) - set(known) == {"axolotl_config_path"}
