"""Axolotl's configs: how their rows are read, and that its own examples train.

test_axolotl_tokens.py compares many more rows with Axolotl itself.
"""

import math
import random
import re
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import peer_configs
import tiny
import tiny_vision
from harness import shared
from peer_configs import axolotl, marked, prepare, train
from tutti_trainer.data.plan import pack_in_order
from tutti_trainer.spec.errors import InputError

PREAMBLE = "Below is an instruction that describes a task. Write a response that appropriately completes the request."
CHAT = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "QARB", strict=True)]
RNG = random.Random(0)


def said(role, text):
    return {"role": role, "content": text}


def alpaca_rows(count):
    return [
        {"instruction": tiny.sentence(RNG, 6), "input": "", "output": f"{n} {tiny.sentence(RNG, 6)}"}
        for n in range(count)
    ]


def test_alpaca_has_its_own_prompt_whatever_the_chat_template(shop, llama):
    rows = [{"instruction": "Add.", "input": None, "output": "2", "text": "unused"}]
    file = axolotl(shop, llama, {"type": "alpaca", "rows": rows}, chat_template="llama3")
    prompt = f"{PREAMBLE}\n\n### Instruction:\nAdd.\n\n### Response:\n"
    tokenizer, data = prepare(shop, file)
    assert peer_configs.texts(tokenizer, data.train) == [f"{prompt}[2<|im_end|>]"]
    # The saved template asks as the rows did.
    asked = tokenizer.apply_chat_template([said("user", "Add.")], chat_template=data.chat_template, tokenize=False)
    assert asked == prompt


@pytest.mark.parametrize(
    ("entry", "keys", "want"),
    [
        ({}, {}, "Q$[A$]R$[B$]"),
        ({"roles_to_train": ["gpt"]}, {}, "Q$[A$]R$[B$]"),
        ({"roles_to_train": ["human"]}, {}, "[Q$]A$[R$]B$"),
        ({"train_on_eos": "all"}, {}, "Q[$][A$]R[$][B$]"),
        ({"train_on_eos": "last"}, {}, "Q$[A]$R$[B$]"),
        ({"train_on_eot": "none"}, {}, "Q$[A]$R$[B]$"),
        ({}, {"train_on_inputs": True}, "[Q$][A$][R$][B$]"),
    ],
)
def test_roles_and_stops_train_as_asked(shop, llama, entry, keys, want):
    (text,) = marked(
        shop, axolotl(shop, llama, {"type": "chat_template", "rows": [{"messages": CHAT}], **entry}, **keys)
    )
    for header in ("<|im_start|>user\n", "<|im_start|>assistant\n", "\n"):
        text = text.replace(header, "")
    assert text.replace("<|im_end|>", "$") == want


def test_only_the_mark_that_is_named_counts(shop, llama, capsys):
    rows = [{"messages": [CHAT[0], {**CHAT[1], "weight": 0}, CHAT[2], {**CHAT[3], "weight": 1}]}]
    (unnamed,) = marked(shop, axolotl(shop, llama, {"type": "chat_template", "rows": rows}))
    assert "[A" in unnamed
    assert "message_field_training names the mark" in capsys.readouterr().out
    (named,) = marked(
        shop, axolotl(shop, llama, {"type": "chat_template", "rows": rows, "message_field_training": "weight"})
    )
    assert "[A" not in named
    assert "[B" in named


def test_thoughts_are_found_under_their_field_or_within_the_answer(shop, llama):
    keyed = [{"messages": [CHAT[0], {**CHAT[1], "why": "Hm."}]}]
    inline = [{"messages": [CHAT[0], said("assistant", "<reasoning> Hm. </reasoning>\nA")]}]
    entries = [{"rows": keyed, "field_thinking": "why"}, {"rows": inline, "split_thinking": True}]
    one, other = marked(
        shop, axolotl(shop, llama, *({"type": "chat_template", **e} for e in entries), chat_template="qwen3")
    )
    assert one == other
    assert "[<think>\nHm.\n</think>\n\nA<|im_end|>]" in one


def test_a_missing_column_is_named_with_its_row(shop, llama):
    file = axolotl(shop, llama, {"type": "chat_template", "field_messages": "talk", "rows": [{"messages": CHAT}]})
    with pytest.raises(
        InputError, match=r"rows.jsonl:1: the field 'talk', which the config names, .* found 'messages'"
    ):
        prepare(shop, file)


