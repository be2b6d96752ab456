"""tutti.preprocess, tutti.loss, tutti.callbacks, and a user's metric in a recipe."""

import json
import shutil

import pytest
import torch
import transformers

import tiny
from harness import LORA
from tutti_trainer.data import dataset, pipeline, workers
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation import held_out
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

pytestmark = pytest.mark.cpu

HOOKS = """
import os, random
from wording import asked

CALLS = []

def exchanges(row):
    if not row["turns"]:
        return None
    return [{"prompt": asked(turn["question"]), "completion": turn.get("answer")} for turn in row["turns"]]

def shuffled(row):
    return {"text": " ".join(random.sample(row["prompt"].split() * 3, 3)), "pid": os.getpid()}

def pair(row):
    return {"prompt": row["prompt"], "chosen": row["completion"], "rejected": " no"}

def plain(log_probs, row):
    return -log_probs.sum()

def weighted(log_probs, row):
    return -row["weight"] * ((1 - log_probs.exp()) * log_probs).sum()

def watch(metrics):
    metrics["twice"] = 2 * metrics["loss"]
    return {"rank": int(os.environ.get("RANK", 0)), "stop": metrics["step"] == 2}

def uneven(prediction, reference, row):
    CALLS.append(1)
    return len(CALLS) * (-1) ** int(os.environ["RANK"]) - 1000

def length(prediction, reference, row):
    return len(prediction) + len(row["prompt"])
"""
WEIGHTED = [row | {"weight": number % 3} for number, row in enumerate(tiny.pairs(8))]
NESTED = [
    {"id": n, "turns": [{"question": f"{n} {word}", "answer": f" {word}"} for word in tiny.WORDS[: n % 4]]}
    for n in range(24)
]
ONE_STEP = {"max_steps": 1, "optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "lr_scheduler_type": "constant"}


@pytest.fixture(autouse=True)
def _hooks(shop):
    (shop.folder / "hooks.py").write_text(HOOKS)
    (shop.folder / "wording.py").write_text("def asked(text):\n    return text + ':'\n")


def own(shop, parameters, body):
    (shop.folder / "own.py").write_text(f"import numpy, torch\nSEEN = []\ndef f({parameters}):\n    {body}\n")
    return "own.py:f"


def prepared(shop, model, rows, **keys):
    recipe = config.parse(shop.resolve(model, rows, **keys))
    settings, tokenizer, sizes = (
        DataSettings.of(recipe),
        hub.load_tokenizer(recipe.model),
        hub.load_config(recipe.model),
    )
    data = dataset.prepare(settings, ROW_FORMATS, tokenizer, sizes, shop.alone)
    return recipe, data, pipeline.Pipeline(settings, ROW_FORMATS, tokenizer, sizes)


def test_preprocessing_gives_the_tokens_of_its_rows_and_settles_the_objective(shop, llama, capsys):
    flat = [{"prompt": t["question"] + ":", "completion": t["answer"]} for row in NESTED for t in row["turns"]]
    assert shop.marked(llama, NESTED, tutti={"preprocess": "hooks.py:exchanges"}) == shop.marked(llama, flat)
    assert "rows left out by exchanges: 6 (first: " in capsys.readouterr().out
    assert shop.examples(llama, tiny.pairs(4), tutti={"preprocess": "hooks.py:pair"})[2].objective == "dpo"


def test_workers_preprocess_and_change_nothing(shop, llama, monkeypatch):
    def tokens():
        keys = {"preprocess": "hooks.py:shuffled", "loss": "hooks.py:plain"}
        examples = shop.examples(llama, tiny.pairs(40), tutti=keys)[1]
        return [e.ids.tolist() for e in examples], {json.loads(e.attached.split(b"\n")[1])["pid"] for e in examples}

    alone, (process,) = tokens()
    monkeypatch.setattr(pipeline, "BATCH_CHARS", 500)
    monkeypatch.setattr(workers, "cores", lambda: 2)
    shared, processes = tokens()
    assert shared == alone
    assert processes - {process}


@pytest.mark.parametrize("seed", range(3))
def test_rows_made_of_one_row_are_held_out_together_and_found_again(shop, llama, seed):
    keys = {"preprocess": "hooks.py:exchanges", "holdout": 10}
    recipe, data, source = prepared(shop, llama, NESTED, tutti=keys, data_seed=seed)
    words = tiny.tokenizer()
    trained, held = ([words.decode(s.store[e].ids) for e in s.examples] for s in (data.train, data.eval))
    assert not {text.split()[0] for text in trained} & {text.split()[0] for text in held}
    rows = list(held_out.rows(recipe.data, recipe.objective, data, source.reader))
    assert [row.fields["prompt"] + row.fields["completion"] + words.eos_token for row in rows] == held
    assert all(row.where.startswith(f"{recipe.data.train.files[0]}:{row.as_read.fields['id'] + 1}") for row in rows)


def test_the_token_cache_follows_the_code_and_what_it_reads(shop, llama, monkeypatch, capsys):
    monkeypatch.setenv("TUTTI_DATA_CACHE", str(shop.folder / "tokens"))
    monkeypatch.setenv("TUTTI_DATA_CACHE_GIB", "1")
    rows, mark = shop.rows(NESTED), shop.folder / "mark.txt"

    def fingerprint(*, cached):
        data = prepared(shop, llama, rows, tutti={"preprocess": "hooks.py:exchanges"})[1]
        assert ("in the cache" in capsys.readouterr().out) == cached
        return data.fingerprint

    first = fingerprint(cached=False)
    assert fingerprint(cached=True) == first
    mark.write_text("?")
    (shop.folder / "wording.py").write_text(f"def asked(text):\n    return text + open({str(mark)!r}).read()\n")
    second = fingerprint(cached=False)
    mark.write_text("!")
    assert len({first, second, fingerprint(cached=False)}) == 3


@pytest.mark.parametrize(
    ("key", "body", "message"),
    [
        ("preprocess", "return row | {'n': 1 / (2 - row['weight'])}", r"l:3: .*:f raised ZeroDivisionError.*line 4"),
        ("preprocess", "return row['prompt']", r"l:1: .*own.py:f returned '"),
        ("preprocess", "row['x'] = 1", "own.py:f left out all 8 rows"),
        ("preprocess", "return [row, {'prompt': 'a'}]", r"l:1 \(row 2 from f\): the field 'completion' is missing"),
        ("preprocess", "return None if row in SEEN or SEEN.append(row) else row", "another result when it was called"),
        ("loss", "return -log_probs.sum() / (2 - row['weight'])", r"l:3: .*own.py:f returned inf"),
        ("loss", "return -log_probs.sum() * row['w']", r"l:1: .*:f raised KeyError: 'w' \(line 4\)"),
        ("loss", "return -log_probs", "returned a tensor of shape"),
        ("loss", "return {}", r"returned \{\}"),
        ("loss", "return -log_probs.sum().item()", "returned a loss without a gradient"),
        ("loss", "return torch.tensor(1.0, requires_grad=True)", "returned a loss without a gradient"),
        ("loss", "return (0 * log_probs).sqrt().sum()", "gradient is not finite"),
        ("loss", "return 0", "gives no row a gradient"),
        ("metrics", "return row['absent']", r"l:\d: .*:f raised KeyError"),
    ],
)
def test_a_mistake_is_named_before_any_weights_load(shop, llama, key, body, message):
    weightless = shutil.copytree(llama, shop.path("model"), ignore=shutil.ignore_patterns("*.safetensors"))
    parameters = {"preprocess": "row", "loss": "log_probs, row", "metrics": "prediction, reference, row"}[key]
    with pytest.raises(InputError, match=message):
        shop.train(weightless, WEIGHTED, tutti={key: own(shop, parameters, body), "holdout": 2 * (key == "metrics")})


def test_the_loss_is_refused_for_preferences(shop, llama):
    with pytest.raises(InputError, match=r"tutti\.loss is for SFT"):
        shop.examples(llama, tiny.pairs(4), tutti={"preprocess": "hooks.py:pair", "loss": "hooks.py:plain"})


def expected_step(shop, model):
    """The loss and the weights after a step of SGD, by transformers alone."""
    weights, total, examples = (
        transformers.AutoModelForCausalLM.from_pretrained(model),
        0,
        shop.examples(model, WEIGHTED),
    )
    for row, example in zip(WEIGHTED, examples[1], strict=True):
        ids = torch.tensor(example.ids).long()
        logs = weights(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None])[example.trained[1:], 0]
        total -= row["weight"] * ((1 - logs.exp()) * logs).sum()
    (loss := total / examples[2].trained_tokens).backward()
    return loss.item(), {name: (value - value.grad).detach() for name, value in weights.named_parameters()}


