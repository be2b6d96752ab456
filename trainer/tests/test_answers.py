"""What an answer's tokens say, and that every metric, reward and client reads them alike."""

import io
import json
import random
import sys
from dataclasses import replace

import pytest
import torch

import families
import tiny
from harness import Workshop
from tutti_trainer.commands import chat
from tutti_trainer.data.chat import answer, calls
from tutti_trainer.data.chat.answer import Answer, Form, of_message, of_text
from tutti_trainer.data.chat.answer_stream import AnswerStream
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.evaluation import forgetting, scorers
from tutti_trainer.evaluation.answer_store import AnswerStore
from tutti_trainer.evaluation.judge import Judge
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.evaluation.rewards import Attempt, Rewards
from tutti_trainer.spec.config import Reward
from tutti_trainer.spec.user_code import Loaded

CALL = {"name": "tide", "arguments": {"place": "pier"}}
TAGGED = f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"


@pytest.mark.parametrize(
    ("prompt", "text", "reasoning", "content", "unfinished"),
    [
        ("A:", "<think>\n12\n</think>\n20", "12", "20", False),
        ("A:<think>\n", "12\n</think>\n20", "12", "20", False),
        ("A:<think>\n", "12", "12", "", True),
        ("A:", "<think>12", "12", "", True),
        ("A:<think>\n\n</think>\n\n", "12", "", "12", False),
        ("Use <think>. A:", "12", "", "12", False),
        ("A:", "End with </think>.", "", "End with </think>.", False),
        ("A:", "[THINK]12[/THINK]20", "12", "20", False),
        (None, "12</think>20", "12", "20", False),
        (None, "Write <think>x</think>.", "", "Write <think>x</think>.", False),
    ],
)
def test_the_thought_is_read_as_the_prompt_left_it(prompt, text, reasoning, content, unfinished):
    read = (Form() if prompt is None else Form().after(prompt)).read(text)
    assert (read.reasoning, read.content, read.unfinished_thought, read.text) == (reasoning, content, unfinished, text)


def test_a_call_that_is_drafted_in_the_thought_is_no_call():
    form, draft = Form(call_form=calls.TAGGED).after("", may_call=True), TAGGED.replace("pier", "bay")
    assert form.read(f"<think>{draft}</think>{TAGGED}").calls == (CALL,)
    questions = [Question("row", {}, "?", [1], TAGGED)] * 2
    answers = [of_text(f"<think>{draft}</think>{TAGGED}"), of_text(f"<think>{TAGGED}</think>No.")]
    assert scorers.named("tool")(questions, answers)["tool"] == [1, 0]


@pytest.mark.parametrize(
    ("second", "read"),
    [
        ({"arguments": {"name": "pier"}, "name": "wind"}, {"name": "wind", "arguments": {"name": "pier"}}),
        ({"name": "now"}, {"name": "now", "arguments": {}}),
        ({"name": "write", "arguments": {"text": TAGGED}}, {"name": "write", "arguments": {"text": TAGGED}}),
        ({"name": "wind", "parameters": {"place": "pier"}}, None),
        ({"arguments": {}}, None),
    ],
)
def test_a_tagged_call_is_read_as_json_and_none_is_dropped(second, read):
    text = f"{TAGGED}\n<tool_call>\n{json.dumps(second)}\n</tool_call>"
    found = Form(call_form=calls.TAGGED).after("", may_call=True).read(text)
    assert (found.calls, found.content) == (((CALL, read), "") if read else ((), text))
    assert read is None or calls.in_a_common_form(text) == (CALL, read)


def test_a_servers_message_is_the_same_answer():
    own = Form(call_form=calls.TAGGED).after("", may_call=True).read(f"<think>\nhm\n</think>\n\nSo.\n{TAGGED}")
    function = {"name": "tide", "arguments": json.dumps(CALL["arguments"])}
    sent = {"content": "So.", "reasoning": "hm", "tool_calls": [{"id": "1", "function": function}]}
    assert of_message(sent, "tool_calls") == of_message(own.message()) == own
    assert Answer.from_json(json.loads(json.dumps(own.to_json()))) == own
    assert of_message({"content": "20"}, "length").cut
    assert of_message({"content": None, "reasoning_content": "12"}, "stop").unfinished_thought
    assert of_message({"content": "12</think>20"}, "stop").content == "20"