def test_documents_are_split_without_packing_and_lose_nothing(shop, llama):
    text = " ".join(tiny.WORDS * 9)
    entry = {"type": "completion", "field": "body", "rows": [{"body": text}, {"body": "red"}]}
    tokenizer, data = prepare(shop, axolotl(shop, llama, entry, sequence_len=32))
    pieces = peer_configs.examples(data.train)
    assert max(map(len, pieces)) == 32
    assert "".join(tokenizer.decode(piece.ids) for piece in pieces) == f"{text}<|im_end|>red<|im_end|>"
    _, long_only = prepare(shop, axolotl(shop, llama, entry, sequence_len=32, min_sample_len=32))
    assert set(map(len, peer_configs.examples(long_only.train))) == {32}


@pytest.mark.parametrize(
    ("keys", "entry", "row"),
    [
        (
            {"rl": "dpo"},
            {"type": "chat_template.default", "field_messages": "talk", "field_chosen": "good"},
            {"talk": [CHAT[0]], "good": CHAT[1], "rejected": [CHAT[0], CHAT[3]], "prompt": "unused"},
        ),
        ({"rl": "orpo"}, {"type": "chat_template.argilla"}, {"chosen": CHAT[:2], "rejected": [CHAT[0], CHAT[3]]}),
        ({"rl": "ipo"}, {"type": "chatml.intel"}, {"question": "Q", "chosen": "A", "rejected": "B"}),
    ],
)
def test_preferences_score_the_last_answer(shop, llama, keys, entry, row):
    prompt = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
    texts = marked(shop, axolotl(shop, llama, {**entry, "rows": [row]}, **keys))
    assert [text.replace("\n]", "]").rstrip() for text in texts] == [f"{prompt}[{a}<|im_end|>]" for a in "AB"]


@pytest.mark.parametrize("ending", ["", "<|im_end|>"])
def test_pairs_in_a_format_of_ones_own_end_once(shop, llama, ending):
    kind = {"field_prompt": "input", "field_chosen": "good", "prompt_format": "{system}\nQ: {prompt}\n"}
    kind |= {"chosen_format": "={chosen}" + ending, "rejected_format": "={rejected}" + ending}
    rows = [{"system": "S", "input": "{a}", "good": "A", "rejected": "B", "prompt": "unused"}]
    texts = marked(shop, axolotl(shop, llama, {"type": kind, "rows": rows}, rl="dpo"))
    assert texts == [f"S\nQ: {{a}}\n[={answer}<|im_end|>]" for answer in "AB"]


def test_an_instruction_format_needs_no_input_column(shop, llama):
    kind = {"system_prompt": "", "field_system": "system", "field_instruction": "plot", "field_output": "story"}
    kind |= dict.fromkeys(("format", "no_input_format"), "<|user|>\n{instruction}\n")
    assert marked(shop, axolotl(shop, llama, {"type": kind, "rows": [{"plot": "P", "story": "S"}]})) == [
        "<|user|>\nP\n[S<|im_end|>]"
    ]


@pytest.mark.parametrize("entry", [{}, {"train_on_eos": "all"}], ids=["by answer", "as one text"])
def test_a_template_that_moves_the_system_prompt_to_the_last_question_trains_every_answer(shop, llama, entry):
    jinja = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}<|im_start|>"
        "{% if loop.last %}{{ messages[0].content }}: {% endif %}{{ m.content }}?"
        "{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    )
    turns = [said("system", "S"), *[said("user", "same"), said("assistant", "same")] * 2]
    entry = {"type": "chat_template", "rows": [{"messages": turns}], **entry}
    texts = marked(shop, axolotl(shop, llama, entry, chat_template_jinja=jinja))
    assert re.findall(r"(.)\[(.*?)\]", "".join(texts)) == [("?", "same<|im_end|>")] * 2


def test_the_end_of_a_turn_trains_though_it_is_not_eos_and_no_key_names_it(shop):
    words = tiny.tokenizer(eos="<|eos|>")
    words.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
    model = tiny.model(shop.path("gemma"), words=words, vocab_size=512)
    entry = {"type": "chat_template", "rows": [{"messages": CHAT}]}
    (text,) = marked(shop, axolotl(shop, model, entry, chat_template="gemma3"))
    assert re.findall(r"\[(.*?)\]", text) == ["A<end_of_turn>", "B<end_of_turn>"]
    assert "<|eos|>" not in text


def test_val_set_size_rounds_up_without_a_limit_after_copies_have_gone(shop, llama):
    rows = [{"text": f"row {n}"} for n in range(2101)]
    entry = {"type": "completion", "rows": rows + rows[:500]}
    _, data = prepare(shop, axolotl(shop, llama, entry, val_set_size=0.5, dataset_exact_deduplication=True))
    assert (data.counts["rows"], data.counts["eval_rows"]) == (1050, 1051)
    hashes = data.train.store.hashes
    assert len({*hashes[data.train.examples], *hashes[data.eval.examples]}) == 2101