def test_the_loss_and_the_callbacks_on_any_layout(shop, llama):
    loss, weights = expected_step(shop, llama)
    keys = {**ONE_STEP, "tutti": {"loss": "hooks.py:weighted"}}
    runs = {
        "accumulated": shop.train(
            llama, WEIGHTED, **keys, per_device_train_batch_size=2, gradient_accumulation_steps=4
        ),
        "packed": shop.train(llama, WEIGHTED, **keys, packing=True, max_length=128),
    }
    halves = {**keys, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}
    recipes = {
        "ddp": shop.resolve(llama, WEIGHTED, **halves),
        "fsdp": shop.resolve(llama, WEIGHTED, **halves, fsdp="full_shard"),
        "stopped": shop.resolve(llama, WEIGHTED, max_steps=5, fsdp="full_shard", tutti={"callbacks": "hooks.py:watch"}),
    }
    best = {"eval_strategy": "steps", "early_stopping_patience": 1, "metric_for_best_model": "hooks.py:uneven"}
    recipes["scored"] = shop.resolve(llama, WEIGHTED, max_steps=3, **best, tutti={"holdout": 2, "compare": False})
    runs |= shop.train_on_ranks(2, recipes)
    assert len(runs.pop("scored").series("eval_uneven")) == 3
    assert runs.pop("stopped").series("rank") == [0, 0]
    for name, run in runs.items():
        assert run.losses == [pytest.approx(loss, rel=1e-5)], name
        torch.testing.assert_close(run.weights, {n: weights[n] for n in run.weights}, atol=1e-5, rtol=1e-4)


