"""GRPO with tools: against TRL's trainer on given rollouts, and against itself with its own."""

import json
import random
import shutil
import zlib

import pytest
import torch
import transformers
from trl.trainer import grpo_trainer

import tiny
import tiny_families
import tool_functions
import trl_peer
from harness import LORA
from tool_play import END, WORDS, call, calling_model, own, player
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.rollouts import Start
from tutti_trainer.environments.transcript import Transcriber
from tutti_trainer.generation.batch import Batch
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.turn_decoding import TurnDecoder
from tutti_trainer.generation.turns import Completion
from tutti_trainer.objectives.rollouts import steady_draw
from tutti_trainer.objectives.rollouts.sampler import FromTrainedWeights, narrowed
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

ROUNDS = {"num_generations": 4, "per_device_train_batch_size": 8, "max_completion_length": 80, "learning_rate": 5e-3}
KEYS = {**ROUNDS, "tools": [own("double")], "reward_funcs": [own("results")]}


def rows(count):
    return [
        {"prompt": [{"role": "user", "content": row["prompt"]}], "start": n} for n, row in enumerate(tiny.pairs(count))
    ]


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return calling_model(tmp_path_factory.mktemp("caller"))


def given_turn(seed):
    rng = random.Random(seed)
    calls = [call(rng.choice(["double"] * 5 + ["other"]), n=rng.randint(5, 9)) for _ in range(rng.choice([0, 1, 1, 2]))]
    # Tokens that encoding their text would not give.
    letters = [WORDS.encode(letter)[0] for letter in tiny.sentence(rng, 2)]
    return [*letters, *WORDS.encode("".join(f"\n{text}" for text in calls)), END]


@pytest.mark.parametrize("with_environment", [False, True])
def test_steps_on_given_rollouts_match_trl(shop, monkeypatch, with_environment):
    model = tiny.model(shop.path("model"), words=WORDS, eos_token_id=END)
    keys = {**ROUNDS, "max_steps": 4, "shuffle_dataset": False, "max_completion_length": 900, "learning_rate": 2e-3}
    keys["max_tool_calling_iterations"] = 2
    names = [
        "loss",
        "grad_norm",
        "reward",
        "completions/mean_length",
        "tools/call_frequency",
        "tools/failure_frequency",
    ]
    if with_environment:
        keys |= {"loss_type": "grpo", "beta": 0.5, "num_iterations": 2}
        code = {"environment_factory": tool_functions.Tally, "reward_funcs": [tool_functions.even]}
        named = {"environment_factory": own("Tally"), "reward_funcs": [own("even")]}
        names += ["rewards/Tally/mean", "rewards/even/mean", "kl"]
    else:
        code = {"tools": [tool_functions.double], "reward_funcs": [tool_functions.results]}
        named = {"tools": [own("double")], "reward_funcs": [own("results")]}

    def turn_after(tokens, number):
        return given_turn(
            zlib.crc32(repr([tokens, number if WORDS.decode(tokens).count("assistant\n") == 1 else 0]).encode())
        )

    peer = trl_peer.trainer("grpo", model, rows(8), shop.path("trl"), lora=True, extra=code, **keys)
    peer._generate_single_turn = lambda asked, *_, **__: ([turn_after(ids, n) for n, ids in enumerate(asked)], None)
    monkeypatch.setattr(grpo_trainer, "shuffle_sequence_dict", lambda batch: batch)
    theirs = trl_peer.history(peer)

    def converse(_, turns):
        while not turns.finished:
            for turn in turns.take(1):
                turns.answer(turn, Completion(turn_after(turn.tokens, turn.rollout), True, 0))

    monkeypatch.setattr(FromTrainedWeights, "converse", converse)
    run = shop.train(model, rows(8), **named, **keys, **LORA)
    for name in names:
        assert len(theirs(name)) >= 2, name
        assert run.series(name) == pytest.approx(theirs(name), abs=1e-3, rel=1e-3), name
    assert min(run.series("grad_norm")) > 0.01
    assert 0 < max(run.series("tools/failure_frequency")) < 1


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "qwen3_5", "gpt2"])
def test_turns_go_on_from_their_caches_while_a_slow_call_waits(tmp_path, monkeypatch, family):
    """The first rollout's call returns only after another's third turn."""
    save = tiny_families.model if family in tiny_families.SETTINGS else tiny.model
    model = transformers.AutoModelForCausalLM.from_pretrained(
        save(tmp_path / "model", family), dtype=torch.float32
    ).eval()
    scripts = [[f"wait {tmp_path}/f"], ["", "", f"touch {tmp_path}/f"], [], ["none", "list"]]
    scripts = [
        [[*WORDS.encode(text), END] for text in (*(call("act", how=how) for how in own), "end")] for own in scripts
    ]
    seen, counted, read = {}, [], Batch.read

    def choose(logits, writing):
        seen.update(
            {(row.turn.rollout, len(row.tokens)): own.clone() for row, own in zip(writing, logits, strict=True)}
        )
        return [scripts[row.turn.rollout][row.turn.seed[-1]][len(row.ids)] for row in writing]

    monkeypatch.setattr(
        Batch, "read", lambda self, rows, *a, **k: counted.extend(map(len, rows)) or read(self, rows, *a, **k)
    )
    starts = [Start("", {"prompt": "cat " * n}, [0], [n]) for n in range(len(scripts))]
    acting = player("act")
    with acting.playing(starts, Transcriber(Prompter(WORDS), [END]), 1200, 2000) as (turns, played):
        TurnDecoder(Decoder(model, [END], torch.device("cpu")), turns, choose).run()
    rollouts = played()
    assert [result.text for result in rollouts[0].calls] == ["ok"]
    for number, rollout in enumerate(rollouts):
        with torch.no_grad():
            logits = model(torch.tensor([rollout.prompt + rollout.ids])).logits[0]
        places = [len(rollout.prompt) + at for at, sampled in enumerate(rollout.sampled) if sampled]
        ours = torch.stack([seen[number, place] for place in places])
        torch.testing.assert_close(ours, logits[[place - 1 for place in places]], atol=1e-3, rtol=1e-3)
    if family != "gpt2":
        assert sum(counted) <= sum(len(r.prompt) + r.sampled.count(False) + len(r.results) for r in rollouts)


