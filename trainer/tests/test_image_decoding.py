"""The decoder's logits for prompts with images, against transformers' own pass over a padded batch."""

import functools

import numpy as np
import pytest
import torch
import transformers

import tiny_vision
from tutti_trainer.data.chat.chat_template import ImagesRefusedError
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.sources import Access
from tutti_trainer.generation import batch, images
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.model import tuned
from tutti_trainer.model.tuned_images import processor_of
from tutti_trainer.parallel import wire

CPU = torch.device("cpu")


@functools.cache
def loaded(family):
    described = tuned.describe(tuned.named(tiny_vision.model(family)))
    processor = processor_of(described, Access(files=True))
    return described.load(torch.float32, CPU), Prompter(described.tokenizer, processor=processor)


def decoder_of(family):
    model, prompter = loaded(family)
    decoder = Decoder(model, [1], CPU)
    decoder.runner.tower = images.tower_of(model, prompter.processor)
    return decoder


def prompt_of(family, row):
    paths = iter(row["images"])
    parts = [
        part | {"path": next(paths)} if part["type"] == "image" else part for part in row["messages"][0]["content"]
    ]
    return loaded(family)[1].chat([{"role": "user", "content": parts}])


@pytest.mark.parametrize("family", tiny_vision.SETTINGS)
def test_each_logit_is_transformers_own(family, tmp_path, monkeypatch):
    """AReaL 217, transformers 39389 and 46711, TRL 5785 and liquid-finetune 29, for answers."""
    rows = tiny_vision.rows(tmp_path)
    rows.append(tiny_vision.row(rows[0]["images"], "the dog sings under the hill"))
    padded = tiny_vision.padded(family, rows)
    labels, loader = padded.pop("labels"), transformers.AutoModelForImageTextToText
    with torch.no_grad():
        plain = loader.from_pretrained(tiny_vision.model(family), attn_implementation="eager")
        expected = plain(**padded, use_cache=False).logits
    prompts = [prompt_of(family, row) for row in rows]
    answers = [own[own >= 0].tolist() for own in labels]
    mean = expected[3, :-1][labels[3, 1:] >= 0].log_softmax(-1)[range(len(answers[3])), answers[3]].mean()
    expected[..., tiny_vision.IMAGE_ID] = -torch.inf

    def compare(numbers, most_rows=99):
        def pick(logits, places, written):
            tokens = []
            for own, number, at in zip(logits, (numbers[place] for place in places), written, strict=True):
                wanted = expected[number, len(prompts[number].tokens) + at - 1]
                torch.testing.assert_close(own, wanted, atol=2e-3, rtol=0)
                tokens.append(answers[number][at] if at < len(answers[number]) - 1 else 1)
            return torch.tensor(tokens)

        decoder = decoder_of(family)
        decoder.rows = most_rows
        found = dict(decoder.tokens([prompts[number].for_decoder() for number in numbers], 30, pick))
        assert [len(found[place]) for place in range(len(numbers))] == [len(answers[number]) for number in numbers]

    compare(range(len(rows)))
    # In pieces that would cut an image, after a common start, and with rows that join later.
    monkeypatch.setattr(batch, "_PROMPT_PIECE", 5)
    monkeypatch.setattr(batch, "_SHARED_TOKENS", 1)
    compare([0, 5])
    compare([0, 1, 2, 3], most_rows=2)

    ids = np.array(prompts[3].tokens + answers[3], np.int32)
    example = Tokens(ids, np.arange(len(ids)) >= len(prompts[3].tokens), images=prompts[3].images)
    assert decoder_of(family).mean_log_prob(example) == pytest.approx(mean.item(), abs=1e-3)


def test_the_tower_runs_once_for_equal_prompts(tmp_path):
    first, second = (prompt_of("idefics3", row).for_decoder() for row in tiny_vision.rows(tmp_path)[:2])
    calls = []
    with loaded("idefics3")[0].model.vision_model.register_forward_hook(lambda *_: calls.append(1)):
        assert len(list(decoder_of("idefics3").tokens([first, second] * 4, 2))) == 8
    assert len(calls) == 2


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_the_token_for_images_is_never_written(family, tmp_path):
    """R1-V 91."""

    def favour(_, __, logits):
        logits[..., tiny_vision.IMAGE_ID] = 1e4

    prompts = [prompt_of(family, row).for_decoder() for row in tiny_vision.rows(tmp_path)[1:3]]
    with loaded(family)[0].lm_head.register_forward_hook(favour):
        written = [token for _, own in decoder_of(family).tokens(prompts, 3) for token in own]
    assert written
    assert tiny_vision.IMAGE_ID not in written


def test_a_prompt_keeps_its_images_between_ranks_and_never_passes_for_text(tmp_path):
    prompt = prompt_of("qwen3_vl", tiny_vision.rows(tmp_path)[3]).for_decoder()
    sent = wire.loads(wire.dumps(prompt))
    assert [(image.digest, image.grid) for image in sent.images] == [(i.digest, i.grid) for i in prompt.images]
    assert list(decoder_of("qwen3_vl").tokens([sent], 3)) == list(decoder_of("qwen3_vl").tokens([prompt], 3))
    with pytest.raises(IndexError):
        list(decoder_of("qwen3_vl").tokens([list(prompt)], 3))
    with pytest.raises(ImagesRefusedError):
        list(Decoder(loaded("qwen3_vl")[0], [1], CPU).tokens([prompt], 3))