def test_a_stream_adds_up_to_the_answer():
    rng, words = random.Random(0), tiny.tokenizer()
    pieces = ["<think>", "</think>", TAGGED, "<tool_call>", "<|unused1|>", "é", "猫", " ", "\n", "red"]
    for _ in range(300):
        ids = words.encode("".join(rng.choices(pieces, k=rng.randint(1, 6))))
        ids = [*ids, 3] if rng.random() < 0.6 else ids[: rng.randint(1, len(ids))]
        form = Form(call_form=calls.TAGGED).after(rng.choice(["", "<think>"]), may_call=True)
        stream, whole = AnswerStream(words.backend_tokenizer, form), form.read_tokens(words, ids, [3])
        gains = [stream.feed(token, is_stop=token == 3, is_last=n == len(ids)) for n, token in enumerate(ids, 1)]
        assert ["".join(part) for part in zip(*gains, strict=True)] == [whole.reasoning, whole.content]
        assert stream.answer == replace(whole, ids=())


def test_a_completion_keeps_the_space_that_sentencepiece_would_drop():
    words = tiny.sentencepiece("llama")
    prompt, whole = words.encode("the cat"), words.encode("the cat runs")
    stream = AnswerStream(words.backend_tokenizer, None, continues=True)
    assert "".join(stream.feed(token, is_stop=False, is_last=False)[1] for token in whole[len(prompt) :]) == " runs"


@pytest.mark.parametrize("kind", ["llama", "gemma", "byte-level"])
def test_any_tokens_stream_as_they_decode(kind):
    rng, words = random.Random(0), tiny.tokenizer() if kind == "byte-level" else tiny.sentencepiece(kind)

    def streamed(ids):
        stream = AnswerStream(words.backend_tokenizer, None)
        return "".join(stream.feed(t, is_stop=False, is_last=n == len(ids))[1] for n, t in enumerate(ids, 1))

    for _ in range(200):
        ids = words.encode("".join(rng.choices(["猫", "é", " ", "\n", " red", ".", words.eos_token], k=6)))
        assert streamed(ids) == Form().read_tokens(words, ids, []).written
        # SentencePiece gives up all bytes of a run for one stray one, where a stream has sent the first already.
        stray = rng.choices(range(len(words)), k=6)
        assert streamed(stray).count("\ufffd") <= Form().read_tokens(words, stray, []).written.count("\ufffd")


def test_llamas_own_mark_before_a_call_is_no_content():
    words = families.tokenizer("llama3_1")
    form = answer.form_of(Prompter(words).template, words).after("", may_call=True)
    read = form.read('<|python_tag|>{"name": "tide", "parameters": {"place": "pier"}}')
    assert (read.content, read.calls) == ("", (CALL,))


RIGHT = {"exact": "a", "number": "12", "json": '{"a": 1}', "labels": "a", "tool": TAGGED, "f1": "a"}


def unfinished_twins(text):
    """The text as a finished answer, as a cut one, and inside a thought that the model or the prompt opened."""
    return [of_text(text), of_text(text, cut=True), of_text(f"<think>{text}"), Form().after("<think>").read(text)]


@pytest.mark.parametrize("metric", sorted(set(scorers.BUILT_IN) - {"chrf"}))
def test_an_unfinished_answer_scores_in_no_metric(metric):
    questions = [Question("row", {}, "?", [1], RIGHT[metric])] * 4
    for name, column in scorers.named(metric)(questions, unfinished_twins(RIGHT[metric])).items():
        assert column == ([1, None, None, None] if name.startswith("precision") else [1, 0, 0, 0]), name


def test_no_call_is_not_right_when_it_is_unfinished():
    assert scorers.named("tool")([Question("row", {}, "?", [1], "hi")] * 4, unfinished_twins("hi"))["tool"] == [
        1,
        0,
        0,
        0,
    ]


def test_a_users_metric_gives_an_unfinished_answer_only_its_penalties():
    score = scorers.of_function(Loaded("own.py", "own", lambda prediction, reference, row: row["points"]))
    questions = [Question("row", {"points": points}, "?", [1]) for points in (2, 2, -1, None)]
    assert score(questions, unfinished_twins("a"))["own"] == [2, 0, -1, None]


