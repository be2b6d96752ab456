"""tutti.retain."""

import json
import re
import shutil

import pytest
import torch
import transformers

import layouts
import test_grpo
import tiny
from harness import LORA
from test_preferences import labelled, pairs
from tutti_trainer.data import cache
from tutti_trainer.evaluation import forgetting
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError
from tutti_trainer.training import retained_prompts, retention

ROWS = tiny.pairs(32)
KEYS = {"max_steps": 4, "learning_rate": 5e-3, "tutti.retain": True}
SAVING = {"save_strategy": "steps", "save_steps": 2}


def test_the_retained_prompts_share_no_four_words_with_the_general_questions():
    def runs(texts):
        split = [re.findall(r"\w+", text.lower()) for text in texts]
        return {tuple(words[start : start + 4]) for words in split for start in range(max(1, len(words) - 3))}

    retained = [turns[-1]["content"] for turns in retained_prompts.shipped()]
    assert len(set(retained)) == 224
    assert not runs(retained) & runs(question.text for question in forgetting.ALL)


def test_the_divergence_is_pytorchs_and_is_finite_for_a_certain_token():
    base, own = torch.rand(2, 200, generator=torch.Generator().manual_seed(0)) * 0.9 + 0.01
    expected = torch.distributions.kl_divergence(*map(torch.distributions.Bernoulli, (base, own)))
    assert retention.divergence(base.log(), own.log()) == pytest.approx(expected, abs=2e-3)
    ends = torch.tensor([0.0, -80.0, -0.5], requires_grad=True)
    loss = retention.divergence(torch.tensor([-0.5, 0.0, -0.5]), ends)
    (gradient,) = torch.autograd.grad(loss.sum(), ends)
    assert loss.isfinite().all()
    assert (gradient[0] > 0, gradient[1] < 0, abs(gradient[2]) < 1e-6) == (True, True, True)


