"""What examples begin with in common is computed once, and nothing else changes."""

import random

import numpy as np
import pytest

import reference
import tiny
from harness import LORA
from tutti_trainer.kernels import prefixes

PAIRS = tiny.pairs(7)
PREFIXES = ["the red cat sleeps under the hill ", "the red cat sings near the sea "]
# The repeated row shares trained tokens too.
ROWS = [row | {"prompt": PREFIXES[i % 2] + row["prompt"]} for i, row in enumerate([*PAIRS, PAIRS[1]])]


@pytest.mark.parametrize("seed", range(50))
def test_two_tokens_have_one_stand_in_exactly_if_all_before_them_are_equal(seed):
    rng = random.Random(seed)
    examples = [rng.choices([1, 256, 257], k=rng.randint(1, 6)) for _ in range(rng.randint(1, 9))]
    histories = [tuple(example[: end + 1]) for example in examples for end in range(len(example))]
    shared = prefixes.find(np.array([h[-1] for h in histories]), [len(example) for example in examples])
    if shared is None:
        assert len(set(histories)) > 0.97 * len(histories)
    else:
        assert len(shared.kept) == len(set(histories))
        assert [histories[position] for position in shared.kept[shared.source]] == histories


@pytest.mark.parametrize("architecture", tiny.DENSE)
@pytest.mark.parametrize("keys", [{}, LORA | {"gradient_checkpointing": True}], ids=["full", "lora"])
def test_losses_and_gradients_are_a_plain_loops(shop, models, architecture, keys):
    run = shop.train(models(architecture), ROWS, max_steps=3, learning_rate=5e-3, **keys)
    losses, norms = reference.train(models(architecture), ROWS, steps=3, lora=bool(keys), rate=5e-3)
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert run.series("grad_norm") == pytest.approx(norms, rel=1e-3)


@pytest.mark.parametrize("keys", [{}, {"neftune_noise_alpha": 5}, {"tutti": {"shared_prefixes": False}}], ids=str)
def test_the_model_sees_each_prefix_once_unless_noise_tells_the_copies_apart(shop, llama, keys):
    _, examples, _ = shop.examples(llama, ROWS)
    built, seen = shop.prepare_model(llama, ROWS, **keys), []
    built.model.model.layers[0].register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[1]))
    built.scorer.train()(built.scorer.collate([examples]))
    histories = [tuple(example.ids[: end + 1]) for example in examples for end in range(len(example))]
    assert seen == [len(histories if keys else set(histories))]
