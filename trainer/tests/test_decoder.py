"""The batched decoder gives each row the logits of one plain pass over it, whatever is done with the cache."""

import random
import re

import pytest
import torch
import transformers
from torch.utils._python_dispatch import _disable_current_modes

import reference
import tiny
import tiny_families
from recorder import Recorder
from tutti_trainer.generation import batch, cache, runner
from tutti_trainer.generation.batch import Batch
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.images import without_image_token
from tutti_trainer.generation.runner import Runner
from tutti_trainer.kernels import graphs
from tutti_trainer.selftest import decoding_graphs, workload
from tutti_trainer.selftest.processes import CheckFailedError

CPU = torch.device("cpu")
FAMILIES = [name for name in (*tiny.DENSE, *tiny_families.SETTINGS) if "qwen4" not in name]
# With so many, answers end at different steps.
STOPS = list(range(0, tiny.VOCABULARY, 11))


@pytest.fixture(autouse=True)
def _small_sizes(monkeypatch):
    """So that short rows are read in pieces, share their start, and outgrow their cache."""
    for module, name, size in [
        (batch, "_PROMPT_PIECE", 9),
        (batch, "_CPU_PASS", 20),
        (batch, "_SHARED_TOKENS", 1),
        (batch, "_STEPS_BEFORE_GRAPH", 1),
        (cache, "_SPARE_CELLS", 4),
        (cache, "_CELL_MULTIPLE", 2),
    ]:
        monkeypatch.setattr(module, name, size)
    with torch.no_grad():
        yield


@pytest.fixture
def recording(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(graphs, "recorder", lambda _: Recorder())


def load(models, family):
    return reference.declared(models(family)).eval()


def some_tokens(rng, most):
    return rng.choices(range(20, tiny.VOCABULARY), k=rng.randint(1, most))


def plain_logits(model, ids):
    logits = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
    return without_image_token(logits, model.config)


def stir(model, own, rounds):
    """Random joins, steps, appended runs of tokens and endings. Each logit on the way is held against a plain pass."""
    rng, found = random.Random(0), []

    def note(rows, logits):
        found.extend((row, len(row), each.clone()) for row, each in zip(rows, logits, strict=True))

    def begin():
        start = some_tokens(rng, 8)
        rows = [start + some_tokens(rng, 12) for _ in range(rng.randint(1, 3))]
        rows.append(list(rows[0]))
        fresh = Batch(own, rows, 8)
        note(rows, fresh.logits)
        return rows, fresh

    rows, host = begin()
    for _ in range(rounds):
        for _ in range(4):
            for row in rows:
                row += some_tokens(rng, 1)
            host.advance([row[-1] for row in rows])
            note(rows, host.logits)
        appended = [some_tokens(rng, 11) for _ in rows]
        for row, tokens in zip(rows, appended, strict=True):
            row += tokens
        host.read(appended)
        note(rows, host.logits)
        more, fresh = begin()
        host.join(fresh)
        rows += more
        spared = rng.randrange(len(rows))
        rows = [rows[place] for place in host.drop([n != spared and rng.random() < 0.6 for n in range(len(rows))])]
    expected = {key: plain_logits(model, row) for key, row in {id(row): row for row, _, _ in found}.items()}
    for row, length, logits in found:
        torch.testing.assert_close(logits, expected[id(row)][length - 1], atol=2e-3, rtol=0)


@pytest.mark.heavy
@pytest.mark.parametrize("family", FAMILIES)
def test_rows_that_join_grow_and_leave_have_the_logits_of_a_plain_pass(models, family):
    model = load(models, family)
    stir(model, Runner(model, CPU), rounds=3)


@pytest.mark.heavy
@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2", "lfm2", "qwen3_5", "nemotron_h"])
def test_graphs_give_the_same_logits(models, recording, family, capfd):
    model = load(models, family)
    if family == "nemotron_h":
        # On a CPU, experts ask the host for their counts.
        model.model.layers[1].mixer = torch.nn.Identity()
    own = Runner(model, CPU)
    stir(model, own, rounds=3)
    assert "graphs are off" not in "".join(capfd.readouterr())
    assert own.replays >= 6


def test_a_recording_that_fails_leaves_the_recurrent_states_as_they_were(models, recording):
    model = load(models, "qwen3_5")
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + 0 * logits.max().item())
    own = Runner(model, CPU)
    stir(model, own, rounds=1)
    assert "capturing" in own.failure