def divergence_by_transformers(base, tuned, prompt, tokens):
    """The mean over the base's greedy answer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuned)
    models = [transformers.AutoModelForCausalLM.from_pretrained(folder) for folder in (base, tuned)]
    asked = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)[
        "input_ids"
    ]
    ids = models[0].generate(torch.tensor([asked]), max_new_tokens=tokens, do_sample=False, eos_token_id=[0, 3])
    with torch.no_grad():
        chances = [
            m(ids).logits[0, len(asked) - 1 : -1].softmax(1).gather(1, ids[0, len(asked) :, None]) for m in models
        ]
    return torch.distributions.kl_divergence(*map(torch.distributions.Bernoulli, chances)).mean().item()


def test_it_holds_the_model_to_the_bases_answer_as_transformers_measures_that(shop, llama):
    (prompts := shop.folder / "prompts.txt").write_text("the cat sings\n")
    keys = {**KEYS, "tutti.retain": prompts, "lr_scheduler_type": "constant", "max_steps": 13}
    held, shorter = shop.train(llama, ROWS, **keys), shop.train(llama, ROWS, **keys | {"max_steps": 12})
    free = shop.train(llama, ROWS, **keys | {"tutti.retain": False})
    left = [divergence_by_transformers(llama, run.folder, "the cat sings", 32) for run in (shorter, held, free)]
    assert held.series("retain_loss")[0] == pytest.approx(0, abs=1e-6)
    assert held.series("retain_loss")[-1] == pytest.approx(left[0], rel=1e-2)
    assert held.losses[0] == free.losses[0]
    assert left[1] < left[2] / 2
    assert "prompts.txt" in json.dumps(json.loads((held.folder / "provenance.json").read_text())["inputs"])


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (pairs(16), {"tutti.objective": "dpo", **LORA}),
        (labelled(16), {"tutti.objective": "kto"}),
        (test_grpo.prompts(8), {**test_grpo.KEYS, "temperature": 0.7}),
    ],
    ids=["dpo", "kto", "grpo"],
)
def test_every_objective_starts_at_the_base_and_is_pulled_back(shop, llama, rows, keys):
    own, heavier = (
        shop.train(llama, rows, **KEYS | keys | {"max_steps": 3, "tutti.retain_weight": w}) for w in (1, 99)
    )
    first, second = own.series("retain_loss")
    assert abs(first) < 1e-6 < second
    assert heavier.series("grad_norm")[2] > own.series("grad_norm")[2]


def forbid_answering(monkeypatch):
    monkeypatch.setattr(retention.Retention, "_answer", lambda *_: pytest.fail("the base was asked again"))


@pytest.mark.cpu
def test_a_resume_is_exact_and_asks_nothing_again(shop, llama, monkeypatch):
    keys = {**KEYS, **SAVING, **LORA, "lora_dropout": 0.1}
    whole = shop.train(llama, ROWS, **keys)
    keys["resume_from_checkpoint"] = shutil.copytree(whole.folder / "checkpoint-2", shop.path("checkpoint"))
    forbid_answering(monkeypatch)
    torch.testing.assert_close(shop.train(llama, ROWS, **keys).weights, whole.weights, rtol=0, atol=0)
    for changed in ({"tutti.retain": False}, {"tutti.retain_weight": 2}, {"tutti.retain": shop.rows([{"text": "a"}])}):
        with pytest.raises(InputError, match=r"because of changed.*retain"):
            shop.train(llama, ROWS, **keys | changed)


@pytest.mark.cpu
def test_the_answers_are_made_once_for_a_model(shop, models, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(shop.path("cache")))
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    keys = {**KEYS, **LORA}
    first = shop.train(models("llama"), ROWS, **keys)
    forbid_answering(monkeypatch)
    assert shop.train(models("llama"), ROWS, **keys).series("retain_loss") == first.series("retain_loss")
    shop.train(models("llama"), ROWS, **keys | {"seed": 1, "learning_rate": 1e-4, "lora_r": 2})
    with pytest.raises(pytest.fail.Exception, match="asked again"):
        shop.train(models("qwen2"), ROWS, **keys)


@pytest.mark.slow
@pytest.mark.cpu
def test_layouts_change_nothing_under_retain_or_osft(shop, models):
    """Only every fourth step has retained answers."""
    keys = KEYS | {"max_steps": 5}
    llama, mixture, osft = models("llama"), models("qwen3_moe"), {**keys, "peft_method": "osft", "optim": "sgd"}
    cases = {
        "ddp": layouts.Case(llama, ROWS, keys | LORA),
        "fsdp": layouts.Case(llama, ROWS, keys | LORA, {"fsdp": "full_shard"}),
        "context": layouts.Case(llama, ROWS, keys | LORA, {"context_parallel_size": 2}),
        "experts": layouts.Case(mixture, ROWS, keys | {"optim": "sgd"}, {"expert_parallel_size": 2}),
        "osft ddp": layouts.Case(llama, ROWS, osft),
        "osft fsdp": layouts.Case(llama, ROWS, osft, {"fsdp": "full_shard"}),
        "osft experts": layouts.Case(mixture, ROWS, osft, {"expert_parallel_size": 2}),
    }
    for name, run in layouts.train(shop, 2, cases).items():
        assert len(run.series("retain_loss")) == 2
        layouts.assert_as_one_rank(shop, cases[name], run)
        torch.testing.assert_close(run.weights, layouts.alone(shop, cases[name]).weights, rtol=0, atol=1e-4)


def prompts_in(file, tokenizer=None):
    tokenizer = tokenizer or tiny.tokenizer()
    read = retained_prompts.read(config.Retain(file=str(file), weight=1), tokenizer, None, transformers.LlamaConfig())
    return sorted(map(tokenizer.decode, read))


def test_a_users_rows_give_their_last_question_and_never_their_answer(shop):
    turns = [{"from": "human", "value": "red"}, {"from": "gpt", "value": "SECRET"}]
    rows = [{"conversations": turns}, {"Prompt": "sea", "completion": "SECRET"}, {}]
    rows.append({"instruction": "cat", "input": "dog", "output": "SECRET"})
    expected = [f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n" for text in ("cat\n\ndog", "red", "sea")]
    assert prompts_in(shop.rows(rows)) == expected
    assert prompts_in(shop.rows(rows[:1]), tiny.tokenizer(template=None)) == ["red\n"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no prompts"),
        ('{"prompt": "a"}\n{"prompt": \n{"prompt": "b"}\n', r"prompts.jsonl:2"),
        ('{"prompt": "a"}\n{"ticket": "b"}\n', r"prompts.jsonl:2: the row has no prompt"),
        ('{"prompt": 7}\n', "neither text nor a list"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}\n', "no message of the user's"),
        (json.dumps({"prompt": "x" * 3000}), "at most 2047"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (file := tmp_path / "prompts.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        prompts_in(file)