@pytest.mark.parametrize("narrowing", [{}, {"top_k": 3}, {"top_p": 0.8}, {"min_p": 0.3}])
def test_a_steady_draw_is_a_fair_one_that_no_rounding_changes(narrowing):
    fields = dict.fromkeys(config.Sampling.__annotations__, 0) | {"temperature": 1, "top_p": 1}
    settings, count = config.Sampling(**fields | narrowing), 20_000
    torch.manual_seed(0)
    # Steps of 0.3 make ties, at the edges of what is kept too.
    logits = (torch.randn(count, 12) / 0.3).round() * 0.3
    times = torch.empty_like(logits).exponential_()
    noisy = (logits + (torch.rand_like(logits) - 0.5) * steady_draw.MARGIN / 2).softmax(1)
    exact = (narrowed(logits.softmax(1), settings) / times).argmax(1).tolist()
    raced = steady_draw.race(noisy, times, settings, narrowed)
    assert all(token in (None, right) for token, right in zip(raced, exact, strict=True))
    assert 0 < raced.count(None) < count / (3 if narrowing else 100)

    chances = torch.tensor([0.5, 0.3, 0.15, 0.05])
    drawn = (chances / steady_draw.times([[1, n] for n in range(4000)], 4)).argmax(1)
    assert (drawn.bincount() / 4000).tolist() == pytest.approx(chances.tolist(), abs=0.03)


@pytest.mark.cpu
@pytest.mark.parametrize("in_waves", [False, True])
def test_a_resume_gives_the_same_bits_however_long_the_calls_take(shop, caller, monkeypatch, in_waves):
    monkeypatch.setenv("TEST_JITTER", "1")
    # So that close finishes are common.
    monkeypatch.setattr(steady_draw, "MARGIN", 0.05)
    model = calling_model(shop.path("experts"), "qwen3_moe") if in_waves else caller
    keys = KEYS | {"max_steps": 6, "steps_per_generation": 2, "save_strategy": "steps", "save_steps": 3}
    whole = shop.train(model, rows(12), **keys)
    checkpoint = shutil.copytree(whole.folder / "checkpoint-3", shop.path("checkpoint"))
    resumed = shop.train(model, rows(12), resume_from_checkpoint=checkpoint, **keys)
    assert resumed.losses == whole.losses[3:]
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    assert min(whole.series("tools/mean_turns")) > 1
    turns = max((own["turns"] for own in whole.of("samples")[0]["samples"]["completions"]), key=len)
    assert [turn["role"] for turn in turns[:2]] == ["assistant", "tool"]
    with pytest.raises(InputError, match="changed tools"):
        shop.train(model, rows(12), resume_from_checkpoint=checkpoint, **keys | {"tools": [own("act")]})


def test_a_run_whose_calls_all_fail_stops_and_says_why_without_the_key(shop, caller, monkeypatch):
    monkeypatch.setenv("TEST_API_KEY", "open-sesame-123")
    keys = ROUNDS | {"environment_factory": own("Broken"), "max_steps": 20, "output_dir": shop.folder / "out"}
    with pytest.raises(
        InputError, match=r"calls of tools have failed.*double raised ConnectionError: refused the key \[red"
    ):
        shop.train(caller, rows(8), **keys)
    assert list((shop.folder / "out").glob("checkpoint-*"))
    assert "sesame" not in (shop.folder / "out" / "events.jsonl").read_text()