def test_the_judge_is_not_asked_about_unfinished_answers(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(Judge, "_verdict", lambda _, where, case: asked.append(json.loads(case)) or (True, "PASS"))
    judge = Judge("http://127.0.0.1", "m", AnswerStore(tmp_path / "verdicts"))
    questions = [Question("row", {}, "?", [1], "<think>so</think>20")] * 4
    assert judge(questions, unfinished_twins("20")) == {"judge": [1, 0, 0, 0]}
    assert asked == [{"question": "?", "answer": "20", "reference": "20"}]


@pytest.mark.heavy
def test_an_unfinished_answer_earns_no_built_in_reward():
    names = ["accuracy_reward", "reasoning_accuracy_reward", "think_format_reward", "number"]
    rewards = Rewards([Reward(name=name, weight=1) for name in names], torch.device("cpu"), trust_remote_code=False)
    opened, text = Form().after("<think>\n"), r"\boxed{3}</think>\boxed{20}"
    answers = [opened.read(text), opened.read(text, cut=True), opened.read(r"\boxed{20}")]
    attempts = [Attempt("row", {"prompt": "?", "solution": "20"}, own) for own in answers]
    assert rewards.score(attempts).values == [[1] * 4, [0] * 4, [0] * 4]


def test_forgetting_is_not_judged_by_thoughts():
    words = [question.accepted[0] if question.accepted else "I cannot" for question in forgetting.ALL[:24]]
    knows = [of_text(f"{word}, and moreover", cut=True) for word in words]
    assert forgetting.report(knows, [of_text(f"<think>{word}</think>No idea.") for word in words])["forgot"]
    still_thinking = forgetting.report(knows, [of_text("<think>Well", cut=True)] * 20 + knows[20:])
    assert (still_thinking["questions"], still_thinking["tuned"], still_thinking["forgot"]) == (4, 4, False)
    tokenizer = tiny.tokenizer(template=TEMPLATE)
    assert tokenizer.decode(forgetting.questions(tokenizer, None, 1)[0].prompt).split()[-2:] == ["<think>", "</think>"]


# Its prompt opens the thought, and it keeps earlier turns' thoughts only if they come apart from the content.
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
    "{{ '<think>\\n' + (m.reasoning_content or '') + '\\n</think>\\n' }}{% endif %}{{ m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"
)
FARE = "<|unused1|>20<|unused2|>"
CHAT = [
    {"role": "user", "content": "red"},
    {"role": "assistant", "reasoning_content": "12 cat dog bird hill sea", "content": FARE},
    {"role": "user", "content": "blue"},
    {"role": "assistant", "reasoning_content": "green", "content": "sings"},
]


@pytest.fixture(scope="module")
def taught(binary, tmp_path_factory):
    shop = Workshop(binary, tmp_path_factory.mktemp("answers"))
    base = tiny.model(shop.path("base"), words=tiny.tokenizer(template=TEMPLATE), initializer_range=0.05)
    keys = {"assistant_only_loss": True, "max_steps": 150, "learning_rate": 1e-2, "logging_steps": 100}
    return shop, shop.train(base, [{"messages": CHAT}], **keys, tutti={"sample_prompt": "red"})


OWN_REWARDS = f"""
def has_tags(completions, **kwargs):
    return [float(turns[0]["content"].endswith("</think>\\n{FARE}")) for turns in completions]

def is_cut(parsed_completions, **kwargs):
    return [float(p["cut"] and p["unfinished_thought"] and "1" in p["reasoning_content"]) for p in parsed_completions]
"""


@pytest.mark.parametrize(("limit", "right", "expected"), [(40, FARE, [1, 1, 1, 1, 0]), (4, "12", [0, 0, 0, 0, 1])])
def test_grpo_rewards_special_tokens_and_a_thought_that_the_prompt_opened(taught, limit, right, expected):
    shop, run = taught
    (shop.folder / "own.py").write_text(OWN_REWARDS)
    names = ["exact", "number", "think_format_reward", "has_tags", "is_cut"]
    keys = {"reward_funcs": [*names[:3], "own.has_tags", "own.is_cut"], "max_completion_length": limit, "top_k": 1}
    keys |= {"num_generations": 2, "per_device_train_batch_size": 2, "max_steps": 1}
    played = shop.train(str(run.folder), [{"prompt": CHAT[:1], "answer": right}], **keys)
    assert [played.series(f"rewards/{name}/mean")[0] for name in names] == expected


