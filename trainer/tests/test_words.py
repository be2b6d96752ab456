"""Tokenising word by word gives the tokens and labels that the tokenizer gives the whole text."""

import random
from types import SimpleNamespace

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2 import tokenization_qwen2
from transformers.models.qwen3_5 import tokenization_qwen3_5

import tiny
from tutti_trainer.data import encode, words

O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PIECES = [*"  " * 6, *"ab.1/\n\t\r\x1c\x85\xa0\u180e\u2000\u3000\u0301\u1100\u1161é中🙂", "The", "'s", "123", "\n\n"]
PIECES += ["<|a|>", "<|a|>b", "<|", "[x y]", "<n>", "|><n"]


def split(pattern, behavior="isolated", *, invert=False):
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), behavior, invert), bytewise])


GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
KNOWN = {
    "gpt2": GPT2,
    "smollm2": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), GPT2]),
    "llama3": split(TikTokenConverter().pattern),
    "qwen2": split(tokenization_qwen2.PRETOKENIZE_REGEX),
    "qwen3_5": split(tokenization_qwen3_5.PRETOKENIZE_REGEX),
    "o200k": split(O200K, "removed", invert=True),
}


def text_of(draw):
    return "".join(draw.choices(PIECES, k=draw.randrange(40)))


def core_with(pre_tokenizer):
    """Its merges reach across spaces and newlines, so only the pre-tokenizer keeps words apart."""
    core, draw = Tokenizer(models.BPE()), random.Random(0)
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    core.train_from_iterator([text_of(draw) for _ in range(500)], trainer)
    core.pre_tokenizer, core.post_processor = pre_tokenizer, processors.ByteLevel(trim_offsets=False)
    core.add_special_tokens(["<|a|>", "<|a|>b", "[x y]"])
    core.add_tokens(["<n>", "|><n"])
    return core


@pytest.mark.parametrize("composes", [False, True])
@pytest.mark.parametrize("kind", KNOWN)
def test_words_have_the_whole_texts_tokens_and_labels(monkeypatch, kind, composes):
    monkeypatch.setattr(encode, "_MEMO_BYTES", 50_000)
    core, draw = core_with(KNOWN[kind]), random.Random(kind)
    if composes:
        core.normalizer = normalizers.NFC()
    encoder = encode.Encoder(SimpleNamespace(backend_tokenizer=core, split_special_tokens=False))
    for _ in range(400):
        text = text_of(draw)
        spans = [sorted(draw.choices(range(len(text) + 1), k=2)) for _ in range(draw.randrange(3))]
        whole, found = core.encode(text, add_special_tokens=False), encoder.encode(text, spans)
        trained = [any(start < last and first < end for start, end in spans) for first, last in whole.offsets]
        assert (found.ids.tolist(), found.trained.tolist()[1:]) == (whole.ids, trained[1:]), (text, spans)
    assert 0 < len(encoder._word_ids) < 400


@pytest.mark.parametrize(("distinct", "whole"), [(50, False), (10**9, True)])
def test_words_that_never_come_again_make_it_take_whole_texts(monkeypatch, distinct, whole):
    monkeypatch.setattr(encode, "_FIRST_WORDS", 100)
    encoder, draw = encode.Encoder(tiny.tokenizer()), random.Random(0)
    for _ in range(50):
        encoder.encode(" ".join(str(draw.randrange(distinct)) for _ in range(20)), None)
    assert (encoder._words is None) == whole
    assert encoder._word_ids.misses < 200


@pytest.mark.parametrize(
    "change",
    [
        lambda core: setattr(core, "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True)),
        lambda core: setattr(core, "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)),
        lambda core: setattr(core, "pre_tokenizer", split(r"\p{L}+(?: \p{L}+)*|\s+")),
        lambda core: setattr(core, "pre_tokenizer", split(O200K, "contiguous")),
        lambda core: setattr(core, "normalizer", normalizers.Strip()),
        lambda core: setattr(core, "post_processor", processors.ByteLevel(trim_offsets=True)),
        lambda core: setattr(core, "encode_special_tokens", True),
        lambda core: setattr(core.model, "dropout", 0.1),
        lambda core: core.add_special_tokens([AddedToken("<|r|>", rstrip=True)]),
        lambda core: core.add_tokens(["New York"]),
    ],
)
def test_a_tokenizer_whose_words_may_depend_on_their_neighbours_gets_whole_texts(change):
    core = tiny.tokenizer().backend_tokenizer
    assert words.are_independent(core)
    change(core)
    assert not words.are_independent(core)


@pytest.mark.parametrize("kind", ["llama", "gemma"])
def test_sentencepiece_gets_whole_texts(kind):
    assert not words.are_independent(tiny.sentencepiece(kind).backend_tokenizer)
