"""A decoder in lockstep cannot try a batch again, so it takes no more rows than its card has room for."""

import random
import weakref
from types import SimpleNamespace

import pytest
import torch
import transformers

import reference
import tiny
import tiny_families
from tutti_trainer.generation import cache, capacity
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.lockstep import Lockstep
from tutti_trainer.parallel.world import ENV_SHARED_GPUS, World

CPU, GIB = torch.device("cpu"), 1 << 30
STOPS = list(range(0, tiny.VOCABULARY, 11))


@pytest.mark.parametrize("family", ["llama", "gemma4", "qwen3_5"])
def test_the_caches_stay_within_the_free_memory_and_the_answers_are_the_same(models, monkeypatch, family):
    model, rng = reference.declared(models(family)).eval(), random.Random(0)
    prompts = [rng.choices(range(20, tiny.VOCABULARY), k=rng.randint(20, 40)) for _ in range(24)]
    caches, sizes, create = weakref.WeakSet(), [], cache.Cache.__init__
    monkeypatch.setattr(cache.Cache, "__init__", lambda own, most: (create(own, most), caches.add(own))[0])
    # A tiny model's cache would be lost among these.
    monkeypatch.setattr(capacity, "_WORKING_TENSORS", 0)
    monkeypatch.setattr(capacity, "_LOGIT_BYTES", 0)

    def pick(logits, *_):
        sizes.append(sum(t.nbytes for own in caches for t in (*own._layers.values(), *own.states.values())))
        return logits.argmax(-1)

    expected = dict(Decoder(model, STOPS, CPU).tokens(prompts, 8, pick))
    room, passing = max(sizes) * 3 // 4, 1 << 20
    strategy = SimpleNamespace(lockstep=True, gathered=lambda work: work(), passing_bytes=lambda: passing)
    lockstep = Lockstep(model, strategy, World(0, 1, 0, 1, CPU))
    decoder = lockstep.decoder(STOPS)
    # Memory is asked for at each use, since an optimizer's state comes after the first.
    for free, least in ((room, room / 10), (0, 0)):
        monkeypatch.setattr(World, "free_gpu_memory", lambda _, free=free: passing + free)
        sizes.clear()
        assert dict(decoder.tokens(prompts, 8, pick)) == expected
        assert least < max(sizes) <= (free or room / 8)
        lockstep.wait_for_the_others()


def test_a_70b_model_beside_its_shard_takes_far_fewer_tokens_than_the_usual_batch():
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "vocab_size": 128256}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=64, num_key_value_heads=8)
    # A token's keys and values take 320 KiB, so the usual 131,072 tokens would take 40 GiB.
    cached = capacity.rows_that_fit(config, 2, 10 * GIB)(1024) * 1024 * (320 << 10)
    assert 2 * GIB < cached < 4 * GIB


@pytest.mark.parametrize(("shared", "fraction", "expected"), [("", 1.0, 60), ("1", 1.0, 30), ("", 0.25, 15)])
def test_free_memory_is_a_ranks_share_within_its_limit(monkeypatch, shared, fraction, expected):
    monkeypatch.setenv(ENV_SHARED_GPUS, shared)
    card = {"mem_get_info": (60, 80), "get_per_process_memory_fraction": fraction, "memory_reserved": 5}
    for name, value in (card | {"device_count": 1}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert World(0, 2, 0, 2, torch.device("cuda", 0)).free_gpu_memory() == expected


@pytest.mark.parametrize("family", [*tiny.DENSE, *tiny_families.SETTINGS])
def test_every_family_has_a_capacity(family):
    config = transformers.AutoConfig.for_model(family, **tiny_families.SETTINGS.get(family, {}))
    fitting = capacity.rows_that_fit(config, 2, 40 * GIB)
    assert fitting(64) > fitting(1024) > 0