def test_the_self_test_counts_replays_and_fails_without_graphs(recording, monkeypatch, tmp_path):
    monkeypatch.setattr("tutti_trainer.model.precision.for_answering", lambda: (torch.float32, CPU))
    monkeypatch.setattr(decoding_graphs, "_TOKENS", 4)
    workload.write(tmp_path)
    assert re.search(r"dense [1-9].*windows [1-9].*hybrid [1-9]", decoding_graphs.check(tmp_path))
    record = Recorder.record
    monkeypatch.setattr(Recorder, "record", lambda self, work: (record(self, work)[0], lambda: None))
    with pytest.raises(CheckFailedError, match="the dense model's step cannot be a graph: a graph's results differ"):
        decoding_graphs.check(tmp_path)


def answers(model, prompts, rows=128):
    decoder = Decoder(model, STOPS, CPU)
    decoder.rows = rows
    return dict(decoder.tokens(prompts, 12)), decoder.runner


PROMPTS = [some_tokens(random.Random(number), 14) for number in range(12)]


@pytest.mark.parametrize("cause", ["wrong", "unrecorded", "waits", "slow", "unwanted"])
def test_a_graph_is_not_used_if(llama, recording, monkeypatch, capfd, cause):
    model = reference.declared(llama).eval()
    expected, graphed = answers(model, PROMPTS)
    record = Recorder.record
    if cause == "wrong":
        monkeypatch.setattr(Recorder, "record", lambda self, work: (record(self, work)[0], lambda: None))
    elif cause == "unrecorded":
        # As a kernel that is launched on another stream.
        norm = model.model.norm.forward

        def unrecorded(states):
            with _disable_current_modes():
                return norm(states)

        model.model.norm.forward = unrecorded
    elif cause == "waits":
        model.lm_head.register_forward_hook(lambda _, __, logits: logits + 0 * logits.max().item())
    elif cause == "slow":
        monkeypatch.setattr(Recorder, "replay_share", 0.95)
    else:
        monkeypatch.setenv(runner.ENV_GRAPHS, "0")
    found, own = answers(model, PROMPTS)
    assert (found, own.replays) == (expected, 0)
    assert graphed.replays
    notices = "".join(capfd.readouterr()).count("CUDA graphs are off for decoding")
    assert notices == (cause in ("wrong", "unrecorded", "waits"))


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_prompts_take_the_places_of_answers_that_end(models, family):
    model, sizes = load(models, family), []
    alone = answers(model, PROMPTS, rows=1)[0]
    decoder, unanswered = Decoder(model, STOPS, CPU), set(range(len(PROMPTS)))
    decoder.rows = 4

    def pick(logits, numbers, written):
        if min(written):
            sizes.append((len(numbers), len(unanswered)))
        return logits.argmax(-1)

    for number, tokens in decoder.tokens(PROMPTS, 12, pick):
        assert tokens == alone[number]
        unanswered.remove(number)
    assert len({len(tokens) for tokens in alone.values()}) > 2
    assert [size for size, _ in sizes] == [min(4, left) for _, left in sizes]


def test_only_real_tokens_are_read_and_those_in_common_once(llama):
    model, counts = reference.declared(llama).eval(), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel()))
    start = [20, 21, 22, 23]
    Batch(Runner(model, CPU), [[*start, 30, 31, 32]] * 3 + [[*start, 40]] * 3, 1)
    assert counts == [4, 3 + 1]


def test_a_row_that_overflows_leaves_nothing_in_its_slot(models):
    model = load(models, "mistral")
    model.model.embed_tokens.weight[19] = torch.nan
    own = Runner(model, CPU)
    host = Batch(own, [[30] * 5, [19] * 5], 8)
    host.drop([False, True])
    host.join(Batch(own, [[40]], 8))
    host.advance([31, 41])
    torch.testing.assert_close(host.logits[1], plain_logits(model, [40, 41])[-1], atol=2e-3, rtol=0)


def test_a_prompt_past_longropes_first_context_has_the_long_positions_throughout(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 16}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    folder = tiny.model(
        tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=16, sliding_window=None
    )
    model, prompt = transformers.AutoModelForCausalLM.from_pretrained(folder).eval(), list(range(20, 50))
    found = Batch(Runner(model, CPU), [prompt], 1).logits[0]
    torch.testing.assert_close(found, plain_logits(model, prompt)[-1], atol=2e-3, rtol=0)
