"""Preparing on several cores, with progress, once for all runs, in bounded memory."""

import contextlib
import gc
import json
import os
import random
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import tiny
from harness import ROOT, until
from tutti_trainer.data import cache, dataset, encode, pipeline, sources, tokenised, workers
from tutti_trainer.data.labeller import Labeller
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config, events, heartbeat
from tutti_trainer.spec.errors import ExplainedError, InputError


@pytest.fixture(autouse=True)
def kept(shop, monkeypatch):
    """The cache's folder."""
    shop.env[cache.FOLDER_VARIABLE] = str(shop.folder / "tokens")
    shop.env.pop(cache.LIMIT_VARIABLE, None)
    monkeypatch.delenv(cache.LIMIT_VARIABLE, raising=False)
    monkeypatch.setenv(cache.FOLDER_VARIABLE, shop.env[cache.FOLDER_VARIABLE])
    return shop.folder / "tokens"


@pytest.fixture
def prepare(shop, llama, capsys):
    """Returns the data, and the messages that preparing it gave."""

    def run(rows, model=llama, **keys):
        recipe = config.parse(shop.resolve(model, rows, **keys))
        data = dataset.prepare(
            recipe, ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model), shop.alone
        )
        said = filter(None, map(events.decode, capsys.readouterr().out.splitlines()))
        return data, [event.get("message") or event["data"] for event in said]

    return run


def from_cache(said):
    return "Preparing the data: its tokens are in the cache" in said


def chats(count):
    rng = random.Random(0)
    return [
        {"question": tiny.sentence(rng, 9), "answer": tiny.sentence(rng, 30) if n % 7 else ""} for n in range(count)
    ]


def test_the_fingerprint_is_the_one_that_stored_checkpoints_have(prepare):
    data, _ = prepare(chats(50), assistant_only_loss=True, max_length=32, tutti={"holdout": 3})
    assert (data.fingerprint[:16], data.eval.examples.tolist()) == ("a756f11e542124d0", [8, 13, 25])


