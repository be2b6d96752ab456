"""Whatever a chat holds reaches its tokens, or is refused or counted, under every family's template."""

import copy
import json
import random
import re

import pytest
import trl.chat_template_utils

import families
import tiny
from families import FAMILIES, case
from harness import Workshop
from tutti_trainer.data.chat.chat_template import ChatTemplate
from tutti_trainer.data.outline import Outline
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

END = "<|im_end|>"
EVERYTHING = {"assistant_only": None}


@pytest.fixture(scope="module")
def label(binary, tmp_path_factory):
    return families.Bench(Workshop(binary, tmp_path_factory.mktemp("chats"))).label


def user(text, **more):
    return {"role": "user", "content": text, **more}


def said(text, **more):
    return {"role": "assistant", "content": text, **more}


def call(name="tide", arguments=None):
    return {"type": "function", "function": {"name": name, "arguments": arguments or {"place": "pier"}}}


def rows(*messages, **columns):
    return [{"messages": list(messages), **columns}]


@pytest.mark.parametrize("family", ["chatml", "lfm2", "gemma3"])
def test_calls_that_a_template_cannot_write_are_refused_by_row(label, family):
    with pytest.raises(InputError, match=r"(?s):1: this chat template cannot write tool calls.*:2: this") as refusal:
        label(family, case("tool-calls-dropped"))
    assert "such as chatml" in refusal.value.hint


@pytest.mark.parametrize("family", ["writes-tools", "gemma4", "qwen3_5_think", "deepseekv3"])
def test_arguments_as_text_give_the_tokens_of_the_object(label, family):
    as_text, as_object = case("string-arguments"), case("string-arguments")
    as_object[0]["messages"][1]["tool_calls"] = [call()]
    assert label(family, as_text).marked == label(family, as_object).marked
    assert "\\" not in label(family, as_text).trained[0]


def test_every_way_of_writing_a_call_gives_the_same_tokens(label):
    (sharegpt,) = case("sharegpt-function-call")
    expected = label("writes-tools", [sharegpt])
    assert expected.trained == [f'<call>tide {{"place": "pier"}}</call>{END}', f"It is high.{END}"]
    bare, function = json.loads(sharegpt["tools"]), call()["function"]
    tools = [{"type": "function", "function": bare[0]}]
    ask, result, answer = user("Tide at the pier?"), {"role": "tool", "content": "high"}, said("It is high.")
    gemmas = said(answer["content"], tool_calls=[call()], tool_responses=[{"name": "tide", "response": "high"}])
    for row in (
        rows(ask, said(None, tool_calls=[call()]), result, answer, tools=tools),
        rows(ask, said(None, tool_calls=json.dumps([function])), result, answer, tools=json.dumps(tools)),
        rows(ask, said(None, function_call=function), {**result, "role": "function"}, answer, functions=bare),
        rows(ask, said([{"type": "tool_call", "value": json.dumps(function)}]), result, answer, tools=bare),
        rows(ask, gemmas, tools=tools),
    ):
        assert label("writes-tools", row).marked == expected.marked


@pytest.mark.parametrize("keys", [{}, {"response_marker": "<|turn>model\n"}])
def test_gemmas_result_does_not_train_though_it_lies_inside_the_models_turn(label, keys):
    labels = label("gemma4", case("tool-round-trip"), **keys)
    # The model writes <|tool_response> to hand over, and is stopped on it.
    asked = '<|tool_call>call:get_weather{city:<|"|>Paris<|"|>}<tool_call|><|tool_response>'
    assert labels.trained == [asked, "It is 21C in Paris.<turn|>"]
    assert labels.pipeline.seen.terminators == {"<turn|>", "<|tool_response>"}


def test_a_result_in_a_completion_does_not_train(label):
    ask, *rest = case("tool-round-trip")[0]["messages"]
    labels = label("qwen2_5", [{"prompt": [ask], "completion": rest}], **EVERYTHING)
    assert ["temp" in span for span in labels.trained] == [False, False]


