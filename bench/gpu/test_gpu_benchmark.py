"""What the rehearsal cannot show: the real shapes, the verdicts, and sides that fail."""

import statistics
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers

import bundle
import inputs
import results
import schedule
import turn
import varlen
import workload
from results import Result
from schedule import Entry, Side


def measured(side: Side, seconds: float, *, gib: int = 20, tokens: int = 7000, loss: float = 12.0) -> Result:
    """Steps of `seconds` each, after three of warm-up that take a minute each."""
    times = [60, 120, *(180 + seconds * step for step in range(7))]
    events: dict[str, Any] = {"ready": [], "start": [], "notice": [], "skipped": []}
    events["metrics"] = [{"time": time, "tokens": tokens, "loss": loss} for time in times]
    events["done"] = [{"peak_memory_bytes": [gib * 2**30]}]
    return Result.of(Entry(schedule.LLAMA, "LoRA", side), events, "", 0)


def verdicts(*sides: Result) -> dict[str, tuple[float, str]]:
    found = results.figures({result.side: result for result in sides})
    return {figure.name: (round(figure.values[0], 2), figure.verdict()) for figure in found}


@pytest.mark.parametrize(("shape", "parameters"), [(schedule.LLAMA, 8_030_261_248), (schedule.QWEN, 596_049_920)])
def test_shapes_have_the_published_sizes(shape: schedule.Shape, parameters: int) -> None:
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**shape.config))
    assert model.num_parameters() == parameters


def test_rows_have_gsm8ks_lengths_and_shares() -> None:
    tokenizer, whole, trained = inputs.tokenizer(), [], 0
    for row in inputs.rows(96):
        chat = [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]
        whole.append(tokenizer.apply_chat_template(chat, return_dict=False))
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_dict=False)
        trained += len(whole[-1]) - len(prompt)
    lengths = [len(ids) for ids in whole]
    assert statistics.mean(lengths) == pytest.approx(223, abs=1)
    assert statistics.mean(max(lengths[start : start + 32]) for start in (0, 32, 64)) == pytest.approx(436, abs=1)
    assert trained / sum(lengths) == pytest.approx(0.59, abs=0.01)
    assert len({tuple(ids[:24]) for ids in whole}) == 1
    assert len({ids[24] for ids in whole}) > 1


def test_long_rows_have_their_length_exactly() -> None:
    for row in inputs.rows(2, 4096):
        chat = [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]
        assert len(inputs.tokenizer().apply_chat_template(chat, return_dict=False)) == 4096


def test_the_mixture_has_the_published_size_at_its_whole_depth() -> None:
    config = transformers.AutoConfig.for_model(**schedule.EXPERTS.config | {"num_hidden_layers": 48})
    with torch.device("meta"):
        assert round(transformers.AutoModelForCausalLM.from_config(config).num_parameters() / 1e9, 1) == 30.5


def test_only_fp8_may_move_the_first_loss_further() -> None:
    peer = measured(schedule.TRL_BEST, 0.6)
    assert not results.difference(measured(schedule.TUTTI_FP8, 0.4, loss=12.1), peer)
    assert results.difference(measured(schedule.TUTTI_FP8, 0.4, loss=12.5), peer)
    assert results.difference(measured(schedule.TUTTI, 0.4, loss=12.1), peer)


def test_the_warm_up_is_not_timed() -> None:
    assert measured(schedule.TUTTI, 0.5).tokens_per_second == 14000


def test_tutti_is_held_against_the_fastest_peer() -> None:
    peers = measured(schedule.TRL_BEST, 0.6, gib=50), measured(schedule.UNSLOTH_BEST, 0.5, gib=10)
    assert verdicts(measured(schedule.TUTTI, 0.4), *peers) == {
        "speed: tutti / Unsloth at its best": (1.25, "meets >= 1.15"),
        "memory: tutti / Unsloth at its best": (2.0, "MISSES <= 1"),
    }


def test_there_is_no_verdict_without_unsloth() -> None:
    found = verdicts(measured(schedule.TUTTI, 0.4), measured(schedule.TRL_BEST, 0.6))
    assert found["speed: tutti / TRL at its best"] == (1.5, "")


@pytest.mark.parametrize("change", [{"tokens": 6999}, {"loss": 12.02}, {"loss": float("nan")}])
def test_other_work_is_reported_and_gets_no_verdict(change: dict[str, Any]) -> None:
    sides = [measured(schedule.TUTTI, 0.4, **change), measured(schedule.TRL_CONFIGURED, 1.2)]
    assert len(list(results.disagreements(sides))) == 1
    assert {verdict for _, verdict in verdicts(*sides).values()} == {""}


@pytest.mark.parametrize(
    ("script", "seconds", "ends_budget", "outcome"),
    [
        ("echo 'torch.OutOfMemoryError: full'; echo bye; exit 1", 60, False, "failed: torch.OutOfMemoryError: full"),
        ("echo 'error: recipe failed'; echo 'Read on'; exit 1", 60, True, "failed: error: recipe failed"),
        ("kill -9 $$", 60, False, "failed: it ended without a word, as a killed process does"),
        ("setsid sleep 600 & sleep 600", 1, False, "failed: stopped at its deadline of 1 s"),
        ("sleep 600", 1, True, "not run: the budget ended after 0 steps"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")
def test_an_unfinished_side_has_a_cause_and_leaves_no_process(
    tmp_path, monkeypatch, script, seconds, ends_budget, outcome
):
    program, rows = tmp_path / "program", tmp_path / "source.jsonl"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    rows.write_text("")
    monkeypatch.setattr(workload, "TUTTI", str(program))
    entry, setup = Entry(schedule.LLAMA, "LoRA", schedule.TUTTI), turn.Setup(tmp_path, tmp_path, gpu=False)
    result = turn.Turn(entry, setup, tmp_path, tmp_path, rows).run(seconds, ends_budget=ends_budget)
    assert f"{result.state}: {result.cause}" == outcome
    assert not list(workload.processes(tmp_path))


def test_the_call_fits_pytorchs_flash_attention() -> None:
    q, k = (torch.empty(9, heads, 128, dtype=torch.bfloat16, device="meta") for heads in (4, 2))
    bounds = torch.empty(3, dtype=torch.int32, device="meta")
    assert varlen.flash(q, k, k, bounds, 5, 0.1).shape == q.shape


def test_a_bundle_past_the_limit_is_refused(tmp_path: Path) -> None:
    (tmp_path / "packed").write_bytes(bytes(200_000))
    with pytest.raises(SystemExit, match=r"takes 0\.2 MB, and must stay under 0\.1"):
        bundle.deliver(tmp_path / "packed", tmp_path / "archive", 0.1)
    assert not (tmp_path / "archive").exists()
