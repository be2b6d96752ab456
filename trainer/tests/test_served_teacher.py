"""Distillation from a teacher behind an OpenAI-compatible API."""

import json

import pytest

import fake_api
import tiny
from harness import LORA, Run
from tutti_trainer.evaluation import endpoint
from tutti_trainer.model import base
from tutti_trainer.spec.errors import InputError

ROWS = [{"prompt": [{"role": "user", "content": f"{n} {row['prompt']}"}]} for n, row in enumerate(tiny.pairs(12))]
KEYS = {**LORA, "num_train_epochs": 2, "learning_rate": 2e-3, "per_device_train_batch_size": 4}


def backwards(body):
    return " ".join(reversed(fake_api.last_words(body).split()))


@pytest.mark.cpu
def test_it_is_sft_on_answers_that_are_paid_for_once_even_through_an_outage(shop, llama, monkeypatch):
    monkeypatch.setattr(endpoint, "PAUSE_SECONDS", ())
    monkeypatch.setenv("TUTTI_TEACHER_API_KEY", "hush-hush")
    answered = [
        row | {"completion": [{"role": "assistant", "content": backwards({"messages": row["prompt"]})}]} for row in ROWS
    ]
    plain = shop.train(llama, answered, **KEYS)
    given, folder = [], shop.path("out")

    def until_six(body):
        given.append(body)
        return backwards(body) if given.index(body) < 6 else (503, "overloaded")

    keys = {**KEYS, "output_dir": folder, "resume_from_checkpoint": "auto"}
    with fake_api.serve(until_six) as first, pytest.raises(InputError, match=r"the teacher at .* answers 503"):
        shop.train(llama, ROWS, teacher_model_name_or_path=first.url, **keys)
    with fake_api.serve(backwards) as second:
        run = shop.train(llama, ROWS, teacher_model_name_or_path=second.url, **keys)
    assert "checkpoint-1" in run.notices
    assert run.losses == pytest.approx(plain.losses, rel=1e-5)
    assert sorted(map(fake_api.last_words, given[:6] + second.asked)) == sorted(r["prompt"][0]["content"] for r in ROWS)
    assert second.keys == {"Bearer hush-hush"}
    assert not any(b"hush-hush" in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert "127.0.0.1" not in (folder / "provenance.json").read_text()
    assert "its teacher was served" in shop.tutti("run", folder / "provenance.json", code=2).stderr


def test_cut_answers_do_not_train_and_the_teacher_gets_the_whole_chat(shop, llama):
    def answer(body):
        return {"content": "cat", "finish_reason": "length" if fake_api.last_words(body).startswith("0") else "stop"}

    keys = {**KEYS, "max_steps": 1, "max_completion_length": 7, "tutti": {"system_prompt": "Be brief."}}
    with fake_api.serve(answer, models=("a", "b")) as server:
        run = shop.train(llama, ROWS[:4], teacher_model_name_or_path=f"{server.url}#b", **keys)
    assert run.series("completions/clipped_ratio") == [0.25]
    assert "do not train" in run.notices
    assert {json.dumps([b["model"], b["max_tokens"], b["temperature"], b["messages"][0]]) for b in server.asked} == {
        '["b", 7, 0, {"role": "system", "content": "Be brief."}]'
    }


def test_a_teacher_that_is_down_or_never_finishes_is_named_before_any_weights_load(shop, llama, monkeypatch):
    monkeypatch.setattr(base, "load", lambda *_: pytest.fail("weights were loaded"))
    with fake_api.serve(lambda _: {"content": "cat", "finish_reason": "length"}) as server:
        with pytest.raises(InputError, match="first 8 answers were cut"):
            shop.train(llama, ROWS, teacher_model_name_or_path=server.url)
        server.answer = lambda _: (401, "no such key")
        with pytest.raises(InputError, match="answers 401") as refusal:
            shop.train(llama, ROWS, teacher_model_name_or_path=server.url)
    assert "TUTTI_TEACHER_API_KEY" in refusal.value.hint


@pytest.mark.slow
@pytest.mark.cpu
def test_two_ranks_ask_once_and_eval_asks_the_teacher_if_it_is_up(shop, llama):
    with fake_api.serve(backwards) as server:
        keys = {**KEYS, "teacher_model_name_or_path": server.url, "max_completion_length": 8, "tutti": {"holdout": 3}}
        alone, folder = shop.train(llama, ROWS, **keys), shop.path("out")
        server.asked.clear()
        recipe = shop.recipe_file(llama, ROWS, **keys | {"per_device_train_batch_size": 2, "output_dir": folder})
        shop.tutti("run", recipe, "--name", "student", "--procs", 2)
        assert len(server.asked) == len(ROWS)
        assert Run(folder).losses == pytest.approx(alone.losses, rel=1e-4)
        assert [own["model"] for own in shop.json("eval", "student")["results"]] == ["base", "teacher", "student"]
        server.models = ()
        done = shop.tutti("eval", "student", "--data", shop.rows([{"question": "cat", "answer": "dog"}]))
    assert "the teacher is left out" in done.stderr