@pytest.mark.parametrize("keys", [{}, EVERYTHING])
@pytest.mark.parametrize("family", ["qwen3", "gptoss"])
def test_both_thoughts_train_and_the_split_is_reported(label, family, keys):
    labels = label(family, case("reasoning-two-turns"), **keys)
    assert [re.findall(r"\w+ thought", span) for span in labels.trained] == [["FIRST thought"], ["SECOND thought"]]
    assert "FIRST" not in labels.texts[1]
    assert "chats split into several examples" in labels.notices
    assert (labels.tally.rows, labels.tally.split_rows) == (1, 1)


def test_the_templates_own_switch_is_named_and_keeps_a_chat_whole(label):
    assert "{preserve_thinking: true}" in label("qwen3_6", case("reasoning-two-turns")).notices
    whole = label("qwen3_6", case("reasoning-two-turns"), model={"chat_template_kwargs": {"preserve_thinking": True}})
    assert (len(whole.marked), len(whole.trained), whole.notices) == (1, 2, "")


def test_reasoning_that_a_template_removes_is_refused(label):
    with pytest.raises(InputError, match=r"(?s):1: this chat template removes the reasoning.*:2: .* removes the reas"):
        label("strips-reasoning", case("reasoning-stripped"))


@pytest.mark.parametrize("family", ["qwen3", "qwen3_8", "gptoss", "diffusion_gemma"])
def test_reasoning_gives_the_same_tokens_under_any_key(label, family):
    answers = [said("4", **{key: "Two twos."}) for key in ("reasoning_content", "thinking", "reasoning")]
    answers.append(said("<think>\nTwo twos.\n</think>\n\n4"))
    answers.append(said([{"type": "thinking", "thinking": "Two twos."}, {"type": "text", "text": "4"}]))
    (trained,) = set(label(family, [{"messages": [user("2+2?"), answer]} for answer in answers]).trained)
    assert "Two twos." in trained


@pytest.mark.parametrize("keys", [{}, EVERYTHING, {"response_marker": "assistant\n"}])
@pytest.mark.parametrize(
    "mark", [{"weight": 0}, {"train": False}, {"training": "false"}, {"loss_weight": 0.0}, {"masked": True}]
)
def test_a_turn_that_is_marked_off_does_not_train(label, mark, keys):
    (row,) = case("weight-zero")
    row["messages"][1] = said("Seven.", **mark)
    labels = label("chatml", [row], **keys)
    assert labels.trained == [f"Four.{END}"]
    assert "Seven." in labels.texts[0]


def test_a_bad_answer_of_kto_never_trains_as_a_good_one(label):
    with pytest.raises(InputError, match=r"have the label false"):
        label("chatml", case("label-false"), **EVERYTHING)
    good = {"prompt": "Legs on a cat?", "completion": " Four.", "label": True}
    assert label("chatml", [*case("label-false"), good], **EVERYTHING).tally.objective == "kto"
    labels = label("chatml", [*case("label-false"), good], objective=config.Objective(), **EVERYTHING)
    assert (labels.trained, labels.tally.excluded_rows) == ([" Four.<|eos|>"], 1)
    assert "KTO" in labels.notices


FILM = [{"type": "video_url", "video_url": {"url": "cat.mp4"}}, {"type": "text", "text": "?"}]
TWO_CALLS = said(None, tool_calls=[call(), call("alarm")])
BROKEN_CALL = said(None, tool_calls=[call(arguments='{"place": ')])