def test_packs_in_order_are_full_runs_of_rows():
    lengths = torch.randint(1, 40, (300,), generator=torch.Generator().manual_seed(0)).numpy()
    packs = pack_in_order(lengths, 32)
    assert sorted(packs) == list(packs)
    for number in range(packs[-1]):
        own, following = lengths[packs == number], lengths[packs == number + 1][0]
        assert own.sum() + following > 32
        assert own.sum() <= 32 or len(own) == 1


@pytest.mark.parametrize(("keys", "warmup"), [({"warmup_ratio": 0.39}, 3), ({"warmup_ratio": 0.1}, 2), ({}, 0)])
def test_the_schedule_is_axolotls(shop, llama, keys, warmup):
    entry = {"type": "alpaca", "rows": alpaca_rows(10)}
    run = train(shop, axolotl(shop, llama, entry, micro_batch_size=1, logging_steps=1, cosine_min_lr_ratio=0.2, **keys))
    cosine = [0.2 + 0.4 * (1 + math.cos(math.pi * step / (10 - warmup))) for step in range(10 - warmup)]
    rates = [1e-3 * share for share in [step / warmup for step in range(warmup)] + cosine]
    assert list(run.series("learning_rate")) == pytest.approx(rates)


def test_only_unfrozen_parameters_change(shop, llama):
    entry = {"type": "alpaca", "rows": alpaca_rows(4)}
    run = train(shop, axolotl(shop, llama, entry, unfrozen_parameters=["^model.layers.1.mlp.*", "model.norm.weight$"]))
    before = load_file(f"{llama}/model.safetensors")
    changed = {name for name, weight in run.weights.items() if not torch.equal(weight, before[name])}
    assert changed == {
        "model.norm.weight",
        *(f"model.layers.1.mlp.{part}_proj.weight" for part in ("gate", "up", "down")),
    }
    with pytest.raises(InputError, match="matches no weight"):
        train(shop, axolotl(shop, llama, entry, unfrozen_parameters=["layers.1"]))


def test_lora_target_linear_leaves_experts_alone(shop, models):
    keys = {"adapter": "lora", "lora_r": 2, "lora_alpha": 4, "lora_target_linear": True, "max_steps": 1}
    entry = {"type": "alpaca", "rows": alpaca_rows(2)}
    run = train(shop, axolotl(shop, models("mixtral"), entry, lora_target_modules=["lm_head"], **keys))
    adapted = {name.split(".lora_")[0].rpartition(".")[2] for name in run.weights if ".lora_" in name}
    assert adapted == {"q_proj", "k_proj", "v_proj", "o_proj", "lm_head"}


def test_the_watchdog_ends_a_run_whose_loss_stays_high(shop, llama):
    entry, keys = {"type": "alpaca", "rows": alpaca_rows(12)}, {"logging_steps": 1, "loss_watchdog_patience": 2}
    stopped = train(shop, axolotl(shop, llama, entry, loss_watchdog_threshold=1, **keys))
    assert len(stopped.losses) == 2
    assert "step 2 of 6: the loss was above loss_watchdog_threshold 1" in stopped.notices
    assert len(train(shop, axolotl(shop, llama, entry, loss_watchdog_threshold=50, **keys)).losses) == 6


def test_eval_asks_other_rows_as_the_run_read_its_own(shop, llama):
    file = axolotl(shop, llama, {"type": "alpaca", "rows": alpaca_rows(4)})
    recipe = peer_configs.resolve(shop, file)
    question = peer_configs.question(recipe, {"instruction": "Add.", "input": "1 and 1", "output": "2"})
    assert question.text.endswith("### Instruction:\nAdd.\n\n### Input:\n1 and 1\n\n### Response:\n")
    assert (question.expected, question.fields["input"]) == ("2", "1 and 1")


def example_rows(entry, rl):
    """Rows with the columns of the data set that an example names."""
    kind, names = entry["type"], entry.get("message_property_mappings") or {"role": "role", "content": "content"}
    roles = ("human", "gpt") if names["role"] == "from" else ("user", "assistant")

    def turn(number):
        return {names["role"]: roles[number], names["content"]: tiny.sentence(RNG, 8)}

    def row():
        question = turn(0)
        if kind == "llama3.ultra":
            return {"prompt": tiny.sentence(RNG, 8), "completion": tiny.sentence(RNG, 8), "label": RNG.random() < 0.5}
        if rl == "orpo":
            return {"chosen": [question, turn(1)], "rejected": [question, turn(1)]}
        if rl:
            return {entry["field_messages"]: [question], "chosen": turn(1), "rejected": turn(1)}
        if kind == "completion":
            return {entry["field"]: tiny.sentence(RNG, 300)}
        return (
            alpaca_rows(1)[0]
            if kind.startswith("alpaca")
            else {entry.get("field_messages", "messages"): [question, turn(1)]}
        )

    return [row() for _ in range(120)]