def test_grpo_reads_calls_when_a_row_offers_tools_as_json_text(shop, monkeypatch):
    words = tiny.tokenizer(template=families.template("writes-tools"))
    # Only the first is a call in this template's form, which alone `tutti serve` would return.
    call = '<call>tide {"place": "pier"}</call>'
    written = [[*words.encode(text), words.eos_token_id] for text in (call, f"<think>{call}</think>No.", TAGGED)]
    monkeypatch.setattr("tutti_trainer.generation.on_ranks.Generator.write", lambda *_: written)
    (shop.folder / "own.py").write_text(
        "def calls(parsed_completions):\n    return [len(own['tool_calls']) for own in parsed_completions]\n"
    )
    row = {"prompt": CHAT[:1], "Tools": json.dumps([{"name": "tide", "parameters": {}}]), "answer": TAGGED}
    keys = {"reward_funcs": ["tool", "own.calls"], "num_generations": 3, "per_device_train_batch_size": 3}
    run = shop.train(tiny.model(shop.path("base"), words=words), [row], **keys, max_steps=1)
    (shown,) = run.of("samples")
    assert [list(own["rewards"].values()) for own in shown["samples"]["completions"]] == [[1, 1], [0, 0], [0, 0]]


def test_training_scores_no_answer_that_was_cut_in_its_thought(taught, monkeypatch):
    shop, run = taught
    rows = [{"messages": [CHAT[0], {"role": "assistant", "content": "12"}]}]
    # The limit falls in the thought, whose last number so far is the right one.
    monkeypatch.setattr("tutti_trainer.evaluation.in_training.answer_limit", lambda _: 4)
    scoring = {"eval_data": shop.rows(rows), "metrics": "number"}
    again = shop.train(str(run.folder), rows * 2, learning_rate=0, max_steps=1, tutti=scoring)
    results = again.of("done")[0]["summary"]["comparison"]["results"]
    assert [result["metrics"]["number"]["value"] for result in results] == [0, 0]
    assert "1 of 1 answers were cut" in again.notices


def test_answers_that_an_earlier_release_kept_as_text_are_not_scored(taught):
    shop, run = taught
    rows = [{"messages": CHAT[:2]}]
    keys = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "learning_rate": 0}
    keys["tutti"] = {"eval_data": shop.rows(rows), "metrics": "exact"}
    data = shop.rows(rows * 2)
    first = shop.train(str(run.folder), data, **keys)
    assert first.of("done")[0]["summary"]["comparison"]["results"][0]["metrics"]["exact"]["value"] == 1
    manifest = json.loads((file := first.folder / "checkpoint-1/checkpoint.json").read_text())
    manifest["progress"]["loop"]["baseline"]["rows"] = [FARE]
    file.write_text(json.dumps(manifest))
    resumed = shop.train(str(run.folder), data, **keys, resume_from_checkpoint=str(file.parent))
    assert "comparison" not in resumed.of("done")[0]["summary"]
    assert "without saying which were cut" in resumed.notices


def test_chat_shows_special_tokens_and_keeps_the_thought_apart(taught, monkeypatch):
    shop, run = taught
    assert run.of("done")[0]["summary"]["answer_after"].endswith(FARE)
    said, prompts, prompt_of = [], [], Prompter.chat
    monkeypatch.setattr(chat.events, "emit", lambda kind, **fields: said.append((kind, fields)))
    monkeypatch.setattr(Prompter, "chat", lambda *args: prompts.append(prompt_of(*args)) or prompts[-1])
    monkeypatch.setattr(sys, "stdin", io.StringIO('"red"\n"blue"\n'))
    request = {"model_dir": str(run.folder), "base": False, "system": "", "max_tokens": 40, "temperature": 0}
    chat.main({"recipe": shop.resolve(str(run.folder), [{"messages": CHAT}]), **request})
    first, second = (fields for kind, fields in said if kind == "answer")
    assert first["message"] == f"<think>\n{CHAT[1]['reasoning_content']}\n</think>\n\n{FARE}"
    assert (second["reasoning"], second["content"], second["cut"]) == ("green", "sings", False)
    assert "".join(fields["message"] for kind, fields in said if kind == "text") == first["message"] + second["message"]
    words = tiny.tokenizer(template=TEMPLATE)
    assert prompts[1].tokens == words.apply_chat_template(CHAT[:3], add_generation_prompt=True)["input_ids"]