@pytest.mark.parametrize(
    ("family", "row", "message"),
    [
        ("chatml", rows(user(FILM), said("a")), r"messages\[0\] holds a part of type 'video_url'"),
        ("chatml", rows(user([{"type": "image", "text": None}]), said("a")), "has 0 images, .* places for 1"),
        ("chatml", [{"image": {"path": "cat.png"}, "caption": "a"}], "the row holds 'image'"),
        ("chatml", rows(user("?"), said("a", weight=0.5)), r"'weight' of messages\[1\] is 0.5"),
        ("chatml", rows(user("?"), said("a", train_detail=[{"train": False}])), "marks a part of itself"),
        ("chatml", rows(user("?"), said("a", weight=0)), "every answer is marked as not to train"),
        ("qwen3", rows(user("?"), said("a", thinking="b", reasoning="c")), "different reasoning under two keys"),
        ("qwen3", rows(user("?"), said("a</think>b</think>c")), "removes the reasoning of message 2"),
        ("qwen3", rows(user("?"), BROKEN_CALL), "'arguments' of .* is text, but not valid JSON"),
        ("qwen3", rows(user("?"), said("", tool_calls=[{"name": "a", "args": [1]}])), "but the unknown key 'args'"),
        ("chatml", [{"question": "a", "Question": "b", "answer": "c"}], "'question' appears twice"),
        ("gptoss", rows(user("?"), TWO_CALLS), "cannot write all 2 tool calls of message 2"),
        ("gptoss", rows(user("?"), {"role": "system", "content": "b"}, said("a")), "leaves out message 2"),
        ("llama3_1", rows(user("?"), said("Wait.", tool_calls=[call()])), "the words beside the tool call"),
        ("chatml", rows(user("?"), said("a"), tools=[{"name": "tide"}]), "leaves out the list of tools"),
        ("qwen3_5_nothink", rows(user("?"), said("a", thinking="b")), "prompt tells the model not to think"),
    ],
)
def test_what_cannot_reach_the_tokens_is_refused(label, family, row, message):
    with pytest.raises(InputError, match=r"rows\.jsonl:1: .*" + message):
        label(family, row)


@pytest.mark.parametrize(
    ("family", "row", "notice"),
    [
        ("chatml", rows(user("?", name="Ada"), said("a")), "keys that the chat template leaves out ('name'): 1"),
        ("chatml", rows(user("?"), said("a"), why="b", images=[]), "columns that are not trained on ('why'): 1"),
        ("chatml", rows(user("?", weight=1), said("a")), "which is not the assistant's"),
        ("chatml", rows(user("?"), said("a"), chat_template_kwargs={"x": 1}), "does not read ('x'): 1"),
        ("gptoss", rows(user("?"), said("a"), user("Thanks.")), "after the last trained answer are left out: 1"),
        ("qwen3", rows(user("?"), said("a", weight=0, thinking="b"), user("?"), said("c")), "of an untrained turn: 1"),
    ],
)
def test_what_can_be_done_without_is_counted(label, family, row, notice):
    assert notice in label(family, row).notices


def test_a_greeting_trains_under_a_template_that_wants_a_question(label):
    labels = label("qwen3_5_nothink", rows({"role": "system", "content": "s"}, said("Hello."), user("?"), said("a")))
    assert labels.trained == [f"Hello.{END}", f"a{END}"]


def test_a_system_prompt_that_only_the_prompt_has_reaches_the_tokens(shop, llama):
    """Mistral's templates put it into the last message, if that is the user's."""
    template = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST] "
        "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}|{% endif %}"
        "{{ m.content }}[/INST]{% else %} {{ m.content + eos_token }}{% endif %}{% endfor %}"
    )
    chat = rows({"role": "system", "content": "bird"}, user("red"), said("cat"))
    marked = shop.marked(llama, chat, chat_template=template, assistant_only_loss=True)
    assert marked == [f"[INST] bird|red[/INST][ cat{END}]"]


def test_an_answer_follows_an_empty_thought_that_only_the_prompt_has(shop, llama):
    prompted = "assistant\n<|channel>thought\n<channel|>"
    template = tiny.CHATML.replace("assistant\\n", prompted.replace("\n", "\\n"))
    chat = rows(user("red"), said("cat"), user("the"), said("sea"))
    first, second = shop.marked(llama, chat, chat_template=template, assistant_only_loss=True)
    assert first.endswith(f"{prompted}[cat{END}]\n")
    assert second.endswith(f"assistant\ncat{END}\n<|im_start|>user\nthe{END}\n<|im_start|>{prompted}[sea{END}]\n")