def test_any_number_of_cores_gives_the_same_tokens_and_notices(shop, prepare, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0")
    rows, results = shop.rows(chats(200)), []
    for cores, batch in ((1, 1 << 20), (3, 900)):
        monkeypatch.setattr(workers, "cores", lambda cores=cores: cores)
        monkeypatch.setattr(pipeline, "BATCH_CHARS", batch)
        data, said = prepare(rows, assistant_only_loss=True, max_length=32)
        results.append((data.fingerprint, data.terminators, said))
    assert results[0] == results[1]
    with pytest.raises(InputError, match=r":151: the field 'answer' must be text.*\n.*:202: the field 'answer' is mi"):
        prepare([*chats(150), {"question": "a", "answer": 4}, *chats(50), {"question": "a"}])


def test_the_work_is_done_in_other_processes_and_a_killed_one_is_explained(monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 2)
    done = list(workers.in_order(lambda job: (job, os.getpid()), iter(range(30))))
    assert [job for job, _ in done] == list(range(30))
    assert [pid == os.getpid() for _, pid in done] == [True] + [False] * 29
    with pytest.raises(ExplainedError, match="was killed"):
        list(workers.in_order(lambda job: job == 9 and os._exit(1), iter(range(30))))


def test_each_batch_is_progress(prepare, monkeypatch):
    monkeypatch.setattr(pipeline, "BATCH_CHARS", 1)
    monkeypatch.setattr(pipeline, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(workers, "cores", lambda: 1)
    beats, label = [], Labeller.label
    monkeypatch.setattr(Labeller, "label", lambda *args: beats.append(heartbeat.beats()) or label(*args))
    _, said = prepare(tiny.pairs(9))
    assert len(set(beats)) == 9
    assert any(str(message).startswith("Preparing the data: 4 rows, ") for message in said)


def test_a_growing_download_is_progress(tmp_path, monkeypatch):
    def load_slowly(*_, **__):
        for part in range(3):
            before = heartbeat.beats()
            (tmp_path / f"part-{part}").write_text("rows")
            until(lambda before=before: heartbeat.beats() > before)
        return types.SimpleNamespace(cache_files=[{"filename": "table"}])

    monkeypatch.setattr(sources, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr("datasets.load_dataset", load_slowly)
    assert sources.Reader(any, print).files(config.Source(hub="acme/rows", split="train")) == ["table"]


def test_a_later_run_takes_the_tokens_and_notices_from_the_cache(shop, prepare, monkeypatch):
    rows = Path(shop.rows(chats(20)))
    first, said = prepare(rows)
    (shop.folder / "moved").mkdir()
    moved = shutil.copy(rows, shop.folder / "moved")
    monkeypatch.delattr(Labeller, "label")
    second, said_again = prepare(moved, seed=7, learning_rate=1)
    assert from_cache(said_again)
    assert json.dumps(said_again[2:]) == json.dumps(said[1:]).replace(str(rows), moved)
    assert (second.fingerprint, second.chat_template) == (first.fingerprint, first.chat_template)
    assert second.train.store[3].ids.tolist() == first.train.store[3].ids.tolist()


def test_whatever_changes_the_tokens_misses_the_cache(shop, prepare, tmp_path):
    rows = Path(shop.rows(chats(20)))
    other_words = tiny.tokenizer()
    other_words.add_tokens(["red cat"])
    prepare(rows)
    for keys in (
        {"max_length": 20},
        {"assistant_only_loss": True},
        {"fms": True, "max_length": 1024},
        {"chat_template": "x" + tiny.CHATML},
        {"eos_token": "<|eos|>"},
        {"system_prompt": "bird"},
        {"chat_template_kwargs": {"a": 1}},
        {"max_train_samples": 5},
        {"tutti": {"eval_data": str(rows)}},
        {"model": tiny.model(tmp_path / "other", words=other_words)},
    ):
        assert not from_cache(prepare(rows, **keys)[1]), keys
    assert from_cache(prepare(rows)[1])
    before = rows.stat()
    rows.write_text(rows.read_text().replace("red", "sea"))
    os.utime(rows, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not from_cache(prepare(rows)[1])


@pytest.mark.parametrize("name", ["stores/train/ids", "stores/train/records", "manifest.json"])
def test_a_damaged_entry_is_made_again(shop, prepare, kept, name):
    rows = shop.rows(chats(20))
    ids = prepare(rows)[0].train.store[0].ids.tolist()
    (file,) = kept.glob(f"*/{name}")
    file.write_bytes(b"\x07" + file.read_bytes()[1:])
    data, said = prepare(rows)
    assert (from_cache(said), data.train.store[0].ids.tolist()) == (False, ids)


def test_the_limit_and_clearing_spare_what_is_in_use(shop, prepare, kept, monkeypatch):
    files = [shop.rows(tiny.pairs(200, seed)) for seed in range(3)]
    prepare(files[0])
    monkeypatch.setenv(cache.LIMIT_VARIABLE, str(2.5 * shop.json("cache")["bytes"] / (1 << 30)))
    for rows in (files[1], files[0], files[2]):
        prepare(rows)
    assert shop.json("cache")["entries"] == 2
    in_use, said = prepare(files[0])
    assert from_cache(said)

    (kept / "notes.txt").write_text("not tutti's")
    cleared = shop.json("cache", "--clear")
    assert (cleared["entries"], cleared["freed_bytes"] > 0) == (1, True)
    cache.trim(kept, 0)
    assert shop.json("cache")["entries"] == 1
    del in_use
    gc.collect()
    assert "Freed" in shop.tutti("cache", "--clear").stdout
    assert [file.name for file in kept.iterdir()] == ["notes.txt"]


def test_bad_data_leaves_nothing_and_a_cache_that_cannot_be_written_is_done_without(prepare, kept):
    with pytest.raises(InputError):
        prepare([*chats(3), {"question": "a"}])
    kept.rmdir()
    kept.touch()
    data, said = prepare(chats(3))
    assert (len(data.train.store[0]) > 0, f"tokens are not kept in {kept}" in str(said)) == (True, True)


def test_data_that_is_written_to_while_it_is_read_is_refused(shop, llama, monkeypatch):
    rows = Path(shop.rows(chats(3)))
    label = Labeller.label
    monkeypatch.setattr(Labeller, "label", lambda *args: rows.write_text("") or label(*args))
    recipe = config.parse(shop.resolve(llama, rows))
    with pytest.raises(InputError, match="changed while it was being read"), contextlib.ExitStack() as hold:
        tokenised.obtain(recipe, ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model), hold)


# Two nodes of one rank each share a cache, and preparing takes longer than a collective may.
SLOW_NODES = """
import datetime, json, os, sys, time, torch, torch.distributed as dist
from tutti_trainer.spec import heartbeat
from tutti_trainer.data import dataset, labeller, pipeline, workers
from tutti_trainer.parallel.world import World
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config
recipe = config.parse(json.loads(sys.argv[1]))
tokenizer, model = hub.load_tokenizer(recipe.model), hub.load_config(recipe.model)
label, pipeline.BATCH_CHARS, workers.cores = labeller.Labeller.label, 1, lambda: 2
labeller.Labeller.label = lambda *args: time.sleep(0.5) or label(*args)
rank = 0 if os.fork() else 2 - bool(os.fork())
dist.init_process_group("gloo", "file://" + sys.argv[2], datetime.timedelta(seconds=4), 3, rank)
world = World(rank, 3, rank % 2, 2 - rank // 2, torch.device("cpu"))
data = dataset.prepare(recipe, ROW_FORMATS, tokenizer, model, world)
os.write(1, f"rank {data.fingerprint} {heartbeat.beats()}\\n".encode())
"""


def run_python(shop, script, *args):
    env = {**shop.env, "PYTHONPATH": os.pathsep.join([str(ROOT / "trainer"), *sys.path])}
    env["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    return subprocess.check_output([sys.executable, "-c", script, *args], env=env, text=True).splitlines()


@pytest.mark.slow
def test_ranks_that_wait_neither_time_out_nor_look_hung(shop, llama):
    lines = run_python(shop, SLOW_NODES, json.dumps(shop.resolve(llama, tiny.pairs(24))), shop.path("rendezvous"))
    ranks = [line.split()[1:] for line in lines if line.startswith("rank ")]
    assert (len(ranks), len({fingerprint for fingerprint, _ in ranks})) == (3, 1)
    assert all(int(beats) > 5 for _, beats in ranks)


def sentencepiece_like():
    """It puts a space before each text, and merges over whole lines."""
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    core.normalizer = normalizers.NFKC()
    core.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    lines = [tiny.sentence(random.Random(n), 9) + " aaaaaaaa" for n in range(50)]
    core.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=90, special_tokens=["<unk>", "<|im_end|>"]))
    return PreTrainedTokenizerFast(tokenizer_object=core)


@pytest.mark.parametrize("words", [tiny.tokenizer, lambda: tiny.tokenizer(trim_offsets=True), sentencepiece_like])
def test_a_long_text_gets_the_same_tokens_a_window_at_a_time(words, monkeypatch):
    monkeypatch.setattr(encode, "WINDOW_CHARS", 3000)
    tokenizer, rng = words(), random.Random(0)
    pieces = [*tiny.WORDS, " ", " ", " ", "\n", "🙂", "ﬁ", "<|im_end|>"]
    for _ in range(12):
        text = "".join(rng.choice(pieces) if rng.random() < 0.999 else rng.choice("a ") * 4000 for _ in range(6000))
        ends = sorted(rng.sample(range(len(text)), 40))
        spans = list(zip(ends[::2], ends[1::2], strict=True))
        whole = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        first, last = np.array(whole["offset_mapping"]).T
        trained = np.any([(last > start) & (np.minimum(first, last - 1) < end) for start, end in spans], axis=0)
        tokens = encode.Encoder(tokenizer).encode(text, spans)
        assert tokens.ids.tolist() == whole["input_ids"]
        assert tokens.trained[1:].tolist() == trained[1:].tolist()


PEAKS = """
import json, sys
from tutti_trainer.data import dataset
from tutti_trainer.parallel import world
from tutti_trainer.model import hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config
for recipe in map(config.parse, json.loads(sys.argv[1])):
    alone = world.join(recipe.train)
    dataset.prepare(recipe, ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model), alone)
    print("peak", alone.peak_memory())
"""


@pytest.mark.slow
def test_a_row_of_15_megabytes_takes_a_few_times_that(shop, llama):
    answers = ["cat", " ".join(tiny.WORDS) * 220_000]
    recipes = [shop.resolve(llama, [{"question": "red", "answer": answer}]) for answer in answers]
    lines = run_python(shop, PEAKS, json.dumps(recipes))
    small, large = (int(line.split()[1]) for line in lines if line.startswith("peak "))
    assert large - small < 20 * len(answers[1]) < 320 << 20