def test_a_rollout_that_has_lost_its_environment_teaches_nothing(shop, caller):
    data = [row | {"start": -1 if n in (2, 3, 4) else n} for n, row in enumerate(rows(6))]
    keys = {"environment_factory": own("Tally"), "max_steps": 3, "shuffle_dataset": False, "beta": 0.1}
    run = shop.train(caller, data, **ROUNDS | keys, loss_type="grpo")
    assert run.series("tools/lost_ratio") == [0, 1, 0.5]
    assert [norm > 0 for norm in run.series("grad_norm")] == [True, False, True]
    assert "step 2: 8 of 8 rollouts have failed, most often thus: reset raised ValueError: below zero" in run.notices


def test_a_row_that_names_no_environment_is_found_before_the_first_step(shop, caller):
    data = [row | {"environment": "taly" if n == 30 else "tally"} for n, row in enumerate(rows(40))]
    with pytest.raises(InputError, match=r"rows.jsonl:31: the column environment is 'taly'"):
        shop.train(caller, data, **ROUNDS, environment_factory=own("BOTH"), max_steps=1, shuffle_dataset=False)


@pytest.mark.cpu
@pytest.mark.slow
def test_no_layout_changes_the_rollouts(shop, caller, monkeypatch):
    experts = calling_model(shop.path("experts"), "qwen3_moe")
    cases = {
        "ddp": (caller, LORA),
        "sharded": (caller, {"fsdp": "full_shard", "max_concurrent_rollouts": 4}),
        "one-group": (caller, {"fsdp": "full_shard", "num_generations": 8}),
        "context": (caller, {"context_parallel_size": 2, "per_device_train_batch_size": 8}),
        "experts": (experts, {"expert_parallel_size": 2, "top_k": 40}),
    }
    shop.env["TEST_JITTER"] = "1"
    common = ROUNDS | {"environment_factory": own("Tally"), "reward_funcs": [own("even")], "max_steps": 2}
    common |= {"tutti": {"holdout": 3, "procs": 2}, "learning_rate": 1e-4}
    recipes = {
        name: shop.resolve(model, rows(9), **common | {"per_device_train_batch_size": 4} | keys)
        for name, (model, keys) in cases.items()
    }
    for name, spread in shop.train_on_ranks(2, recipes).items():
        keys = {key: value for key, value in cases[name][1].items() if not key.endswith("parallel_size")}
        alone = shop.train(cases[name][0], rows(9), **common | keys | {"tutti": {"holdout": 3}})
        for series in ("loss", "grad_norm", "reward", "tools/call_frequency", "eval_reward"):
            assert alone.series(series)
            assert spread.series(series) == pytest.approx(alone.series(series), rel=2e-3, abs=1e-5), (name, series)


@pytest.mark.slow
def test_check_tries_the_tools_and_eval_and_predict_play_with_them(shop, caller, llama):
    said = shop.tutti("check", shop.recipe_file(llama, rows(8), **KEYS), code=1)
    assert "the chat template does not show the model the tool double" in said.stdout + said.stderr

    data = [{"prompt": row["prompt"][0]["content"], "start": row["start"]} for row in rows(16)]
    keys = {"environment_factory": own("Tally"), "max_steps": 2, "tutti": {"holdout": 8, "name": "tally"}}
    # Greedy answers of a random model have no call.
    turns = [{"role": "assistant", "tool_calls": [{"name": "double", "arguments": {"n": 3}}]}]
    turns += [{"role": "tool", "content": "6"}, {"role": "assistant", "content": "cat"}]
    tools = [transformers.utils.get_json_schema(tool_functions.Tally().double)]
    chats = [
        {"messages": [{"role": "user", "content": f"{row['prompt']} (from {row['start']})"}, *turns], "tools": tools}
        for row in data
    ]
    taught = shop.train(caller, chats, max_steps=80, learning_rate=1e-2, assistant_only_loss=True).folder
    recipe = shop.recipe_file(str(taught), data, **ROUNDS | keys | {"learning_rate": 1e-6})
    shown = shop.tutti("preview", recipe).stdout
    assert "Adds twice a number." in shown
    assert ": (from 0)" in shown
    shop.tutti("run", recipe)
    report = shop.json("eval", "tally")
    assert (report["metric"], report["rows"]) == ("reward", 8)
    assert all(result["metrics"]["tools/call_frequency"]["value"] > 0 for result in report["results"])
    predicted = [json.loads(line) for line in shop.tutti("predict", "tally", shop.rows(data)).stdout.splitlines()]
    whole = [row["prediction_row"] for row in predicted if row["prediction_row"]]
    assert any(turn["role"] == "tool" for row in whole for turn in row["completion"])
    assert whole[0]["tools"][0]["function"]["name"] == "double"