def test_the_plain_sum_is_sft_on_the_same_path(shop, llama):
    texts = [{"text": row["prompt"] * 4} for row in tiny.pairs(12)]
    keys = {**LORA, "max_steps": 3, "learning_rate": 1e-2, "packing": True, "max_length": 16}
    sft, hooked = (
        shop.train(llama, texts, **keys, tutti={"holdout": 2, **more}) for more in ({}, {"loss": "hooks.py:plain"})
    )
    for name in ("loss", "grad_norm", "eval_loss"):
        assert hooked.series(name) == pytest.approx(sft.series(name), rel=1e-5)
    assert hooked.of("start")[0]["setup"]["kernels"] == sft.of("start")[0]["setup"]["kernels"]


def test_a_callback_adds_metrics_and_its_stop_lasts(shop, llama):
    keys = {"max_steps": 6, "save_strategy": "steps", "tutti": {"callbacks": ["hooks.py:watch"], "holdout": 2}}
    run = shop.train(llama, WEIGHTED, **keys)
    assert run.series("twice") == [2 * loss for loss in run.losses]
    assert "stopped early, at step 2 of 6: the callback watch asked for it" in run.notices
    assert run.of("done")[0]["summary"]["eval_loss_after"] == run.of("metrics")[-1]["eval_loss"]
    again = shop.train(llama, WEIGHTED, **keys, resume_from_checkpoint=run.folder / "checkpoint-2")
    assert (again.losses, again.of("done")[0]["step"]) == ([], 2)
    torch.testing.assert_close(again.weights, run.weights, atol=0, rtol=0)
    (shop.folder / "hooks.py").write_text(HOOKS.replace("== 2", "== 3"))
    assert len(shop.train(llama, WEIGHTED, **keys, resume_from_checkpoint=run.folder / "checkpoint-2").losses) == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise ValueError('no')", r"step 1: .*own.py:f raised ValueError: no \(line 4\)"),
        ("return True", "returned True"),
        ("return {'x': float('nan')}", "gave x the value nan"),
        ("metrics['loss'] = 0", "changed loss"),
        ("return {'time': 1}", "cannot name a metric 'time'"),
    ],
)
def test_a_callback_that_fails_leaves_a_checkpoint(shop, llama, body, message):
    out = shop.path("out")
    with pytest.raises(InputError, match=message):
        shop.train(llama, WEIGHTED, max_steps=2, output_dir=out, tutti={"callbacks": own(shop, "metrics", body)})
    assert (out / "checkpoint-1").is_dir()


