"""Rollouts with tools on given turns: their tokens under each template, and what a faulty tool costs."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from transformers.utils import get_json_schema

import families
import tiny
import tool_functions
from harness import until
from tool_play import END, WORDS, call, play, player, told
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.parallel import wire
from tutti_trainer.spec.errors import InputError

SCHEMA = get_json_schema(tool_functions.double)
QUESTION = {"role": "user", "content": "cat"}
# What these families' generation configs list besides the token that ends an answer.
CALL_ENDS = ("<|call|>", "<|observation|>", "<|tool_response>", "<|eom_id|>", "<|eom|>")


@pytest.fixture(scope="module")
def plain():
    return player("double", "act", "meet")


@pytest.fixture(scope="module")
def tally():
    return player("act", environment="Tally")


def is_alive(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout[:1] not in (b"", b"Z")


def transcriber_of(words):
    prompter = Prompter(words)
    ends = [prompter.template.terminator, *(end for end in CALL_ENDS if end in words.chat_template)]
    return Transcriber(prompter, words.convert_tokens_to_ids(ends)), ends


@pytest.mark.parametrize("family", families.FAMILIES)
def test_results_follow_as_the_template_writes_them_or_it_is_refused(family):
    words = families.tokenizer(family)
    transcriber, ends = transcriber_of(words)
    if not re.search(r"\btools\b", words.chat_template) or family == "lfm2":
        with pytest.raises(InputError):
            transcriber.check([SCHEMA])
        return
    transcriber.check([SCHEMA])
    made = {"id": "call00000", "type": "function", "function": {"name": "double", "arguments": {"n": 21}}}
    turn = {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [made]}
    result = {"role": "tool", "name": "double", "content": "sea 42", "tool_call_id": "call00000"}
    whole = Prompter(words).chat([QUESTION, turn, result, turn, result], [SCHEMA]).tokens
    ids = transcriber.results([result], {"tools": [SCHEMA]})
    assert whole[-len(ids) :] == ids
    assert words.decode(whole[-len(ids) - 1]) in ends
    assert words.decode(ids).count("sea 42") == 1


def test_a_template_that_drops_earlier_thoughts_changes_no_earlier_token(plain, monkeypatch):
    rewriting = families.template("writes-tools").replace("m.content", "m.content.split('</think>')[-1]")
    monkeypatch.setattr(WORDS, "chat_template", rewriting)
    written = '<think>red</think><call>double {"n":2}</call>'
    (rollout,) = play(plain, [written, written])
    between = "<|im_end|>\n<|im_start|>tool\n4<|im_end|>\n<|im_start|>assistant\n"
    assert WORDS.decode(rollout.ids) == f"{written}{between}{written}{between}end<|im_end|>"


def test_sentencepiece_gives_a_result_no_space_of_its_own():
    template = families.template("writes-tools").replace("<|im_end|>\\n", "</s>").replace("<|im_start|>", "")
    words = tiny.sentencepiece(chat_template=template)
    result = {"role": "tool", "name": "double", "content": "4"}
    ids = transcriber_of(words)[0].results([result], {"tools": [SCHEMA]})
    assert words.encode("a</s>tool\n4</s>assistant\n")[-len(ids) - 1 :] == [words.eos_token_id, *ids]


def test_only_what_the_model_wrote_counts_as_sampled(plain):
    turn = call("double", n=2) + "\n" + call("double", n=3)
    (rollout,) = play(plain, [turn])
    assert [i for i, own in zip(rollout.ids, rollout.sampled, strict=True) if own] == [
        *WORDS.encode(turn),
        END,
        *WORDS.encode("end"),
        END,
    ]
    schemas = plain.offers[""].schemas
    assert WORDS.decode(rollout.prompt + rollout.ids) + "\n" == WORDS.apply_chat_template(
        [QUESTION, *rollout.messages()], tools=schemas, tokenize=False
    )
    assert told(rollout) == ["4", "6"]


def test_a_rollout_reaches_other_ranks_whole(plain):
    (rollout,) = play(plain, [call("double", n=7)])
    assert wire.loads(wire.dumps(rollout)) == rollout


def test_results_become_text_and_mistakes_messages(plain):
    cases = {
        call("double", n=7): "{'error': 'not seven'}",
        call("triple", n=1): "{'error': 'Tool triple not found.'}",
        call("double", m=1): """{'error': "double() got an unexpected keyword argument 'm'"}""",
        call("double").replace("{}", "[1]"): "{'error': 'The arguments must be an object.'}",
        call("act", how="kill"): "{'error': 'act ended its process with SIGKILL'}",
        call("act", how="exit"): "{'error': 'it called os._exit(3)'}",
        call("act", how="interrupt"): "{'error': ''}",
        call("act", how="image"): "{'error': 'only text can be given to the model'}",
        call("act", how="long"): "x" * 100 + "\n[9999900 more characters were cut]",
        call("act", how="half"): "?",
        call("act", how="list"): "[1, 2]",
        call("act", how="none"): "None",
        call("act", how="nothing"): "[]",
        call("act", how="zero"): "a\0b",
        call("act", how="raise half"): "{'error': 'no file ?'}",
        call("act", how="parts"): "ab",
    }
    (rollout,) = play(plain, list(cases))
    assert told(rollout) == list(cases.values())
    assert [bool(result.failure) for result in rollout.calls] == ["'error'" in text for text in cases.values()]
    assert re.fullmatch(r"double raised ValueError: not seven \(line \d+\)", rollout.calls[0].failure)
    assert (rollout.lost, rollout.last_answer.text) == ("", "end")


def test_a_call_that_cannot_be_read_is_counted_and_is_no_answer(plain):
    broken, fine = play(plain, [call("double", n=2).replace("}}", "}")], ["a {cat}"])
    assert [(r.calls, r.ends_malformed, r.last_answer.finished) for r in (broken, fine)] == [
        ([], True, False),
        ([], False, True),
    ]


def test_a_hung_tool_is_ended_with_its_children_and_the_rollout_goes_on(tmp_path):
    hasty = player("act", "meet", timeout=3)
    hung, waiting = play(
        hasty, [call("act", how=f"hang {tmp_path}/pid"), call("act", how="")], [call("meet", others=9)]
    )
    assert told(hung) == ["{'error': 'act did not answer within 3 s'}", "ok"]
    assert "meet did not answer within" in told(waiting)[0]
    until(lambda: not is_alive((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_tools_end_with_a_rank_that_is_killed(tmp_path):
    code = f"from tool_play import *; play(player('act'), [call('act', how='hang {tmp_path}/pid')])"
    with subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ) as rank:
        pid = until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        rank.send_signal(signal.SIGKILL)
    until(lambda: not is_alive(pid))


def test_asynchronous_calls_of_a_turn_run_side_by_side(plain):
    assert told(play(plain, [call("meet", others=2) * 3])[0]) == ["met"] * 3


def test_a_result_that_leaves_no_room_is_taken_back(plain):
    turn = call("double", n=2)
    size = len(WORDS.encode(turn)) + 1
    (rollout,) = play(plain, [turn], limit=size + 5)
    assert (len(rollout.ids), rollout.overflowed, len(rollout.messages())) == (size, True, 1)
    assert not rollout.last_answer.finished
    (rollout,) = play(plain, [turn], positions=len(rollout.prompt) + size - 1)
    assert (rollout.stopped, rollout.calls) == (False, [])
    assert "tokens with the tools; this model reads 50" in play(plain, [turn], positions=50)[0].lost


def test_each_rollout_has_its_own_environment_which_rewards_can_read(tally):
    scripts = [call("double", n=1), call("double", n=7), call("double", n=2)], [], [call("double", n=5)]
    rollouts = play(tally, *scripts, rows=[{"start": 1}, {"start": 1}, {"start": 4}])
    assert [rollout.rewards for rollout in rollouts] == [{"Tally": 0.7}, {"Tally": 0.1}, {"Tally": 1.4}]
    assert "cat (from 4)<|im_end|>" in WORDS.decode(rollouts[2].prompt)
    first, second, third = map(tally.environment, range(3))
    assert (first.total, first.is_even, third.is_even, third._plus(more=1)) == (7, False, True, 15)
    assert not hasattr(first, "nothing")
    assert isinstance(first, tool_functions.Tally)
    assert first.secret == second.secret != third.secret
    assert [schema["function"]["name"] for schema in tally.offers[""].schemas] == ["act", "double"]


def test_reset_may_give_the_whole_task_and_the_reward_may_be_awaited():
    """TRL 6067 and PR 6238. The call without arguments is mlx-lm's PR 1582, and the stray byte open-instruct's 1609."""
    rows = [{"prompt": [{"role": "user", "content": ""}]}]
    (rollout,) = play(player(environment="Judged"), ['<tool_call>\n{"name": "peek"}\n</tool_call>'], rows=rows)
    assert "user\nlist ?<|im_end|>" in WORDS.decode(rollout.prompt)
    assert (told(rollout), rollout.rewards) == (["seen"], {"Judged": 0.5})
    assert wire.loads(wire.dumps(rollout)) == rollout


def test_a_lost_environment_costs_only_its_rollout(tally):
    scripts = [call("act", how="kill"), call("double", n=1)], [], [call("double", n=1)]
    killed, unready, fine = play(tally, *scripts, rows=[{}, {"start": -1}, {}])
    assert (killed.lost, len(killed.answers)) == ("act ended its process with SIGKILL", 1)
    assert unready.lost.startswith("reset raised ValueError: below zero")
    assert (fine.lost, fine.rewards) == ("", {"Tally": 0.2})
    assert [rollout.lost for rollout in play(tally, [], [])] == ["", ""]


def test_a_column_chooses_among_environments():
    both = player(environment="BOTH")
    counting, quiet = play(both, [], [], rows=[{"environment": "tally"}, {"environment": "quiet"}])
    assert ["double" in WORDS.decode(rollout.prompt) for rollout in (counting, quiet)] == [True, False]
    assert both.reward_names == ["Tally"]
    with pytest.raises(InputError, match="row 0: the column environment is 'other'"):
        play(both, [], rows=[{"environment": "other"}])


@pytest.mark.parametrize(
    ("tools", "environment", "message"),
    [
        (["undocumented"], None, "the tool undocumented has no schema: .* no docstring"),
        (["double"], "Tally", "two tools are named double"),
        ([], "double", "environment_factory: .*:double failed with TypeError"),
        (["absent"], None, f"{Path(tool_functions.__file__).name} has no function absent"),
    ],
)
def test_a_mistake_in_the_code_is_named(tools, environment, message):
    with pytest.raises(InputError, match=message):
        player(*tools, environment=environment)