def random_chat(rng, *, tools, reasoning):
    """Every part has a word of its own: a capital for its kind, and a number."""
    numbers = iter(range(100, 1000))

    def words(kind):
        return rng.choice(["", " "]) + f"{kind}{next(numbers)} {tiny.sentence(rng, 3)}" + rng.choice(["", "\n", " é"])

    def answer(text, **more):
        return said(text, **more, **({"reasoning_content": words("T")} if reasoning and rng.random() < 0.8 else {}))

    messages = [{"role": "system", "content": words("S")}] if rng.random() < 0.5 else []
    for _ in range(rng.randint(1, 3)):
        messages.append(user(words("Q")))
        for _ in range(rng.randint(0, 2) if tools else 0):
            asked = call(f"F{next(numbers)}", {"key": words("V")})
            messages += [answer("", tool_calls=[asked]), {"role": "tool", "content": words("R")}]
        messages.append(answer(words("A")))
    return messages


def parts(text, kinds):
    return re.findall(rf"[{kinds}]\d\d\d", text)


def thinking_on(family):
    """This family's prompt switches thinking off by default, under which rows with reasoning are refused."""
    return {"enable_thinking": True} if family == "qwen3_5_nothink" else {}


WITHOUT_TOOLS = {"cohere", "cohere2", "deepseek_r1_distill", "gemma", "gemma3", "lfm2", "llama3", "phi3", "phi3_5"}
WITHOUT_REASONING = WITHOUT_TOOLS | {"deepseekv3", "gemma4", "llama3_1", "llama3_2", "qwen2_5", "qwen3_instruct_2507"}