def test_resuming_compares_the_hooks(shop, llama):
    hooks = {"loss": "hooks.py:weighted", "callbacks": "hooks.py:watch"}
    checkpoint = shop.train(llama, WEIGHTED, max_steps=1, save_strategy="steps", tutti=hooks).folder / "checkpoint-1"

    def resume(rows=WEIGHTED, **changed):
        return shop.train(llama, rows, max_steps=2, resume_from_checkpoint=checkpoint, tutti=hooks | changed)

    (moved := shop.path("moved")).mkdir()
    for name in ("hooks.py", "wording.py"):
        shutil.copy(shop.folder / name, moved)
    assert len(resume(loss=f"{moved}/hooks.py:weighted").losses) == 1
    (moved / "wording.py").write_text("asked = str\n")
    for change, message in [
        ({"loss": f"{moved}/hooks.py:weighted"}, r"tutti\.loss \(was"),
        ({"callbacks": []}, r"tutti\.callbacks \(was"),
        ({"preprocess": own(shop, "row", "return row | {'weight': 1}")}, "training data"),
    ]:
        with pytest.raises(InputError, match=message):
            resume(**change)


def test_every_command_reads_rows_through_the_hooks(shop, llama):
    hooks = {"preprocess": "hooks.py:exchanges", "callbacks": "hooks.py:watch", "holdout": 5, "compare": False}
    keys = {"max_steps": 2, "eval_strategy": "steps", "metric_for_best_model": "hooks.py:length", "tutti": hooks}
    recipe = shop.recipe_file(llama, NESTED, **keys, output_dir=(out := shop.path("out")))
    shop.tutti("run", recipe, "--name", "a")
    last = shop.json("metrics", "a")[-1]
    assert last["twice"] == 2 * last["loss"]
    report = shop.json("eval", "a")
    assert report["metric"] == "length"
    assert report["results"][1]["metrics"]["length"]["value"] == pytest.approx(last["eval_length"])
    asked = {"id": 7, "turns": [{"question": "cat"}]}
    (line,) = shop.tutti("predict", "a", shop.rows([asked]), "--max-tokens", 2).stdout.splitlines()
    assert json.loads(line).items() >= asked.items()
    assert shop.json("eval", "a", "--data", shop.rows(NESTED[1:2]))["answers"][0]["prompt"] == "1 red:"

    record = json.loads((out / "provenance.json").read_text())
    assert [entry["role"] for entry in record["inputs"][2:]] == ["preprocessing function", "callback", "metric"]
    assert str(shop.folder) not in json.dumps(record)
    assert "--trust-code" in shop.tutti("run", out / "provenance.json", code=2).stderr
    (shop.folder / "wording.py").write_text("def asked(text):\n    return f'{text}:'\n")
    refused = shop.tutti("run", out / "provenance.json", "--trust-code", code=1)
    assert "differ from the record: the preprocessing function hooks.py" in refused.stdout + refused.stderr


def test_a_run_is_asked_through_its_own_preprocessing_beside_another(shop, llama):
    def candidate(function):
        rows = {"prompt": "cat", "completion": " red"}
        request = {"name": function, "answers": str(shop.folder), "data": {"shape": "prompt/completion"}}
        request["recipe"] = shop.resolve(llama, [rows], tutti={"preprocess": function})
        return Candidate(request | {"endpoint": {"url": ""}}, ROW_FORMATS)

    (shop.folder / "two.py").write_text("def f(row):\n    return row | {'prompt': row['prompt'] + '!'}\n")
    one, two = candidate(own(shop, "row", "return row | {'prompt': row['prompt'] + '?'}")), candidate("two.py:f")
    rows = list(one.rows_in([shop.rows([{"prompt": "cat", "completion": " red"}])]))
    assert [question.text for model in (one, two) for question in model.questions(rows)] == ["cat?", "cat!"]


@pytest.mark.slow
def test_a_sweep_is_decided_by_a_function(shop, llama):
    metric = own(shop, "prediction, reference, row", "return len(prediction)")
    keys = {"max_steps": 20, "eval_strategy": "steps", "eval_steps": 20, "tutti": {"holdout": 2, "compare": False}}
    recipe = shop.recipe_file(llama, [row | {"completion": " a"} for row in WEIGHTED], **keys)
    flags = ["--grid", "learning_rate=1e-9,1e-2", "--metric"]
    longest = shop.json("sweep", recipe, "--name", "a", *flags, metric)
    lower = ["--set", f"metric_for_best_model={metric}", "--set", "greater_is_better=false"]
    shortest = shop.json("sweep", recipe, "--name", "b", *lower, *flags, "f")
    # The first trial's answers are cut, which must not make them the best in either direction.
    assert (longest["metric"], longest["best"], shortest["best"]) == ("eval_f", "a-2", "b-2")
    assert [shop.json("eval", name)["metric"] == "f" for name in ("a-2", "b-2")] == [True, False]