# Each with the tiny model that stands for its own.
EXAMPLES = {
    "llama-3/lora-1b.yml": "llama",
    "llama-3/instruct-dpo-lora-8b.yml": "llama",
    **dict.fromkeys(
        (
            *("llama-3/qlora-1b-kto.yaml", "llama-3/fft-8b-liger-fsdp.yaml", "llama-3/lora-1b-deduplicate-sft.yml"),
            *("llama-3/lora-1b-sample-packing-sequentially.yml", "llama-3/lora-1b-ray.yml", "llama-2/qlora.yml"),
            *("llama-3/3b-qat-mxfp4.yaml", "llama-3/3b-qat-nvfp4.yaml", "llama-2/loftq.yml"),
        ),
        "llama",
    ),
    "mistral/orpo/mistral-qlora-orpo.yml": "mistral",
    "mistral/mixtral/mixtral-qlora-fsdp.yml": "mixtral",
    "eaft/eaft-example.yml": "gemma3_text",
    "phi/phi3-ft.yml": "phi3",
    "qwen3/32b-qlora.yaml": "qwen3",
    "qwen3.5/27b-fft.yaml": "qwen3_5",
    "gpt-oss/gpt-oss-20b-sft-lora-singlegpu.yaml": "gpt_oss",
    "gemma4/31b-qlora.yaml": "gemma4",
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (i > 1)) for i, n in enumerate(EXAMPLES)])
def test_one_of_axolotls_examples_trains(shop, models, name):
    """Only the model, the rows, the length of the run and the place of the output differ from the file."""
    file = shared(f"data/configs/axolotl/{name}")
    given = yaml.safe_load(file.read_text())
    changes = [f"base_model={models(EXAMPLES[name])}", f"output_dir={shop.path('out')}", "sequence_len=192"]
    changes += ["max_steps=4", "learning_rate=1e-2", "tutti.compare=false", "tutti.procs=1", "tutti.gpus=0"]
    for number, entry in enumerate(given["datasets"]):
        changes.append(f"datasets.{number}.path={shop.rows(example_rows(entry, given.get('rl')))}")
    if given.get("deepspeed"):
        changes.append(f"deepspeed={shared('data/configs/axolotl') / given['deepspeed']}")
    run = train(shop, file, *changes)
    assert len(run.losses) >= 3
    assert all(map(math.isfinite, run.losses))
    assert all(norm > 0 for norm in run.series("grad_norm"))
    assert any(".lora_" in weight for weight in run.weights) == bool(given.get("adapter"))


@pytest.mark.parametrize(
    ("name", "family", "changes", "tower_trains"),
    [
        ("smolvlm2/smolvlm2-2B-lora.yaml", "smolvlm", [], False),
        ("smolvlm2/smolvlm2-2B-lora.yaml", "smolvlm", ["lora_target_modules=[q_proj]"], True),
        ("qwen2_5-vl/lora-7b.yaml", "qwen2_5_vl", [], False),
        ("gemma3/gemma-3-4b-vision-qlora.yml", "gemma3", [], False),
        ("qwen3.5/9b-fft-vision.yaml", "qwen3_5", [], True),
        ("qwen3.5/9b-fft-vision.yaml", "qwen3_5", ["freeze_mm_modules=true"], False),
    ],
)
def test_an_example_with_images_trains_the_tower_where_axolotl_would(shop, name, family, changes, tower_trains):
    model, rows = tiny_vision.model(family), shop.rows(tiny_vision.rows(shop.folder) * 4)
    changes = [*changes, f"base_model={model}", f"output_dir={shop.path('out')}", f"datasets.0.path={rows}"]
    changes += ["datasets.0.split=train", "max_steps=3", "learning_rate=1e-2", "val_set_size=0", "bf16=false"]
    run = train(shop, shared(f"data/configs/axolotl/{name}"), *changes, "tutti.procs=1", "tutti.gpus=0")
    assert run.of("data")[0]["data"]["images"] > 0
    assert min(run.series("grad_norm")) > 0
    before = load_file(Path(model, "model.safetensors"))
    changed = [n for n, weight in run.weights.items() if n not in before or not weight.equal(before[n])]
    assert any("vis" in weight for weight in changed) == tower_trains