@pytest.mark.parametrize("kind", ["plain", "tools", "reasoning", "tools and reasoning"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_turn_trains_once_after_its_own_prompt(label, family, kind):
    rng, words = random.Random(family + kind), families.tokenizer(family)
    chats = [random_chat(rng, tools="tools" in kind, reasoning="reasoning" in kind) for _ in range(4)]
    if ("tools" in kind and family in WITHOUT_TOOLS) or ("reasoning" in kind and family in WITHOUT_REASONING):
        with pytest.raises(InputError, match=r"cannot write tool calls|removes the reasoning|leaves out message 1"):
            label(family, [{"messages": messages} for messages in chats])
        return
    for messages in chats:
        if family == "gemma":
            messages = [message for message in messages if message["role"] != "system"]
        variables = thinking_on(family) if "reasoning" in kind else {}
        labels = label(family, [{"messages": messages, "chat_template_kwargs": variables}])
        # A call may name its function twice.
        trained = [part for span in labels.trained for part in set(parts(span, "SQTFVRA"))]
        assert sorted(trained) == sorted(parts(json.dumps(messages), "TFVA"))
        assert set(parts("".join(labels.texts), "SQR")) == set(parts(json.dumps(messages), "SQR"))
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                own = parts(json.dumps(message), "FA")[0]
                (text,) = [text for text in labels.marked if re.search(f"⟦[^⟧]*{own}", text)]
                # DeepSeek's template fails on arguments that are no text.
                before = [ChatTemplate(words).fit(m, set()) for m in messages] if family == "deepseekv3" else messages
                prompt = words.apply_chat_template(
                    before[:turn], tokenize=False, add_generation_prompt=True, **variables
                )
                assert re.sub("[⟦⟧]", "", text).startswith(prompt)


@pytest.mark.parametrize("family", [*FAMILIES, "qwen3_training", "gptoss_training", "glm4moe_training"])
def test_an_outline_lays_out_a_chat_as_the_chat_itself_does(label, family, monkeypatch):
    rng, reasoning = random.Random(family), family not in WITHOUT_REASONING
    chats = [random_chat(rng, tools=False, reasoning=reasoning and bool(n % 2)) for n in range(8)]
    data = [{"messages": [message for message in chat if message["role"] != "system"]} for chat in chats]
    data = [row | {"chat_template_kwargs": thinking_on(family)} for row in data]
    quick = label(family, data).marked
    monkeypatch.setattr(Outline, "filled", lambda *_: None)
    assert label(family, data).marked == quick


def trls_spans(family, row):
    """What trains in TRL, which swaps a template for one with tags. None if it has none for this family."""
    from transformers.utils.chat_template_utils import render_jinja_template

    words = families.tokenizer(family)
    try:
        template = trl.chat_template_utils.get_training_chat_template(words) or words.chat_template
    except ValueError:
        return None
    messages = [{**message, "content": message["content"] or ""} for message in row["messages"]]
    texts, spans = render_jinja_template([messages], row.get("tools"), None, template, True, **words.special_tokens_map)
    return [texts[0][start:end] for start, end in spans[0]]


# docs/conversations.md gives the reason for each of these.
PROMPTS_OWN = r"<\|start\|>assistant|<\|turn>model|<.Assistant.>|<.tool.outputs.end.>|</?think>"
STOPS = {
    "cohere2": "<|END_OF_TURN_TOKEN|>",
    "diffusion_gemma": "<|tool_response>",
    "glm4moe": "<|user|> <|eos|>",
    "gptoss": "<|end|> <|return|>",
    "phi3": "<|eos|>",
    "phi3_5": "<|eos|>",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_masks_are_trls_but_for_the_listed_differences(label, family):
    samples = rows(user("Q1"), said("A1"), user("Q2"), said("A2"))
    samples += case("tool-round-trip") if family not in WITHOUT_TOOLS else []
    samples += (
        rows(user("Q"), said("A", thinking="T"), chat_template_kwargs=thinking_on(family))
        if family not in WITHOUT_REASONING
        else []
    )
    if family == "deepseekv3":
        # Its template has no place for the list of tools.
        samples = [{"messages": row["messages"]} for row in samples]

    def essence(spans):
        text = "".join(re.sub(PROMPTS_OWN, "", span) for span in spans)
        for stop in STOPS.get(family, "").split():
            text = text.replace(stop, "")
        return "".join(text.split())

    for row in samples:
        theirs = trls_spans(family, row)
        if theirs is None:
            assert family in ("gemma4", "llama3_1", "llama3_2")
        else:
            assert essence(label(family, [row]).trained) == essence(theirs)


def test_gpt_oss_calls_train_with_exactly_trls_mask(label):
    (row,) = case("tool-round-trip")
    labels = label("gptoss", [row])
    assert labels.trained == trls_spans("gptoss", row)
    assert labels.pipeline.seen.terminators == {"<|call|>", "<|return|>"}


def test_the_recipes_system_prompt_and_variables_are_built_into_the_saved_template(label):
    prompt = 'Say "{{ 6 * 7 }}" \\n 🙂 {% raw %}\n'
    defaults = {"system_prompt": prompt, "chat_template_kwargs": {"enable_thinking": False, "colour": [None]}}
    own = {"role": "system", "content": "Own."}
    labels = label("qwen3", rows(user("?"), said("a")) + rows(own, user("?"), said("a")), model=defaults)
    assert labels.trained == [f"a{END}"] * 2
    assert [prompt in text for text in labels.texts] == [True, False]
    assert "colour has no effect" in labels.notices

    served = copy.deepcopy(families.tokenizer("qwen3"))
    served.chat_template = labels.pipeline.serving_template()
    options = {"tokenize": False, "add_generation_prompt": True}
    assert served.apply_chat_template([user("?")], **options) == labels.marked[0].partition("⟦")[0]
    assert served.apply_chat_template([user("?")], enable_thinking=True, **options).endswith("assistant\n")


def test_a_system_prompt_that_could_not_apply_is_refused(label):
    with pytest.raises(InputError, match=r"no place for tutti\.system_prompt|System role not supported"):
        label("gemma", rows(user("?"), said("a")), model={"system_prompt": "s"})
    with pytest.raises(InputError, match="is for chats, and no row is one"):
        label("chatml", [{"text": "red"}], model={"system_prompt": "s"}, **EVERYTHING)
